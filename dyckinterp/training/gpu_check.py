"""No GPU trains a twin unchecked. The check compares its bits with the CPU kernel's.

In a process of its own, and within five minutes, it trains and scores `hard_steps` for each shape in the sweep, on
every multiprocessor at once. Weights, moments, losses and logits must equal the CPU kernel's, or pinned checksums
where that is not built.
"""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import cycle, islice

import numpy as np

from dyckinterp.kernel import cpu
from dyckinterp.kernel.gpu import HEADS, GpuUnusable
from dyckinterp.kernel.gpu.driver import Gpu
from dyckinterp.kernel.gpu.launcher import Launcher, Leg, keys_of, named
from dyckinterp.training import hard_steps
from dyckinterp.twins.config import FACTORS, TwinConfig, setting
from dyckinterp.twins.factors import Sets
from dyckinterp.twins.twin_file import Record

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
        digests = [digest for shape in fixed_shapes(batch) for digest in on_gpu(gpu, hard_steps.twins(shape))]
        if joined(digests) != PINNED[batch]:
            raise GpuUnusable(f"the {gpu.name} does not give the pinned bits") from None
    else:
        for shape in shapes:
            twins = hard_steps.twins(shape)
            if on_gpu(gpu, twins) != [hard_steps.on_cpu(twin) for twin in twins]:
                raise GpuUnusable(f"the {gpu.name} does not give the CPU kernel's bits for {shape.name}")


def on_gpu(gpu: Gpu, records: Sequence[Record]) -> list[str]:
    """What `hard_steps.on_cpu` gives for each twin, from a GPU that is full of copies of them.

    Neighbouring blocks hold different twins, so that it shows if one reads or writes the other's memory.
    """
    results: dict[TwinConfig, dict[int, Result]] = {record.config: {} for record in records}  # by twin and step
    with Launcher(gpu, [records[0].config] * gpu.multiprocessors, hard_steps.TESTS) as launcher:
        copies = list(islice(cycle(records), max(launcher.slots, len(records))))
        for first in range(0, len(copies), launcher.slots):  # once, unless there is room for only one twin
            for config, step, result in _trained_together(launcher, copies[first : first + launcher.slots]):
                of_first_copy = results[config].setdefault(step, result)
                if any(ours.tobytes() != theirs.tobytes() for ours, theirs in zip(result, of_first_copy, strict=True)):
                    raise GpuUnusable(f"the {gpu.name} gives other bits on some of its multiprocessors")
    return [
        hard_steps.digest((named(config, state), losses, logits) for state, losses, logits in by_step.values())
        for config, by_step in results.items()
    ]


def _trained_together(launcher: Launcher, records: Sequence[Record]) -> Iterator[tuple[TwinConfig, int, Result]]:
    """Each twin's config, step and result, after each leg."""
    keys = keys_of(hard_steps.DATA.tokens, hard_steps.DATA.labels)
    twins = [launcher.admit(record) for record in records]
    for rows in hard_steps.legs(launcher.batch):
        launcher.start([Leg(twin, keys[rows], [twin.step + len(rows)]) for twin in twins], seconds=3600)
        for twin, outcome in zip(twins, launcher.finish(), strict=True):
            if list(outcome.logits) != [twin.step]:
                raise GpuUnusable(f"the {launcher.gpu.name} did not take the steps that it was given")
            yield twin.config, twin.step, (launcher.fetch(twin), outcome.losses(), outcome.logits[twin.step])
    for twin in twins:
        launcher.release(twin)
