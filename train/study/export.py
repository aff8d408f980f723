"""Writes a slice of the study into the package, and picks the twins whose weights ship."""

import json
from collections.abc import Iterable
from dataclasses import replace

import pandas as pd

from dyckinterp import stats
from dyckinterp.files import write_whole
from dyckinterp.language import rules
from dyckinterp.population import shipped
from dyckinterp.population.population import Population
from dyckinterp.stats.dynamics import distance_from_typical
from dyckinterp.stats.evidence import GRID
from dyckinterp.twins import twin_file
from dyckinterp.twins.twin_file import Record
from dyckinterp.twins.weights import parameter_count

WEIGHT_BYTES = 8 * 10**6
_FILE_OVERHEAD = 25_000  # history, predictions and the header


def write_slice(name: str, analysed: Population) -> None:
    sha256 = analysed.data.sha256
    rows = [
        {"row": json.dumps(twin.row), "analysis": json.dumps(twin.analysis), "data_sha256": sha256}
        | twin.curves
        | twin.predictions
        for twin in analysed
    ]
    write_whole(shipped.FOLDER / "study" / f"{name}.parquet", pd.DataFrame(rows).to_parquet(compression="zstd"))


def picks(study: Population) -> list[str]:
    """The twins whose weights ship, in order of priority until the limit is reached.

    Each is the first of its kind by init seed, shuffle seed, weight decay and head count:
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
    sizes = pd.Series({name: 4 * parameter_count(study[name].config) + _FILE_OVERHEAD for name in chosen})
    return sizes.index[sizes.cumsum() <= WEIGHT_BYTES].tolist()


def write_weights(records: Iterable[Record], keep: Iterable[str]) -> None:
    for record in records:
        twin_file.save(replace(record, adam_first={}, adam_second={}), shipped.weights_file(record.config.name))
    for file in set((shipped.FOLDER / "weights").iterdir()) - set(map(shipped.weights_file, keep)):
        file.unlink()
