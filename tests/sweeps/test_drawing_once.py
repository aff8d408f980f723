"""A command draws a task's data once, however many rounds, forks or jobs it has."""

from pathlib import Path

import pytest
from cases import skip_without_kernel

import dyckinterp as di

skip_without_kernel()
pytestmark = [pytest.mark.usefixtures("without_workers"), pytest.mark.filterwarnings("ignore:drawing the task")]
TINY = {"task": "mine.py", "d_model": 16, "examples": 160, "eval_every": 40, "out": "run", "quiet": True}
TWO_TWINS = TINY | {"layers": 1, "weight_decay": 0, "report": False}
KINDS = {"double": lambda s: "aa" in s, "triple": lambda s: "bbb" in s}
# Each drawing has a generator of its own. The log is a file, so that it hears of other processes too.
TASK = """
import dyckinterp as di

generators = []

def draw(random):
    if not generators or generators[-1] is not random:
        generators.append(random)
        with open({log!r}, "a") as log:
            log.write("x")
    return f"{{random.randint(256):08b}}".replace("0", "a").replace("1", "b")

task = di.Task("ends", "ab", 8, {{"FIRST": lambda s: s[0] == "a", "LAST": lambda s: s[-1] == "a"}}, draw)
"""


@pytest.fixture
def drawings():
    """A function that says how often the task in mine.py has been drawn."""
    log = Path("drawings").absolute()
    Path("mine.py").write_text(TASK.format(log=str(log)))
    return lambda: len(log.read_text())


def test_steer_and_data_effects_draw_once_each(drawings):
    di.steer("FIRST", KINDS, budget=3, fresh=1, **TINY)
    assert drawings() == 1
    di.data_effects(KINDS, init_seeds=0, **TINY)
    assert drawings() == 2


def test_forks_read_their_parents_data(drawings):
    parent = di.run_sweep(**TWO_TWINS)[0]
    di.fork(parent, at=[40, 80], shuffle_seeds=[1, 2], quiet=True)
    di.fork(parent.name, at=80, nudges=[0, 1], task="mine.py", out="run", quiet=True)
    assert drawings() == 1


@pytest.mark.slow
def test_slurm_jobs_and_their_workers_read_the_folders_data(drawings):
    assert len(di.run_sweep(**TWO_TWINS, slurm="cluster=local wait=true shards=2 cpus=1")) == 2
    assert drawings() == 1
