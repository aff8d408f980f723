"""Calls a function in a process of its own, under a time limit.

A sweep asks all its questions of a GPU this way. It then holds no CUDA context, which would keep its worker off a GPU
in exclusive mode, and it survives a driver that hangs or crashes.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

Result = TypeVar("Result")


def python_running(module: str) -> list[str]:
    """The command that calls `main` in one of our modules, even from beside a user's own train.py."""
    boot = f"import sys; sys.path.insert(0, sys.argv.pop(1)); from {module} import main; sys.exit(main())"
    return [sys.executable, "-P", "-c", boot, str(Path(__file__).parents[2])]


def call(function: Callable[..., Result], *arguments: Any, seconds: int) -> Result:
    """Returns or raises what the function does. A process that hangs or dies is a ChildProcessError."""
    # In a session of its own it misses Ctrl-C, and so prints no traceback.
    process = subprocess.Popen(
        python_running(__name__), stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
    )
    try:
        answer, _ = process.communicate(pickle.dumps((function, arguments, seconds)), timeout=seconds)
    except subprocess.TimeoutExpired:
        raise ChildProcessError(f"it did not answer within {seconds} s") from None
    finally:
        process.kill()  # and no waiting for it, since one that is stuck in a driver may be slow to die
    if process.returncode:
        raise ChildProcessError(f"its process died with status {process.returncode}")
    result, error = pickle.loads(answer)
    if error is not None:
        raise error
    return result


def main() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not get into the answer
    function, arguments, seconds = pickle.load(sys.stdin.buffer)
    signal.alarm(seconds + 1)  # in case the parent is killed first
    answer: tuple[Any, Exception | None]
    try:
        answer = function(*arguments), None
    except (ValueError, OSError) as error:
        answer = None, error
    with answers:
        pickle.dump(answer, answers)
