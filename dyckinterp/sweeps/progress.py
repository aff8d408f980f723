"""A sweep's progress: a bar on a terminal or in a notebook, and plain lines in a log."""

import sys
import time
from contextlib import suppress
from typing import Any

from tqdm import tqdm

from dyckinterp.sweeps import grid
from dyckinterp.sweeps.placement import Placement

LINE_SECONDS = 30


class Progress:
    """Counts work, not twins, so that the time left holds when deep twins go first."""

    def __init__(self, placement: Placement) -> None:
        self.quiet, self.examples = placement.sweep.options.quiet, placement.sweep.options.examples
        self.seen = {config.name: examples for config, examples in placement.backlog.seen.items()}
        self.costs = {config.name: grid.cost(config) for config in placement.choices}
        self.total = placement.backlog.work(placement.choices)
        self.done = self.ended = 0
        self.waiting_for: set[str] = set()
        self.began = self.last_line = time.monotonic()
        self.first_heard: tuple[float, int] | None = None  # when a worker first reported, and the work done by then
        in_notebook = type(sys.stdout).__module__.startswith("ipykernel")  # a script may import ipykernel too
        live = not self.quiet and bool(self.total) and (sys.stdout.isatty() or in_notebook)
        self.bar = tqdm(total=1, file=sys.stdout, bar_format="{bar:30} {desc}") if live else None

    def say(self, line: str) -> None:
        if not self.quiet:
            with suppress(OSError):  # a closed terminal must not stop the training
                tqdm.write(line, sys.stdout)
                sys.stdout.flush()
        self.last_line = time.monotonic()

    def tell(self, name: str, event: str, value: Any) -> None:
        if event == "busy":
            if name not in self.waiting_for:
                self.waiting_for.add(name)
                self.say(f"{name} is being trained by another sweep; coming back to it later.")
            return
        reached = min(value, self.examples) if event == "at" else self.examples
        work = (reached - self.seen[name]) * self.costs[name]
        self.seen[name] = reached
        if event == "at":
            self.done += work
            self.first_heard = self.first_heard or (time.monotonic(), self.done)
        else:
            self.total -= work  # not done by us, so it says nothing of our speed
            self.ended += 1

        if event == "failed":
            self.say(f"{name} failed: {value}")
        elif self.bar is None and event == "done":
            self.say(f"{name:<26} {value:<34} {self._status()}")
        elif self.bar is None and time.monotonic() - self.last_line > LINE_SECONDS:
            self.say(self._status())
        if self.bar is not None:
            self.bar.set_description_str(self._status(), refresh=False)
            self.bar.update(self._share() - self.bar.n)

    def _share(self) -> float:
        return self.done / self.total if self.total else 1.0

    def _status(self) -> str:
        now = time.monotonic()
        status = (
            f"{self._share():.0%}, {self.ended}/{len(self.costs)} twins in {tqdm.format_interval(now - self.began)}"
        )
        since, done = self.first_heard or (now, self.done)  # starting the workers says nothing of their speed
        if now - since < 2 or self.done == done:
            return status
        seconds_left = (now - since) * (self.total - self.done) / (self.done - done)
        return f"{status}, {tqdm.format_interval(seconds_left)} left"

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
