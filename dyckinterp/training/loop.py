"""The training loop of the engines whose twins move in step. The CUDA kernel has its own, in gpu_loop."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from dyckinterp.files import spare_descriptors
from dyckinterp.training.choice import Choice
from dyckinterp.training.ledger import SAVE_SECONDS, Ledger
from dyckinterp.training.steps import Dropped, InStep, enter_losses
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.twin_file import Record

CALL_SECONDS = 0.25  # an engine call grows to about this, which bounds the delay of a stop
CALL_EXAMPLES = 50_000


def train(ledger: Ledger, configs: Sequence[TwinConfig], choice: Choice) -> None:
    """Bring twins of one shape, batch size and objective to the schedule's length."""
    size = spare_descriptors()  # each twin holds a lock open
    for first in range(0, len(configs), size):
        _train_together(ledger, configs[first : first + size], choice)


def _train_together(ledger: Ledger, configs: Sequence[TwinConfig], choice: Choice) -> None:
    with ledger.claimed(configs) as records:
        last = ledger.schedule.steps(configs[0].batch_size)
        while records and not ledger.stopping():
            # An engine's twins move in step, so those that are behind first catch up.
            behind = min(record.step for record in records)
            ahead = [record for record in records if record.step > behind]
            until = min([last, *(record.step for record in ahead)])
            records = ahead + _run(ledger, [record for record in records if record.step == behind], choice, until)
            for record in filter(ledger.is_finished, records):
                ledger.announce(record)
            records = [record for record in records if not ledger.is_finished(record)]


def _run(ledger: Ledger, records: list[Record], choice: Choice, until: int) -> list[Record]:
    """Train to step `until` or until told to stop. Returns the twins that have not failed."""
    step, size, schedule = records[0].step, records[0].config.batch_size, ledger.schedule
    twins = InStep(records, choice, ledger.data, ledger.examples_of([record.config for record in records]))
    alive = dict(enumerate(records))
    stride, saved_at = 1, time.monotonic()

    def for_each_twin(enter: Callable[..., None], values: Sequence[object] | np.ndarray) -> None:
        for index, record in list(alive.items()):
            try:
                enter(record, values[index])
            except Dropped as dropped:
                del alive[index]
                ledger.tell(record.config.name, *dropped.args)

    while alive and step < until:
        evaluation, snapshot = schedule.next_evaluation(step, size), schedule.next_snapshot(step, size)
        stop = min(step + stride, evaluation, snapshot, until)
        began = time.monotonic()
        losses = twins.advance(stop)
        if time.monotonic() - began < CALL_SECONDS and stop - step == stride and stride * size < CALL_EXAMPLES:
            stride *= 2
        step = stop
        for_each_twin(enter_losses, losses)

        stopping = ledger.stopping()
        # A save needs scores, so it comes early where an evaluation provides them anyway.
        due = time.monotonic() - saved_at > (SAVE_SECONDS / 2 if step == evaluation else SAVE_SECONDS)
        saving = stopping or step in (until, snapshot) or due
        if saving or step == evaluation:
            for_each_twin(ledger.add_scores, twins.scores())
        if saving:
            for_each_twin(ledger.save, twins.engine.states())
            saved_at = time.monotonic()
        for record in alive.values():
            ledger.tell(record.config.name, "at", record.examples)
        if stopping:
            break
    return list(alive.values())
