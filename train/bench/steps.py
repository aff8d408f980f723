"""Times a training step, side by side on one core: on every engine, and with each factor, objective and task."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits

import dyckinterp as di
from dyckinterp.kernel import cpu
from dyckinterp.kernel.gpu import GpuUnusable
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.drawing import make_data
from dyckinterp.language.task import DEFAULT_TASK
from dyckinterp.language.tokens import Tokens, end_positions
from dyckinterp.models.devices import available
from dyckinterp.training.choice import CPU_STACK, Choice, is_cuda
from dyckinterp.training.engines.native import as_the_kernel_takes
from dyckinterp.training.first_state import new_record
from dyckinterp.twins.config import FACTORS, NEXT_TOKEN, TwinConfig
from dyckinterp.twins.twin_file import Recipe
from train.bench import baselines, gpu
from train.bench.table import Row

DEPTHS, HEADS = (1, 2, 3), (2, 4)
ROUNDS, ROUND_SECONDS = 5, 0.15
GPU_STACK = 45  # the paper's twins of one shape
BATCH_SIZE, D_MODEL = FACTORS["batch_size"].default, FACTORS["d_model"].default
BATCHES = np.arange(4096 * BATCH_SIZE).reshape(-1, BATCH_SIZE)  # rows of the training set
STOCK = "stock HookedTransformer"
Runner = Callable[[np.ndarray], int]  # takes batches [step, batch], and returns the twin-steps done
USUAL = "the paper's recipe"
SETTINGS: dict[str, dict[str, Any]] = {
    USUAL: {},
    "no positions": {"positions": "none"},
    "attention only": {"attention_only": True},
    "init scale 4": {"init_scale": 4},
    "beta2 0.99 and eps 0.0001": {"beta2": 0.99, "eps": 1e-4},
    "clipping at 1": {"clip": 1},
}


def _baseline_runner(step: baselines.Step, device: str = "cpu") -> Runner:
    def run(batches: np.ndarray) -> int:
        for rows in torch.tensor(batches, device=device):
            step(rows)
        torch.zeros(1, device=device).cpu()  # waits for the device
        return len(batches)

    return run


def _engine_runner(choice: Choice, config: TwinConfig, train: Dataset, twins: int = 1) -> Runner:
    engine = choice.start([new_record(config, Recipe("", "")) for _ in range(twins)], train)
    # Three data orders in a stack, as in the paper's grid.
    return lambda batches: engine.advance(np.stack([batches + 50_000 * (twin % 3) for twin in range(twins)])).size


def _torch_engines(config: TwinConfig, train: Dataset, device: str) -> dict[str, Runner]:
    runners = {}
    for place in dict.fromkeys(["cpu", device]):
        twins = CPU_STACK if place == "cpu" else GPU_STACK
        runners[f"hooked ({place})"] = _engine_runner(Choice("hooked", place), config, train)
        runners[f"stacked ({place}, {twins} twins)"] = _engine_runner(Choice("stacked", place), config, train, twins)
    return runners


def _contestants(config: TwinConfig, train: Dataset, device: str, isas: list[str]) -> dict[str, Runner]:
    runners = {
        STOCK: _baseline_runner(baselines.stock_lens(config, train)),
        "plain torch.nn (SDPA, fused Adam)": _baseline_runner(baselines.plain_torch(config, train)),
    }
    if device != "cpu":
        runners[f"{STOCK} ({device})"] = _baseline_runner(baselines.stock_lens(config, train, device), device)
    runners |= _torch_engines(config, train, device)
    return runners | {f"native ({isa})": _engine_runner(Choice("native", isa=isa), config, train) for isa in isas}


def _milliseconds(runners: dict[str, Runner]) -> dict[str, float]:
    """The median of several rounds, in which the runners take turns so that drift hits them alike."""

    def timed(runner: Runner, steps: int) -> tuple[float, int]:
        began = time.perf_counter()
        done = runner(BATCHES[:steps])
        return time.perf_counter() - began, done

    steps = {}
    for name, runner in runners.items():
        timed(runner, 1)
        steps[name] = next((2**n for n in range(1, 13) if timed(runner, 2**n)[0] > ROUND_SECONDS / 2), len(BATCHES))
    rounds = [
        {name: 1e3 * np.divide(*timed(runner, steps[name])) for name, runner in runners.items()} for _ in range(ROUNDS)
    ]
    return pd.DataFrame(rounds).median().to_dict()


def _spelled(times: Iterable[float]) -> str:
    return " / ".join(f"{ms:.3g}" for ms in times) + " ms"


def _rows(train: Dataset, config: TwinConfig) -> tuple[Tokens, np.ndarray, np.ndarray]:
    """The tokens and labels of BATCHES, and how many tokens of each row the twin reads."""
    tokens, labels, lengths = as_the_kernel_takes(train[BATCHES.ravel()], config)
    return tokens, labels, end_positions(tokens) + 1 if lengths is None else lengths


def _product_flops(train: Dataset, config: TwinConfig) -> float:
    """The operations in the kernel's weight products, forward and backward, for one step at each depth."""
    tokens, _, lengths = _rows(train, config)
    strings = [[tokens[row, : lengths[row]].tobytes() for row in batch] for batch in BATCHES[:200]]
    nodes = np.mean([len({s[: i + 1] for s in batch for i in range(len(s))}) for batch in strings])
    cells = np.mean([len({cell for s in batch for cell in enumerate(s)}) for batch in strings])
    total = 0.0  # rows times matrices of the width squared, of which a layer has 12
    for depth in DEPTHS:
        layers = [3 * cells + 9 * nodes, *[12 * nodes] * (depth - 1)]
        if config.objective != NEXT_TOKEN:
            layers[-1] = 12 * BATCH_SIZE
        total += sum(layers)
    return float(6 * D_MODEL**2 * total)


