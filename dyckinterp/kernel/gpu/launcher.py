"""Keeps twins on a GPU, and launches the kernel on them. Each twin's part of a launch is a *leg*."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, UInt64

from dyckinterp.errors import BadValue
from dyckinterp.kernel.cpu import Shape
from dyckinterp.kernel.gpu import EDGE_FACTORS, MAX_LENGTH, GpuOccupied, build
from dyckinterp.kernel.gpu.driver import TRY_AGAIN, Gpu
from dyckinterp.kernel.packing import pack, unpack
from dyckinterp.language.tokens import FIRST_TOKEN, Tokens, end_positions
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.twin_file import Record
from dyckinterp.twins.weights import POSITIONS, Weights, is_trained, parameter_count

MOST_STEPS = 65_536  # in one leg
MOST_SCORED = 500_000  # strings in one leg, unless the test sets alone have more
USABLE_MEMORY = 0.9  # of what is free: the driver needs some for the threads' stacks
TIMERS = ("batching", "embedding", "norms", "products", "attention", "weight gradients and Adam", "last layer")
SMALLEST_NORMAL = 2.0**-126

_LABEL_BIT = np.uint64(64)
_LEG = np.dtype(  # mirrors `Leg` in twins.cu
    [(name, "u8") for name in ("state", "work", "examples", "tests", "stops", "margins", "logits")]
    + [(name, "i8") for name in ("layers", "heads", "test_count", "step", "until", "cursor", "budget", "trained_rows")]
    + [(name, "f8") for name in ("rate", "decay", "shrink", "beta2", "eps")]
    + [("steps_taken", "i8"), ("strings_scored", "i8"), ("ticks", "i8", len(TIMERS))]
)


def keys_of(tokens: Tokens, labels: Bool[np.ndarray, " string"] | None = None) -> UInt64[np.ndarray, " string"]:
    """Strings as the kernel takes them, each in one number: see batch.h."""
    closing = np.zeros((len(tokens), 64), bool)
    closing[:, :MAX_LENGTH] = tokens[:, 1:-1] == FIRST_TOKEN + 1
    keys = np.packbits(closing, axis=1).view(">u8")[:, 0] | (end_positions(tokens) + 1).astype(np.uint64)
    return keys if labels is None else keys | labels * _LABEL_BIT


@dataclass(eq=False)
class Resident:
    """A twin whose state is on the GPU."""

    config: TwinConfig
    address: int
    step: int
    # The logits so far, if the last leg ended while it was scoring. The next must then begin with a stop.
    half_scored: Float[np.ndarray, "string 2"] = field(default_factory=lambda: np.empty((0, 2), np.float32))


@dataclass(frozen=True)
class Leg:
    """What a twin is to do in one launch, as far as the time allows."""

    twin: Resident
    examples: UInt64[np.ndarray, "step batch"]
    stops: Sequence[int] = ()  # the steps at which to score the tests, the present one included


@dataclass(frozen=True)
class Outcome:
    margins: Float[np.ndarray, "step batch"]  # the right logit less the wrong one, for each step that was taken
    logits: dict[int, Float[np.ndarray, "string 2"]]  # for each stop that was completed

    def losses(self) -> Float[np.ndarray, " step"]:
        """As the CPU kernel reports them: from the C library's functions, summed in order, and flushed."""
        with np.errstate(invalid="ignore", over="ignore"):  # a twin may have diverged
            totals = np.logaddexp(0, -self.margins.astype(np.float64)).cumsum(axis=1)[:, -1]
            losses = (totals / self.margins.shape[1]).astype(np.float32)
        return np.where(losses < SMALLEST_NORMAL, np.float32(0), losses)


@cache
def _kernel_for(gpu: Gpu, batch: int) -> tuple[build.Target, Any]:
    """The build that this GPU needs, and its loaded function."""
    target = build.Target(gpu.capability, gpu.shared_bytes, batch, _flushes_as_x86(gpu))
    return target, gpu.load(build.image_for(build.TWINS, target), "train_twins", target.stage_bytes)


def _flushes_as_x86(gpu: Gpu) -> bool:
    target = build.Target(gpu.capability, gpu.shared_bytes)
    probe = gpu.load(build.image_for(build.PROBE, target), "probe", 0)
    triples = np.array([(*factors, 0) for factors in EDGE_FACTORS], np.float32)
    address = gpu.allocate(triples.nbytes)
    gpu.upload(address, triples)
    gpu.launch(probe, 1, len(triples), 0, address)
    gpu.wait()
    products = gpu.download(address, triples.shape)[:, :2]
    gpu.free(address)
    return products.tolist() == [[SMALLEST_NORMAL] * 2, [0, 0]]


