"""When a twin is evaluated, when a snapshot is kept, and when its training ends."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Schedule:
    """Counted in examples. Each event falls on the first step that reaches it."""

    examples: int
    eval_every: int
    snapshot_every: int | None = None

    def steps(self, batch_size: int) -> int:
        return -(-self.examples // batch_size)

    def next_evaluation(self, step: int, batch_size: int) -> int:
        """The first step after `step` that has an evaluation. The last step always has one."""
        return min(_next_multiple(self.eval_every, step, batch_size), self.steps(batch_size))

    def evaluations(self, batch_size: int) -> list[int]:
        """The examples after which a twin is evaluated."""
        steps = [self.next_evaluation(0, batch_size)]
        while steps[-1] < self.steps(batch_size):
            steps.append(self.next_evaluation(steps[-1], batch_size))
        return [step * batch_size for step in steps]

    def next_snapshot(self, step: int, batch_size: int) -> int:
        """The first step after `step` that has a snapshot. It lies past the end if there is none."""
        if self.snapshot_every is None:
            return self.steps(batch_size) + 1
        return _next_multiple(self.snapshot_every, step, batch_size)

    def has_evaluation(self, step: int, batch_size: int) -> bool:
        return self.next_evaluation(step - 1, batch_size) == step

    def has_snapshot(self, step: int, batch_size: int) -> bool:
        return self.next_snapshot(step - 1, batch_size) == step


def _next_multiple(every: int, step: int, batch_size: int) -> int:
    """The first step after `step` that reaches a new multiple of `every` examples."""
    return -(-(step * batch_size // every + 1) * every // batch_size)