def _share_of_peak(isa: str, flops: float, milliseconds: float) -> str:
    def rate() -> float:
        began = time.perf_counter()
        return cpu.spin(isa, 10_000_000) / (time.perf_counter() - began)

    peak = max(rate() for _ in range(5))
    return f"{flops / milliseconds * 1e3 / peak:.0%} of the core's {peak / 1e9:.0f} GFLOP/s"


def engines(device: str) -> Iterator[Row]:
    """Every engine, beside the baselines."""
    shapes = [TwinConfig(n_layers=depth, n_heads=heads) for depth, heads in itertools.product(DEPTHS, HEADS)]
    on_cuda_kernel = {}
    if is_cuda(device):
        try:
            yield gpu.whole_sweep(device)
            on_cuda_kernel = gpu.steps(device, shapes)
        except (GpuUnusable, ChildProcessError) as error:
            print(f"The CUDA kernel is left out: {error}.")
    device, threads = available(device), torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        isas = cpu.supported_isas()
    except cpu.KernelMissing as error:
        print(f"The native engine is left out: {error}.")
        isas = []
    train = make_data().train

    times = {}
    for shape in shapes:
        times[shape.n_layers, shape.n_heads] = row = _milliseconds(_contestants(shape, train, device, isas))
        if on_cuda_kernel:
            row[f"native ({device}, full)"] = on_cuda_kernel[shape]
    table = pd.DataFrame(times).T.groupby(level=0).mean().T  # a row a contestant, and a column a depth
    spelled = {name: _spelled(row) for name, row in table.iterrows()}
    totals = table.sum(axis=1)
    for name in table.index.drop(STOCK):
        yield Row(f"a step at 1 / 2 / 3 layers: {name}", spelled[name], spelled[STOCK], totals[STOCK] / totals[name])
    for isa in (isa for isa in isas if isa != "portable"):
        share = _share_of_peak(isa, _product_flops(train, shapes[0]), totals[f"native ({isa})"])
        yield Row(f"weight products on native ({isa})", share)

    config = TwinConfig("lstm", n_layers=2, hidden=128)
    lstms = {"bare nn.LSTM": _baseline_runner(baselines.bare_lstm(config, train))}
    lstms |= _torch_engines(config, train, device)
    for choice in (Choice("native", isa=isa) for isa in isas if isa != "portable"):
        lstms[str(choice)] = _engine_runner(choice, config, train)
    (_, bare), *others = _milliseconds(lstms).items()
    for name, ms in others:
        yield Row(f"a step of an LSTM, 2 layers of 128: {name}", f"{ms:.3g} ms", f"{bare:.3g} ms", bare / ms)
    torch.set_num_threads(threads)


