"""What a sweep costs beyond its training steps."""

import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from dyckinterp.language.datasets import make_data
from dyckinterp.training import loop
from dyckinterp.training.choice import Choice
from dyckinterp.training.ledger import Ledger, new_record
from dyckinterp.training.order import Order
from dyckinterp.training.schedule import Schedule
from dyckinterp.twins.config import STUDY_EXAMPLES, TwinConfig
from dyckinterp.twins.run_folder import RunFolder
from dyckinterp.twins.twin_file import Recipe
from train.bench.isolated import measure

_ONE_TWIN = """
from pathlib import Path
from dyckinterp.twins.run_folder import RunFolder, recipe_of
from dyckinterp.training.choice import Choice
from dyckinterp.training import loop
from dyckinterp.training.ledger import Ledger
from dyckinterp.training.schedule import Schedule
data = di.make_data()
schedule = Schedule(int(sys.argv[3]), 5000)
ledger = Ledger(RunFolder(Path(sys.argv[2])), recipe_of(data), data, schedule, lambda *_: None)
"""
_SWEEP = """
train.run_sweep(layers=1, init_seeds=range(4), workers=int(sys.argv[3]), out=sys.argv[2], report=False, quiet=True)
"""


def _overhead(config: TwinConfig, examples: int, folder: Path) -> float:
    """The whole loop's time over that of the same steps alone, less 1."""
    data, recipe, native = make_data(), Recipe("", ""), Choice("native")
    engine = native.start([new_record(config, recipe)], data.train)
    rows = Order(0, len(data.train)).rows(0, examples).reshape(1, -1, config.batch_size)
    began = time.perf_counter()
    engine.advance(rows)
    between = time.perf_counter()
    loop.train(Ledger(RunFolder(folder), recipe, data, Schedule(examples, 5000), lambda *_: None), [config], native)
    return (time.perf_counter() - between) / (between - began) - 1


def run() -> None:
    with TemporaryDirectory() as scratch:
        root, twin = Path(scratch), TwinConfig(n_heads=2)
        for depth, examples in ((1, STUDY_EXAMPLES), (2, 200_000), (3, 100_000)):
            added = _overhead(replace(twin, n_layers=depth), examples, root / "overhead")
            print(f"Scoring and saving add {added:.0%} at depth {depth}.", flush=True)
        for examples in (STUDY_EXAMPLES, 10 * STUDY_EXAMPLES):
            work = "loop.train(ledger, [di.TwinConfig(n_heads=2)], Choice('native'))"
            megabytes = measure(work, _ONE_TWIN, root / f"memory{examples}", examples)[1]
            print(f"Training one twin natively for {examples:,} examples peaks at {megabytes:.0f} MB.", flush=True)
        one, two = (measure(_SWEEP, "", root / f"workers{workers}", workers)[0] for workers in (1, 2))
        print(f"8 one-layer twins: {one:.0f} s on one worker, {two:.0f} s on two ({one / two:.2f}x).")
