"""A worker process: reads tasks from standard input and reports on standard output, a JSON line each.

When standard input closes, because the sweep said so or because it died, the worker saves and exits.
"""

import json
import os
import queue
import signal
import threading
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

from dyckinterp import checks
from dyckinterp.training import gpu_loop, loop
from dyckinterp.training.choice import Choice
from dyckinterp.training.ledger import Ledger
from dyckinterp.training.schedule import Schedule
from dyckinterp.twins.config import TwinConfig
from dyckinterp.twins.run_folder import RunFolder
from dyckinterp.twins.twin_file import Recipe


def _set_up_torch() -> None:
    import torch

    torch.set_num_threads(1)  # on such small tensors, threads that wait for a busy core cost many times their gain
    torch.set_flush_denormal(True)  # weight decay breeds denormals, which are very slow


def main() -> None:
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    reports = os.dup(1)
    os.dup2(2, 1)  # whatever a library prints must not get among the reports
    inbox: queue.Queue[Any] = queue.Queue()

    def listen() -> None:
        with open(0, "rb", buffering=0, closefd=False) as orders:
            for line in orders:
                inbox.put(json.loads(line))
        stop.set()

    def tell(name: str, event: str, value: object) -> None:
        with suppress(BrokenPipeError):
            os.write(reports, json.dumps([name, event, value]).encode() + b"\n")

    threading.Thread(target=listen, daemon=True).start()
    data = None
    while not stop.is_set():
        try:
            task = inbox.get(timeout=0.05)
        except queue.Empty:
            continue
        folder, recipe, choice = RunFolder(Path(task["folder"])), Recipe(**task["recipe"]), Choice(**task["choice"])
        try:
            data = data or folder.data(recipe)
            if choice.kind.uses_torch:
                _set_up_torch()
            ledger = Ledger(folder, recipe, data, Schedule(**task["schedule"]), tell, stop.is_set)
            train = gpu_loop.train if choice.is_cuda_kernel else loop.train
            train(ledger, [TwinConfig.from_name(name) for name in task["names"]], choice)
        except Exception as error:  # such as a device out of memory: it fails these twins, not the sweep
            if not checks.is_meant(error):
                traceback.print_exc()
            reason = str(error) if checks.is_meant(error) else f"{type(error).__name__}: {error}"
            for name in task["names"]:
                tell(name, "failed", reason[:300])
        if not stop.is_set():
            tell("", "idle", None)
