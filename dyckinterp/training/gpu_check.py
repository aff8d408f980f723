"""No GPU trains a twin unchecked. The check compares its bits with the CPU kernel's, over a few hard steps.

In a process of its own, and within five minutes, it trains and scores each shape in the sweep, on every multiprocessor
at once. Weights, moments, losses and logits must equal the CPU kernel's, or pinned checksums where that is not built.

Steps from a fresh init never meet what weight decay leaves behind: thousands of weights below 1e-30, whose products
are flushed. So these twins begin with such weights, and with products at the very edge of underflow. Their last
batch is as large as a batch can be, since the CUDA kernel has other code for one that does not fit in shared memory.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice, product

import numpy as np
from jaxtyping import Int

from dyckinterp.kernel import cpu
from dyckinterp.kernel.gpu import EDGE_FACTORS, HEADS, GpuUnusable
from dyckinterp.kernel.gpu.driver import Gpu
from dyckinterp.kernel.gpu.launcher import Launcher, Leg, keys_of, named
from dyckinterp.language.datasets import Dataset
from dyckinterp.training.engines import State
from dyckinterp.training.engines.native import NativeEngine
from dyckinterp.twins.config import FACTORS, TwinConfig, setting
from dyckinterp.twins.factors import Sets
from dyckinterp.twins.twin_file import Recipe, Record
from dyckinterp.twins.weights import checksum, initial_weights

Result = tuple[np.ndarray, np.ndarray, np.ndarray]  # a twin's state, losses and logits after a leg

# Where the CPU kernel is not built: by batch size, the digest that it gives for `fixed_shapes`.
PINNED = {
    1: "47bd476baa719111",
    2: "726c198efa346460",
    3: "e95103393bcc9799",
    4: "b205c77b5f1a61d8",
    5: "1c123ff561b9dc48",
    6: "1b134834e9f5f4de",
    7: "d17f60c3691c771a",
    8: "949628e6c85a3fc6",
    9: "e7414f4724815b13",
    10: "a46ddeba24e89714",
    11: "6c28c7edd04719de",
    12: "c45ce5f21e830fb6",
    13: "06d32262473c09bb",
    14: "f4171681a351e84a",
    15: "9dd30e14cc7cd79c",
    16: "f3d890cfc15f6087",
}
# The shortest and longest strings, repeats, and strings that share a prefix.
_STRINGS = ["", "(" * 40, "()", "()", ")", "()" * 20, "(()" * 10 + ")", ")" * 15, "(" * 20 + ")" * 20, "(()(()))", ")("]
# Sixteen of the longest strings, in an order in which the first few always share as little as they can.
_BEGINNINGS = ["".join(reversed(brackets)) for brackets in product("()", repeat=4)]
_UNLIKE = [beginning * 10 for beginning in _BEGINNINGS]
DATA = Dataset(_STRINGS + _UNLIKE, np.arange(len(_STRINGS + _UNLIKE)) % 3 == 0)
TESTS = DATA.tokens[: len(_STRINGS)]


def shape_to_check(config: TwinConfig) -> TwinConfig:
    """With every factor of this twin, apart from those that the check sets for itself, such as its strings."""
    left_out = (*setting(Sets.START), "shuffle_seed", "weight_decay", "lr", "mix")
    return TwinConfig(**{name: getattr(config, name) for name in FACTORS if name not in left_out})


def fixed_shapes(batch: int) -> list[TwinConfig]:
    return [TwinConfig(n_layers=layers, n_heads=heads, batch_size=batch) for layers in (1, 3) for heads in HEADS]


def joined(digests: Sequence[str]) -> str:
    return hashlib.sha256("".join(digests).encode()).hexdigest()[:16]


def check(device: str, shapes: Sequence[TwinConfig]) -> None:
    """Check shapes of one batch size, or raise GpuUnusable. It opens a context, so call it through `child.call`."""
    gpu, batch = Gpu(device), shapes[0].batch_size
    try:
        cpu.library()
    except cpu.KernelMissing:
        digests = [digest for shape in fixed_shapes(batch) for digest in on_gpu(gpu, hard_twins(shape))]
        if joined(digests) != PINNED[batch]:
            raise GpuUnusable(f"the {gpu.name} does not give the pinned bits") from None
    else:
        for shape in shapes:
            twins = hard_twins(shape)
            if on_gpu(gpu, twins) != [on_cpu(twin) for twin in twins]:
                raise GpuUnusable(f"the {gpu.name} does not give the CPU kernel's bits for {shape.name}")


def on_gpu(gpu: Gpu, records: Sequence[Record]) -> list[str]:
    """What `on_cpu` gives for each twin, from a GPU that is full of copies of them.

    Neighbouring blocks hold different twins, so that it shows if one reads or writes the other's memory.
    """
    results: dict[TwinConfig, dict[int, Result]] = {record.config: {} for record in records}  # by twin and step
    with Launcher(gpu, [records[0].config] * gpu.multiprocessors, TESTS) as launcher:
        copies = list(islice(cycle(records), max(launcher.slots, len(records))))
        for first in range(0, len(copies), launcher.slots):  # once, unless there is room for only one twin
            for config, step, result in _trained_together(launcher, copies[first : first + launcher.slots]):
                of_first_copy = results[config].setdefault(step, result)
                if any(ours.tobytes() != theirs.tobytes() for ours, theirs in zip(result, of_first_copy, strict=True)):
                    raise GpuUnusable(f"the {gpu.name} gives other bits on some of its multiprocessors")
    return [
        _digest((named(config, state), losses, logits) for state, losses, logits in by_step.values())
        for config, by_step in results.items()
    ]


def _trained_together(launcher: Launcher, records: Sequence[Record]) -> Iterator[tuple[TwinConfig, int, Result]]:
    """Each twin's config, step and result, after each leg."""
    keys = keys_of(DATA.tokens, DATA.labels)
    twins = [launcher.admit(record) for record in records]
    for rows in legs(launcher.batch):
        launcher.start([Leg(twin, keys[rows], [twin.step + len(rows)]) for twin in twins], seconds=3600)
        for twin, outcome in zip(twins, launcher.finish(), strict=True):
            if list(outcome.logits) != [twin.step]:
                raise GpuUnusable(f"the {launcher.gpu.name} did not take the steps that it was given")
            yield twin.config, twin.step, (launcher.fetch(twin), outcome.losses(), outcome.logits[twin.step])
    for twin in twins:
        launcher.release(twin)