def factors() -> Iterator[Row]:
    """What each factor costs in a step of the CPU kernel."""
    train = make_data().train
    native, by_depth = Choice("native", isa=cpu.pick_isa(None)), []
    for depth in DEPTHS:
        configs = {name: TwinConfig(n_layers=depth, n_heads=2, **changes) for name, changes in SETTINGS.items()}
        runners = {name: _engine_runner(native, config, train) for name, config in configs.items()}
        by_depth.append(_milliseconds(runners))
    for name in list(SETTINGS)[1:]:
        ratios = " / ".join(f"{times[name] / times[USUAL]:.2f}" for times in by_depth)
        yield Row(f"a step at 1 / 2 / 3 layers on {native} with {name}", f"{ratios} times as long as {USUAL}")


def _jax_milliseconds(config: TwinConfig, train: Dataset) -> float:
    from train.bench import jax_peer

    rows = jax_peer.Rows(*_rows(train, config))
    return 1e3 * jax_peer.seconds_per_step(cpu.Shape.of(config), rows, batch=BATCH_SIZE)


def objectives() -> Iterator[Row]:
    """A step of the CPU kernel under each objective, beside stock TransformerLens and, if it is installed, JAX."""
    isa, has_jax = cpu.pick_isa(None), find_spec("jax") is not None
    native = Choice("native", isa=isa)
    if not has_jax:
        print('JAX is left out, since it is not installed. `pip install -e ".[peers]"` adds it.')
    for task in (di.tasks[DEFAULT_TASK], di.tasks["questions"]):
        train = make_data(task=task, progress=False).train
        for objective in ("answer", NEXT_TOKEN):
            times = []
            for depth in DEPTHS:
                config = TwinConfig(n_layers=depth, n_heads=4, task=task, objective=objective)
                runners = {"ours": _engine_runner(native, config, train)}
                with threadpool_limits(1):
                    row = _milliseconds(runners | {STOCK: _baseline_runner(baselines.stock_lens(config, train))})
                times.append(row | ({"JAX": _jax_milliseconds(config, train)} if has_jax else {}))
            table = pd.DataFrame(times)  # a row a depth, and a column a contestant
            ours = table.pop("ours")
            for peer, theirs in table.items():
                work = f"a step of `{task.name}` under `{objective}` at 1 / 2 / 3 layers: {native}, against {peer}"
                yield Row(work, _spelled(ours), _spelled(theirs), theirs.sum() / ours.sum())
            share = _share_of_peak(isa, _product_flops(train, config), ours.sum())
            yield Row(f"weight products of `{task.name}` under `{objective}`", share)


def tasks() -> Iterator[Row]:
    """A step of the CPU kernel on each shipped task, and the time to draw its data."""
    native = Choice("native", isa=cpu.pick_isa(None))
    for task in (task for task in di.tasks.values() if task.name != DEFAULT_TASK):
        began = time.perf_counter()
        train = make_data(task=task, progress=False).train
        yield Row(f"drawing {len(train):,} strings of `{task.name}`", f"{time.perf_counter() - began:.0f} s")
        ours, stock = [], []
        for config in (TwinConfig(n_layers=depth, n_heads=2, task=task) for depth in DEPTHS):
            runners = {"ours": _engine_runner(native, config, train)}
            with threadpool_limits(1):
                times = _milliseconds(runners | {STOCK: _baseline_runner(baselines.stock_lens(config, train))})
            ours.append(times["ours"])
            stock.append(times[STOCK])
        yield Row(
            f"a step of `{task.name}` at 1 / 2 / 3 layers: {native}",
            _spelled(ours),
            _spelled(stock),
            sum(stock) / sum(ours),
        )
