"""Writes slices of the study and of its experiments into the package, and picks the twins whose weights ship."""

import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from dyckinterp import rules, stats
from dyckinterp.files import listing, write_whole
from dyckinterp.paper.evidence import GRID
from dyckinterp.population import shipped, stored
from dyckinterp.population.population import Population
from dyckinterp.population.twin import Twin
from dyckinterp.stats.dynamics import distance_from_typical
from dyckinterp.twins import twin_file
from dyckinterp.twins.twin_file import Record
from dyckinterp.twins.weights import parameter_count
from train.study.experiments import Experiment

WEIGHT_BYTES = 8 * 10**6
# The docs, notebooks, tests or benchmark load these, beside those that `picks` finds.
EXAMPLES = ["L1-H4-wd0-i0-s0", "L2-H2-wd0-i0-s0", "L2-H4-wd0.001-i0-s0", "L2-H4-wd0.01-i0-s0", "L3-H2-wd0-i0-s0"]
THINNING = 10  # evaluations to a row of an experiment's history
_FILE_OVERHEAD = 25_000  # history, predictions and the header


def _write(file: Path, twins: Iterable[Twin], data_sha256: str) -> None:
    rows = [
        {"row": json.dumps(twin.row), "analysis": json.dumps(twin.analysis), "data_sha256": data_sha256}
        | twin.curves
        | twin.predictions
        for twin in twins
    ]
    write_whole(file, pd.DataFrame(rows).to_parquet(compression="zstd"))


def write_slice(name: str, analysed: Population) -> None:
    _write(shipped.FOLDER / "study" / f"{name}.parquet", analysed, analysed.data.sha256)


def write_design(name: str, experiment: Experiment) -> None:
    design = {"analyses": experiment.analyses, "twins": experiment.twins}
    write_whole(shipped.design_file(name), f"{json.dumps(design, indent=0)}\n".encode())


def write_new_twins(experiment: str, name: str, analysed: Population, with_timeline: bool) -> None:
    """Without their predictions, and with thinned histories."""
    convergence = stats.convergence(analysed).astype(object)
    rows = convergence.where(convergence.notna(), None).to_dict("records")
    thin = []
    for twin, row in zip(analysed, rows, strict=True):
        # Another experiment with this twin may have stored a timeline, which is too large to ship twice.
        analysis = {key: value for key, value in (twin.analysis or {}).items() if key != "timeline" or with_timeline}
        thin.append(
            replace(twin, curves=thinned(twin.curves), predictions={}, analysis=analysis | {"convergence": row})
        )
    _write(shipped.design_file(experiment).with_name(f"{name}.parquet"), thin, analysed.data.sha256)


def thinned(curves: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Every tenth row, and the last. A loss is still the mean since the row before."""
    examples = curves["examples"]
    kept = np.unique([*range(THINNING - 1, len(examples), THINNING), len(examples) - 1])
    losses = np.add.reduceat(curves["loss"] * np.diff(examples, prepend=0), [0, *kept[:-1] + 1])
    return {key: values[kept] for key, values in curves.items()} | {"loss": losses / np.diff(examples[kept], prepend=0)}


def update_study(regrown: Population) -> None:
    """Twins that were trained again bring `settled`, the rule at each evaluation, and further analyses."""
    for file in listing(shipped.FOLDER / "study", ".parquet"):
        twins = shipped.twins_in(file)
        if any(twin.name in regrown for twin in twins):
            updated = [_merged(twin, regrown[twin.name]) if twin.name in regrown else twin for twin in twins]
            _write(file, updated, regrown.data.sha256)


def leave_without_rows(twins: Population, analyses: Iterable[str]) -> None:
    """Stores empty tables for twins of the study, as `analyze` does where a method is not for a twin."""
    empty: stored.Analysis = {table: {} for table in analyses}
    update_study(twins.with_twins(replace(twin, analysis=empty) for twin in twins))


def _merged(old: Twin, new: Twin) -> Twin:
    return replace(new, analysis=stored.merged(old.analysis or {}, new.analysis or {}))


def picks(study: Population) -> list[str]:
    """The twins whose weights ship, in order of priority until the limit is reached.

    `EXAMPLES` lead the list.
    Each of the next is the first of its kind by init seed, shuffle seed, weight decay and head count:
    1. a FIRST-SYMBOL twin with an EQUAL-COUNT sibling that differs in one seed, and that sibling;
    2. an LSTM, a converged one if there is any;
    3. at each depth, a twin of each rule;
    4. at each depth above 1, a twin with a violation head, and one with a sign-matching head.

    Last comes the most typical EQUAL-COUNT twin, for the report, since the first ones came to that rule late.
    """
    table = study.table.sort_values(["init_seed", "shuffle_seed", "weight_decay", "n_heads", "n_layers"], kind="stable")
    lstms, table = table[table["arch"] == "lstm"], table[table["arch"] == "transformer"]
    table = table.merge(stats.head_types(study))

    pairs = table[table["rule"] == rules.FIRST_SYMBOL].merge(table[table["rule"] == rules.EQUAL_COUNT], on=GRID)
    pairs = pairs[(pairs["init_seed_x"] == pairs["init_seed_y"]) | (pairs["shuffle_seed_x"] == pairs["shuffle_seed_y"])]
    chosen = [*pairs["name_x"][:1], *pairs["name_y"][:1]]
    chosen += list(pd.concat([lstms[lstms["rule"] != rules.UNCONVERGED], lstms])["name"][:1])
    for column, among in (
        ("rule", table),
        ("head_type", table[(table["n_layers"] > 1) & table["head_type"].isin(["violation", "sign-matching"])]),
    ):
        for _, kind in among.groupby(["n_layers", column]):
            if not kind["name"].isin(chosen).any():
                chosen.append(kind["name"].iloc[0])
    chosen.append(distance_from_typical(study.where(arch="transformer", rule=rules.EQUAL_COUNT)).idxmin())
    kept = [name for name in EXAMPLES if name in study]  # while the study is being built, it lacks some
    sizes = pd.Series({name: 4 * parameter_count(study[name].known_config) + _FILE_OVERHEAD for name in kept + chosen})
    return sizes.index[sizes.cumsum() <= WEIGHT_BYTES].tolist()


def write_weights(records: Iterable[Record], keep: Iterable[str]) -> None:
    for record in records:
        twin_file.save(replace(record, adam_first={}, adam_second={}), shipped.weights_file(record.config.name))
    for file in set((shipped.FOLDER / "weights").iterdir()) - set(map(shipped.weights_file, keep)):
        file.unlink()