def hard_twins(config: TwinConfig) -> list[Record]:
    """Two twins of this shape, one for each side of the edge."""
    result = []
    for seed, factors in enumerate(EDGE_FACTORS):
        decay = factors[0] if config.optimizer == "adam" else 1.0  # so small a decay would not show under AdamW
        result.append(_hard_twin(replace(config, weight_decay=decay, lr=1e-4, init_seed=seed, shuffle_seed=0), factors))
    return result


def _hard_twin(config: TwinConfig, factors: tuple[float, float]) -> Record:
    random = np.random.RandomState(config.init_seed + 2)
    weights = {}
    for name, start in initial_weights(config).items():
        tiny = random.randint(4, size=start.shape[-1]) == 0  # whole columns, as when a neuron has died
        exponents = tiny * random.randint(-125, -50, size=start.shape[-1])
        weights[name] = np.ldexp(start + 0.1 * random.normal(size=start.shape), exponents).astype(np.float32)
    first, second = ({name: np.zeros_like(weight) for name, weight in weights.items()} for _ in range(2))
    if config.arch == "transformer":
        # In Adam: these weights have no gradient but the decay, which is the other factor.
        weights["unembed.W_U"][:, -1] = factors[1]
        first["unembed.W_U"][:, -1] = 2.0**-120
        # In a product: one neuron's input is the product of the factors, plus a bias that keeps its effects normal.
        for at in () if config.attention_only else (f"blocks.{layer}" for layer in range(config.n_layers)):
            weights[f"{at}.ln2.w"][0] = weights[f"{at}.mlp.W_in"][:, 0] = weights[f"{at}.mlp.W_out"][0] = 0
            weights[f"{at}.ln2.b"][0], weights[f"{at}.mlp.W_in"][0, 0] = factors
            weights[f"{at}.mlp.b_in"][0] = 2.0**-105
    return Record(config, Recipe("own", ""), weights, first, second)


def legs(batch: int) -> list[Int[np.ndarray, "step batch"]]:
    """The rows of DATA that are trained on between comparisons.

    The first leg is one step, since later steps would hide what that one does to tiny numbers.
    """
    first, second = np.arange(2 * batch).reshape(2, batch) % len(_STRINGS)
    largest = len(_STRINGS) + np.arange(batch) % len(_UNLIKE)
    return [np.array([first]), np.array([second, largest])]


def _digest(results: Iterable[tuple[State, np.ndarray, np.ndarray]]) -> str:
    """Of the state, the losses, and the logits on TESTS, after each leg."""
    text = "".join(
        "".join(map(checksum, state)) + checksum({"losses": losses, "logits": logits + np.float32(0)})  # -0 is 0
        for state, losses, logits in results
    )
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def on_cpu(record: Record, isa: str | None = None) -> str:
    engine, results = NativeEngine(record, DATA, isa), []
    for rows in legs(record.config.batch_size):
        losses = engine.advance(rows[None])[0]
        results.append((engine.states()[0], losses, engine.score(TESTS)[0]))
    return _digest(results)
