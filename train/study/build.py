"""Trains, analyses and stores the slices of the study, or of an experiment, that the package lacks."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from dyckinterp import analyze, checks, load_population
from dyckinterp.errors import BadValue
from dyckinterp.population import shipped
from dyckinterp.sweeps import grid
from dyckinterp.sweeps.options import resolve
from dyckinterp.twins import twin_file
from dyckinterp.twins.run_folder import RunFolder
from train import run_sweep
from train.study import export, results
from train.study.experiments import AT_CHANCE, Experiment, designs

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
    """Each name is a slice of the study, or an experiment. With none, it builds all of the study's slices."""
    everything = slices()
    for name in checks.some_of("the slice", names, [*shipped.EXPERIMENTS, *everything]) or everything:
        if name in shipped.EXPERIMENTS:
            build_experiment(name, designs(shipped.study())[name], out)
        elif set(everything[name]) <= set(shipped.study(may_be_empty=True).names):
            print(f"{name} is already in the package.")
        else:
            _train(everything[name], out)
            export.write_slice(name, analyze(load_population(out)[everything[name]]))
            _ship_weights(out)
            print(f"{name} is now in {shipped.FOLDER}: commit it.", flush=True)
    if results.PAGE.exists():  # a wheel has no docs
        results.update(shipped.study())
        print("The figures in the docs are up to date. Check the words around them, and the README.")


def build_experiment(name: str, experiment: Experiment, out: Path) -> None:
    export.write_design(name, experiment)
    study, done = shipped.study(), set(shipped.done_so_far(name).names)
    for part, names in experiment.slices.items():
        if done.issuperset(names):
            continue
        if part == AT_CHANCE:
            export.leave_without_rows(study[names], experiment.analyses)
            continue
        if all(each in study and study[each].numerics is None for each in names):
            twins = study[names]  # a torch engine trained it, so only its shipped weights are that twin
        else:
            _train(names, out / experiment.folder)  # which fails if a checksum differs from a shipped one
            twins = load_population(out / experiment.folder)[names]
        analysed = analyze(twins, also=experiment.analyses, at=experiment.points or None)
        if names[0] in study:
            export.update_study(analysed)
        else:
            export.write_new_twins(name, part, analysed, with_timeline=bool(experiment.points))
        print(f"The slice {part} of {name} is now in {shipped.FOLDER}: commit it.", flush=True)
    print(f"All {len(experiment.twins)} twins of {name} are in the package.")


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
        raise BadValue(
            f"{checks.listing(strangers)} in {out} differ from the study's. Delete their slices to redo them."
        )
    export.write_weights(records, picks)
