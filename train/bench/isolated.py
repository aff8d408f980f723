"""Measures a piece of work in a process of its own, so that its peak memory is its own too."""

import subprocess
import sys
from pathlib import Path

_FRAME = """
import resource, sys, time
sys.path.insert(0, sys.argv[1])
import dyckinterp as di, train
{setup}
began = time.perf_counter()
{work}
seconds = time.perf_counter() - began
if sys.platform == "linux":  # where getrusage would count the peak of the process that started this one
    peak = 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
else:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(seconds, peak / 1e6)
"""


def measure(work: str, setup: str = "", *arguments: object) -> tuple[float, float]:
    """The seconds that `work` takes, and the peak megabytes. `arguments` are `sys.argv[2:]`."""
    program = _FRAME.format(setup=setup, work=work)
    command = [sys.executable, "-P", "-c", program, str(Path(__file__).parents[2]), *map(str, arguments)]
    seconds, megabytes = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.split()[-2:]
    return float(seconds), float(megabytes)
