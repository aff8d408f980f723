"""Times the analyses, on the shipped study's twins."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib

from dyckinterp import load_population
from dyckinterp.twins import twin_file
from dyckinterp.twins.run_folder import RunFolder
from train import run_sweep
from train.bench.isolated import measure

_MODEL = "model = di.load(sys.argv[2]); di.make_data(); di.ablate, di.localize, di.predict"
_POPULATION = "pop = di.load_population(sys.argv[2])[: int(sys.argv[3])]"


def _copies(folder: RunFolder, seeds: int) -> None:
    """Fill a folder with renamed copies of its twins. Their content does not matter for timing."""
    for record in [twin_file.read(file) for file in folder.twin_files() if file.stem.endswith("-i0-s0")]:
        for seed in range(seeds):
            config = replace(record.config, init_seed=seed // 3, shuffle_seed=seed % 3)
            twin_file.save(replace(record, config=config, adam_first={}, adam_second={}), folder.twin_file(config.name))


def run() -> None:
    def show(what: str, work: str, setup: str, *arguments: object) -> None:
        seconds, megabytes = measure(work, setup, *arguments)
        print(f"{what:<56} {seconds:7.2f} s {megabytes:6.0f} MB", flush=True)

    print(f"{joblib.cpu_count()} cores. Memory is the calling process's peak, imports included.")
    shipped = load_population().where(arch="transformer", shipped=True)
    by_size = sorted(
        shipped, key=lambda twin: (twin.n_layers, twin.n_heads, twin.false_after_close - twin.false_after_open)
    )
    shallow, deep = [twin.name for twin in by_size if twin.n_layers == 1][-1], by_size[-1].name
    for method in ("uniform", "zero", "mean"):
        show(f"ablate, {method}, {deep}", f"di.ablate(model, (0, 0), {method!r})", _MODEL, deep)
    for name in (shallow, deep):
        show(f"localize, {name}", "di.localize(model)", _MODEL, name)
    show(f"predict, 100,000 strings, {deep}", "di.predict(model, di.make_data().train[:100_000])", _MODEL, deep)

    with TemporaryDirectory() as scratch:
        grid = {"heads": (2, 4), "weight_decay": (0, 0.001, 0.01), "init_seeds": 0, "report": False, "quiet": True}
        run_sweep(layers=1, out=scratch, **grid)
        _copies(RunFolder(Path(scratch)), 15)
        show(
            "head_effects over 90 one-layer twins", "pop.map(di.head_effects, progress=False)", _POPULATION, scratch, 90
        )
        for twins in (9, 90):
            work = "pop.map(lambda model: di.predict(model, '()')[0], workers=1, progress=False)"
            show(f"map over {twins} twins in one process", work, _POPULATION, scratch, twins)
        for seeds in (45, 450):
            _copies(RunFolder(Path(scratch)), seeds)
            show(f"report on {6 * seeds:,} twins", "di.write_report(sys.argv[2])", "", scratch)
            print(f"  the page weighs {(Path(scratch) / 'report.html').stat().st_size / 1e6:.1f} MB", flush=True)
