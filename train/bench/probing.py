"""Times the analyses, on the shipped study's twins."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from dyckinterp.twins import twin_file
from dyckinterp.twins.run_folder import RunFolder
from train import run_sweep
from train.bench.isolated import measure
from train.bench.table import Row

SHALLOW, NESTED, DEEP = "L1-H4-wd0-i0-s0", "L2-H4-wd0.001-i0-s0", "L3-H2-wd0-i0-s0"
# Imports are not timed, and torch has one core.
_START = """
import torch
torch.set_num_threads(1)
from train.bench import baselines as stock
data = di.make_data()
di.ablate, di.localize, di.patch, di.find_circuit, di.interchange, di.verify, di.explain
"""
_MODEL = _START + "model = di.load(sys.argv[2])"
_POPULATION = _START + "pop = di.load_population(sys.argv[2])"
# No twin of this shape ships, and the time does not depend on the weights.
_UNTRAINED = (
    _START
    + """
import warnings
from dyckinterp.models.any_model import build
from dyckinterp.twins.weights import initial_weights
warnings.simplefilter("ignore")
config = di.TwinConfig(n_layers=3, n_heads=4)
model, pairs = build(config, initial_weights(config)), di.nesting_pairs()[:256]
"""
)


def _copies(folder: RunFolder, seeds: int) -> None:
    """Fill a folder with renamed copies of its twins. Their content does not matter for timing."""
    for record in [twin_file.read(file) for file in folder.twin_files() if file.stem.endswith("-i0-s0")]:
        for seed in range(seeds):
            config = replace(record.config, init_seed=seed // 3, shuffle_seed=seed % 3)
            twin_file.save(replace(record, config=config, adam_first={}, adam_second={}), folder.twin_file(config.name))


def _row(title: str, work: str, setup: str, *arguments: object, stock: str = "", stock_times: float = 1) -> Row:
    """`stock` does the same work, or one part in `stock_times` of it."""
    seconds, megabytes = measure(work, setup, *arguments)
    ours = f"{seconds:.3g} s, {megabytes:.0f} MB"
    if not stock:
        return Row(title, ours)
    theirs = stock_times * measure(stock, setup, *arguments)[0]
    return Row(title, ours, f"{theirs:,.0f} s" if stock_times == 1 else f"{theirs:,.0f} s, scaled", theirs / seconds)


def run() -> Iterator[Row]:
    yield _row("`ablate` by the mean, 3 layers", "di.ablate(model, (0, 0), 'mean')", _MODEL, DEEP)
    work, stock = "di.predict(model, data.train[:100_000])", "stock.logits(model, data.train.tokens[:100_000])"
    yield _row("`predict`, 100,000 strings, 3 layers", work, _MODEL, DEEP, stock=stock)
    stock = "stock.head_effects(model, data)"
    yield _row("`head_effects`, 3 layers of 2 heads", "di.head_effects(model)", _MODEL, DEEP, stock=stock)
    for name, shape in ((SHALLOW, "1 layer of 4 heads"), (DEEP, "3 layers of 2 heads")):
        yield _row(f"`localize`, {shape}", "di.localize(model)", _MODEL, name)
    work, stock = "di.patch(model, pairs, 'edges')", "stock.edges(model, pairs)"
    yield _row("`patch` over the 262 edges of 3 layers of 4 heads, 256 pairs", work, _UNTRAINED, stock=stock)
    yield _row("`find_circuit`, 2 layers of 4 heads", "di.find_circuit(model, 'nesting')", _MODEL, NESTED)
    yield _row("`interchange`, 2 layers of 4 heads", "di.interchange(model, 'nesting')", _MODEL, NESTED)
    yield _row("`explain`, 2 layers of 4 heads", "di.explain(model)", _MODEL, NESTED)
    work, stock = (
        "di.verify(model, search=0, progress=False)",
        "stock.logits(model, di.Dataset(['()' * 9 + ')'] * 2**14).tokens)",
    )
    yield _row(
        "`verify` to 20 brackets, with no search past them, 3 layers", work, _MODEL, DEEP, stock=stock, stock_times=2**7
    )

    with TemporaryDirectory() as scratch:
        grid = {"heads": (2, 4), "weight_decay": (0, 0.001, 0.01), "init_seeds": 0, "report": False, "quiet": True}
        run_sweep(layers=1, out=scratch, **grid)
        _copies(RunFolder(Path(scratch)), 15)
        work = "pop.map(di.head_effects, workers=1, progress=False)"
        stock = "[stock.head_effects(twin.model, data) for twin in pop[::15]]"
        yield _row(
            "`pop.map(head_effects)`, 90 one-layer twins", work, _POPULATION, scratch, stock=stock, stock_times=15
        )
        for seeds in (45, 450):
            _copies(RunFolder(Path(scratch)), seeds)
            row = _row(f"the report on {6 * seeds:,} twins", "di.write_report(sys.argv[2])", "", scratch)
            yield row._replace(ours=f"{row.ours}; a page of {Path(scratch, 'report.html').stat().st_size / 1e6:.1f} MB")
