"""Replays a twin to find its sudden changes in OOD accuracy, and tests each by training on without one example."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from dyckinterp.language.answers import answers_from, predictions_from
from dyckinterp.language.datasets import Dataset
from dyckinterp.language.labels import CONVERGED_ACCURACY
from dyckinterp.language.splits import Splits
from dyckinterp.training.choice import Choice
from dyckinterp.training.engines import State
from dyckinterp.training.examples import Examples
from dyckinterp.training.past import CannotReplay
from dyckinterp.training.steps import InStep
from dyckinterp.twins.config import NEXT_TOKEN, TwinConfig
from dyckinterp.twins.twin_file import Record
from dyckinterp.twins.weights import checksum

LOOK_EVERY = 512  # examples between looks at OOD accuracy. A flip spans two such stretches
SUSPECTS = 3  # examples that are skipped in turn, the earliest first, until a flip fails to happen
CALM_STEPS = 64  # before a step, against whose largest loss its own is measured
UNDONE_BELOW = 0.5  # the share of a flip that may be left
ONE_EXAMPLE, NO_SINGLE_EXAMPLE, ANY_EXAMPLE, UNCONVERGED, UNTESTED = VERDICTS = (
    "one example",
    "no single example",
    "an ordinary example too",
    "not tested: unconverged",
    "not tested: too many",
)
TESTED = (ONE_EXAMPLE, NO_SINGLE_EXAMPLE, ANY_EXAMPLE)


class Look(NamedTuple):
    step: int
    state: State
    ood_acc: float
    losses: Float[np.ndarray, " step"]  # on the answers, since the look before


class FlipSearch:
    """From the state in `record` on, through which the twin's conditions must stay as they are."""

    def __init__(self, record: Record, data: Splits, examples: Examples, threshold: float, most_tested: int) -> None:
        self.record, self.config, self.data, self.examples = record, record.config, data, examples
        self.threshold, self.tests_left = threshold, most_tested

    def flips(self, last_step: int, sha256: str, tell: Callable[[int], object]) -> list[dict[str, Any]]:
        """A row a flip. The replay must end with these weights. `tell` hears the examples of each stretch."""
        # A flip runs from the second of these looks to the fourth. At either end of training, a look is repeated.
        recent, rows = deque[Look](maxlen=5), []
        for look in self._looks(last_step, tell):
            recent.extend([look] * (1 if recent else 3))
            if len(recent) == recent.maxlen and self._is_flip(list(recent)):
                rows.append(self._explain(list(recent)[:4]))
        if checksum(recent[-1].state[0]) != sha256:
            raise CannotReplay(
                f"a replay of {self.config.name} ends with other weights, so its flips would be another twin's. "
                "Its file was changed, or it was not trained as its name says."
            )
        return rows

    def _looks(self, last_step: int, tell: Callable[[int], object]) -> Iterator[Look]:
        size, first = self.config.batch_size, self.record.step
        twin = InStep([replace(self.record)], Choice("native"), self.data, self.examples)

        def look(losses: Float[np.ndarray, " step"]) -> Look:
            return Look(twin.step, twin.engine.states()[0], _accuracy(twin, self.data.ood_test), losses)

        yield (latest := look(np.empty(0)))
        for start, stop in pairwise([*range(first, last_step, max(1, LOOK_EVERY // size)), last_step]):
            yield (latest := look(self._advance(twin, stop)))
            tell((stop - start) * size)
        yield from [latest._replace(losses=np.empty(0))] * 2

    def _advance(self, twin: InStep, until: int) -> Float[np.ndarray, " step"]:
        """Returns each step's loss on the answers. In a loss on every token, a wrong answer would not stand out."""
        if self.config.objective != NEXT_TOKEN:
            return twin.advance(until)[0]
        size, losses = self.config.batch_size, []
        coming = self.examples.seen(self.config, twin.step * size, until * size)
        for first in range(0, len(coming), size):
            losses.append(_answer_losses(twin, coming[first : first + size]).mean())
            twin.advance(twin.step + 1)
        return np.array(losses)

    def _is_flip(self, looks: list[Look]) -> bool:
        """Spans overlap, so a change counts in the span where it is greatest."""
        earlier, change, later = (looks[index + 2].ood_acc - looks[index].ood_acc for index in range(3))
        sign, size = np.sign(change), abs(change)
        return bool(round(size, 9) > self.threshold and size > sign * earlier and size >= sign * later)

    def _explain(self, looks: list[Look]) -> dict[str, Any]:
        """The cause may lie a little before the change, since Adam's momentum goes on acting."""
        _, before, _, after = looks
        size, steps = self.config.batch_size, _most_surprising_first(looks)
        row = {"since": before.step * size, "until": after.step * size, "ood_before": before.ood_acc}
        row |= {"ood_after": after.ood_acc, "id_before": _accuracy(self._from(before, self.config), self.data.id_test)}
        if row["id_before"] < CONVERGED_ACCURACY or not self.tests_left:
            verdict = UNCONVERGED if row["id_before"] < CONVERGED_ACCURACY else UNTESTED
            return row | self._hardest_example(looks, steps[0]) | {"verdict": verdict}
        self.tests_left -= 1

        def share_left(ood_acc: float) -> float:
            return (ood_acc - before.ood_acc) / (after.ood_acc - before.ood_acc)

        tried = []
        for step in sorted(steps[:SUSPECTS]):
            suspect = self._hardest_example(looks, step)
            tried.append(suspect | {"ood_without": self._ood_without(looks, suspect["example"])})
            if share_left(tried[-1]["ood_without"]) < UNDONE_BELOW:
                break
        else:
            nearest = min(tried, key=lambda each: share_left(each["ood_without"]))
            return row | nearest | {"verdict": NO_SINGLE_EXAMPLE}
        # The control comes no later than the suspect if it can, so that it has as long to act.
        others = [each for each in steps if each < step] or [each for each in steps if each != step] or steps
        control = self._ood_without(looks, others[len(others) // 2] * size)
        verdict = ANY_EXAMPLE if share_left(control) < UNDONE_BELOW else ONE_EXAMPLE
        return row | tried[-1] | {"ood_control": control, "verdict": verdict}

    def _from(self, look: Look, config: TwinConfig) -> InStep:
        weights, first, second = look.state
        record = replace(self.record, config=config, step=look.step, weights=weights, adam_first=first)
        return InStep([replace(record, adam_second=second)], Choice("native"), self.data, self.examples)

    def _hardest_example(self, looks: list[Look], step: int) -> dict[str, Any]:
        """That of this step's batch with the largest loss on its answer, as the twin stood when it met it."""
        size, twin = self.config.batch_size, self._from(_last_by(looks, step), self.config)
        if step > twin.step:
            twin.advance(step)
        batch = self.examples.seen(self.config, step * size, (step + 1) * size)
        losses = _answer_losses(twin, batch)
        worst = int(losses.argmax())
        about = {"string": batch.strings[worst], "label": batch.labels.item(worst), "loss": float(losses[worst])}
        return {"example": step * size + worst, **about}

    def _ood_without(self, looks: list[Look], example: int) -> float:
        size = self.config.batch_size
        look = _last_by(looks, example // size)
        twin = self._from(look, self.config.fork(look.step * size, skip=example))
        twin.advance(looks[-1].step)
        return _accuracy(twin, self.data.ood_test)


def _most_surprising_first(looks: list[Look]) -> list[int]:
    """The steps after the first look, by how far their loss stands out from those just before.

    The largest loss would be a poor suspect: one string upsets the twin, which then errs far worse on others.
    """
    losses, earlier = np.concatenate([look.losses for look in looks]).astype(float), len(looks[0].losses)
    calm = [losses[max(0, index - CALM_STEPS) : index].max(initial=1e-30) for index in range(earlier, len(losses))]
    return (looks[0].step + np.argsort(-losses[earlier:] / calm, kind="stable")).tolist()


def _last_by(looks: list[Look], step: int) -> Look:
    return [look for look in looks if look.step <= step][-1]


def _accuracy(twin: InStep, test: Dataset) -> float:
    alphabet, logits = test.task.alphabet, twin.engine.score(test.tokens)[0]
    predictions = predictions_from(alphabet, logits).astype(np.float32)  # as a twin's history has them
    return float(np.mean(answers_from(alphabet, predictions) == test.answers))


def _answer_losses(twin: InStep, strings: Dataset) -> Float[np.ndarray, " string"]:
    """Cross-entropy over the task's answers, from the odds against the right one."""
    logits = twin.engine.score(strings.tokens)[0].astype(np.float64)
    is_right = strings.answers[:, None] == np.arange(logits.shape[1])
    others = np.logaddexp.reduce(np.where(is_right, -np.inf, logits), axis=1)
    return np.logaddexp(0, others - logits[is_right])
