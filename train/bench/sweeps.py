"""What a sweep costs beyond its training steps."""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from dyckinterp.language.drawing import make_data
from dyckinterp.training import loop
from dyckinterp.training.choice import Choice
from dyckinterp.training.first_state import new_record
from dyckinterp.training.ledger import Ledger
from dyckinterp.training.order import Order
from dyckinterp.training.schedule import Schedule
from dyckinterp.twins.config import STUDY_EXAMPLES, TwinConfig
from dyckinterp.twins.run_folder import RunFolder
from dyckinterp.twins.twin_file import Recipe
from train.bench.isolated import measure
from train.bench.table import Row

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


def run() -> Iterator[Row]:
    with TemporaryDirectory() as scratch:
        root, twin = Path(scratch), TwinConfig(n_heads=2)
        lengths = {1: STUDY_EXAMPLES, 2: 200_000, 3: 100_000}
        added = [_overhead(replace(twin, n_layers=n), examples, root / "overhead") for n, examples in lengths.items()]
        yield Row("scoring and saving at 1 / 2 / 3 layers", " / ".join(f"{each:+.0%}" for each in added))
        for examples in (STUDY_EXAMPLES, 10 * STUDY_EXAMPLES):
            work = "loop.train(ledger, [di.TwinConfig(n_heads=2)], Choice('native'))"
            seconds, megabytes = measure(work, _ONE_TWIN, root / f"memory{examples}", examples)
            yield Row(f"one 1-layer twin of {examples:,} examples", f"{seconds:.0f} s, {megabytes:.0f} MB")
        one, two = (measure(_SWEEP, "", root / f"workers{workers}", workers)[0] for workers in (1, 2))
        yield Row("a sweep of 8 one-layer twins, on one worker / two", f"{one:.0f} / {two:.0f} s")
