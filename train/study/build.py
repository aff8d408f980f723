"""Trains, analyses and stores the slices of the study that the package lacks."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from dyckinterp import analyze, checks, load_population
from dyckinterp.files import write_whole
from dyckinterp.population import shipped
from dyckinterp.sweeps import grid
from dyckinterp.sweeps.options import resolve
from dyckinterp.twins import twin_file
from dyckinterp.twins.run_folder import RunFolder
from train import run_sweep
from train.study import export, results

_LSTMS = {"preset": "paper-lstm", "hidden": 128, "init_seeds": (0, 1), "shuffle_seeds": 0}


def slices() -> dict[str, list[str]]:
    """Each slice's twins. One-layer slices come first, and then the rest by init seed."""
    configs = grid.twins_of(resolve({"preset": "paper"})) + grid.twins_of(resolve(_LSTMS))
    result = defaultdict(list)
    for config in sorted(configs, key=lambda c: (c.arch == "lstm", c.n_layers > 1, c.init_seed, c.order)):
        # An LSTM takes as long as several transformers.
        result[config.name if config.hidden else f"L{config.n_layers}-i{config.init_seed}"].append(config.name)
    return dict(result)


def build(names: Sequence[str], out: Path) -> None:
    everything = slices()
    for name in checks.some_of("the slice", names, everything) or everything:
        if set(everything[name]) <= set(shipped.study(may_be_empty=True).names):
            print(f"{name} is already in the package.")
            continue
        _train(everything[name], out)
        export.write_slice(name, analyze(load_population(out)[everything[name]]))
        _ship_weights(out)
        print(f"{name} is now in {shipped.FOLDER}: commit it.", flush=True)
    if results.PAGE.exists():  # a wheel has no docs
        write_whole(results.PAGE, results.filled_in(results.PAGE.read_text(encoding="utf-8"), shipped.study()).encode())
        print(f"The figures in {results.PAGE} are up to date. Check its words and the README against them.")


def _train(twins: list[str], out: Path) -> None:
    if twins:
        run_sweep(twins=twins, engine="native", out=out, report=False)


def _ship_weights(out: Path) -> None:
    study = shipped.study()
    picks = export.picks(study)
    missing = [name for name in picks if not shipped.weights_file(name).exists()]
    _train(missing, out)  # regrows any that an earlier run folder held
    records = [twin_file.read(RunFolder(out).twin_file(name)) for name in missing]
    if strangers := [r.config.name for r in records if r.sha256 != study[r.config.name].sha256]:
        raise ValueError(
            f"{checks.listing(strangers)} in {out} differ from the study's. Delete their slices to redo them."
        )
    export.write_weights(records, picks)
