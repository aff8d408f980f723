"""A worker process: it gets one order at a time over a connection, and reports on that how each twin fares.

When the connection closes, because the sweep said so or because it died, the worker saves and exits.
"""

import gc
import signal
import sys
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection

from dyckinterp.errors import NO_BUG
from dyckinterp.training import gpu_loop, loop
from dyckinterp.training.ledger import Ledger
from dyckinterp.twins.config import TwinConfig


def _set_up_torch() -> None:
    import torch

    torch.set_num_threads(1)  # on such small tensors, threads that wait for a busy core cost many times their gain
    torch.set_flush_denormal(True)  # weight decay breeds denormals, which are very slow


def main() -> None:
    connection, terminated, data = Connection(int(sys.argv[1])), threading.Event(), None
    signal.signal(signal.SIGTERM, lambda *_: terminated.set())
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])

    def tell(name: str, event: str, value: object) -> None:
        with suppress(ConnectionError):
            connection.send((name, event, value))

    def stopping() -> bool:
        return terminated.is_set() or connection.poll()  # a busy worker gets no order, so that can only be the end

    while not terminated.is_set():
        if not connection.poll(0.05):
            continue
        try:
            folder, recipe, schedule, choice, names = connection.recv()
        except (EOFError, OSError):
            break
        try:
            data = data or folder.data(recipe)
            if choice.uses_torch:
                _set_up_torch()
            ledger = Ledger(folder, recipe, data, schedule, tell, stopping)
            train = gpu_loop.train if choice.is_cuda_kernel else loop.train
            train(ledger, [TwinConfig.from_name(name, data.task) for name in names], choice)
        except Exception as error:  # such as a device out of memory: it fails these twins, not the sweep
            reason = str(error)
            if not isinstance(error, NO_BUG):
                traceback.print_exc()
                reason = f"{type(error).__name__}: {error}"
            for name in names:
                tell(name, "failed", reason[:300])
        if not stopping():
            tell("", "idle", None)
    gc.freeze()  # the sweep waits for this process, whose exit would otherwise search all of torch for garbage