class Launcher:
    """Room on a GPU for twins like these, which share a batch size. Use it in a `with`, which frees the room.

    Up to `room` twins can be resident at once, and a launch runs up to `slots` of them, one a multiprocessor.
    """

    def __init__(self, gpu: Gpu, configs: Sequence[TwinConfig], tests: Tokens) -> None:
        self.gpu, self.batch = gpu, configs[0].batch_size
        self.target, self._function = _kernel_for(gpu, self.batch)
        self.ticks = np.zeros(len(TIMERS), np.int64)

        # Sorted strings share more of their prefixes. The last is repeated to fill its batch.
        keys = keys_of(tests)
        order = np.argsort(keys, kind="stable")
        self._unsort = np.argsort(order)
        self._tests = np.pad(keys[order], (0, -len(keys) % self.batch), "edge")
        self.most_stops = max(1, MOST_SCORED // len(self._tests))

        deepest = max(configs, key=lambda config: config.n_layers)
        self._state_bytes = 3 * 4 * parameter_count(deepest)
        self._slot_bytes = {
            "work": self.target.work_bytes(deepest.n_layers),
            "examples": 8 * MOST_STEPS * self.batch,
            "stops": 8 * (self.most_stops + 1),
            "margins": 4 * MOST_STEPS * self.batch,
            "logits": 8 * self.most_stops * len(self._tests),
        }
        free, slot = int(USABLE_MEMORY * gpu.free_bytes()) - self._tests.nbytes, sum(self._slot_bytes.values())
        self.slots = min(gpu.multiprocessors, len(configs), free // (slot + self._state_bytes))
        if self.slots < 1:
            needed = (slot + self._state_bytes) / USABLE_MEMORY / 1e6
            raise GpuOccupied(f"the GPU's memory is full: a twin needs {needed:,.0f} MB of it. {TRY_AGAIN}")
        self.room = min(len(configs), (free - self.slots * slot) // self._state_bytes)
        self._running: Sequence[Leg] = ()

    def __enter__(self) -> "Launcher":
        with ExitStack() as allocations:

            def allocate(count: int, size: int) -> list[int]:
                """The addresses of `count` parts of one allocation, since the driver rounds each one up."""
                size += -size % 16
                first = self.gpu.allocate(count * size)
                allocations.callback(self.gpu.free, first)
                return [first + index * size for index in range(count)]

            (self._table,) = allocate(1, self.slots * _LEG.itemsize)
            (self._tests_address,) = allocate(1, self._tests.nbytes)
            self._buffers = {name: allocate(self.slots, size) for name, size in self._slot_bytes.items()}
            self._vacant = allocate(self.room, self._state_bytes)
            self.gpu.upload(self._tests_address, self._tests)
            self._allocations = allocations.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._allocations.close()

    def admit(self, record: Record) -> Resident:
        twin = Resident(record.config, self._vacant.pop(), record.step)
        groups = (record.weights, record.adam_first, record.adam_second)
        self.gpu.upload(twin.address, pack(Shape.of(record.config), *groups, pad_heads=False))
        return twin

    def release(self, twin: Resident) -> None:
        self._vacant.append(twin.address)

    def fetch(self, twin: Resident) -> Float[np.ndarray, "3 parameter"]:
        """A copy of the twin's state, for `named`. Call it between launches."""
        return self.gpu.download(twin.address, (3, parameter_count(twin.config)))

    def start(self, legs: Sequence[Leg], seconds: float) -> None:
        """Launch, and return at once. Each leg ends after `seconds`, wherever it has got to."""
        table = np.zeros(len(legs), _LEG)
        for slot, leg in enumerate(legs):
            twin, config = leg.twin, leg.twin.config
            if len(leg.examples) > MOST_STEPS or len(leg.stops) > self.most_stops:
                raise BadValue(f"a leg may have {MOST_STEPS:,} steps and {self.most_stops:,} stops at most.")
            fields: dict[str, float] = {name: addresses[slot] for name, addresses in self._buffers.items()}
            fields |= {"state": twin.address, "layers": config.n_layers, "heads": config.n_heads or 0}
            fields |= {"tests": self._tests_address, "test_count": len(self._tests), "cursor": len(twin.half_scored)}
            fields |= {"step": twin.step, "until": twin.step + len(leg.examples), "budget": int(seconds * 1e9)}
            fields |= {"rate": config.lr, "decay": config.coupled_decay, "shrink": config.shrink}
            fields |= {"beta2": config.beta2, "eps": config.eps}
            alphabet = config.task.alphabet
            fields["trained_rows"] = len(alphabet.tokens) + (alphabet.context if is_trained(POSITIONS, config) else 0)
            for name, value in fields.items():
                table[name][slot] = value
            self.gpu.upload(self._buffers["examples"][slot], leg.examples)
            self.gpu.upload(self._buffers["stops"][slot], np.array([*leg.stops, -1], np.int64))
        self.gpu.upload(self._table, table)
        self.gpu.launch(self._function, len(legs), self.target.threads, self.target.stage_bytes, self._table)
        self._running = legs

    def finish(self) -> list[Outcome]:
        """Wait for the launch, and move each twin's `step` on."""
        self.gpu.wait()
        table = self.gpu.download(self._table, (len(self._running),), _LEG)
        self.ticks += table["ticks"].sum(axis=0)
        outcomes, size = [], len(self._tests)
        for slot, leg in enumerate(self._running):
            steps, strings = int(table["steps_taken"][slot]), int(table["strings_scored"][slot])
            margins = self.gpu.download(self._buffers["margins"][slot], (steps, self.batch))
            scored = np.vstack([leg.twin.half_scored, self.gpu.download(self._buffers["logits"][slot], (strings, 2))])
            whole = len(scored) // size
            logits = {leg.stops[index]: scored[index * size :][self._unsort] for index in range(whole)}
            leg.twin.step += steps
            leg.twin.half_scored = scored[whole * size :]
            outcomes.append(Outcome(margins, logits))
        return outcomes


def named(config: TwinConfig, state: Float[np.ndarray, "3 parameter"]) -> tuple[Weights, Weights, Weights]:
    """The weights and Adam's two moments in what `fetch` returned."""
    weights, first, second = (unpack(Shape.of(config), flat, pad_heads=False) for flat in state)
    return weights, first, second
