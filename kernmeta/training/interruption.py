"""Turns Ctrl-C and SIGTERM into a request to stop at the next safe point."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

from kernmeta.training import devices


@contextlib.contextmanager
def deferred_signals(enabled: bool) -> Iterator[Callable[[], int]]:
    """Yields a function that gives the signal that any process has received, or 0."""
    received = [0]

    def note(number: int, frame: object) -> None:
        if received[0] == number == signal.SIGINT:
            raise KeyboardInterrupt  # A second Ctrl-C does not wait.
        received[0] = number

    with contextlib.ExitStack() as stack:
        if enabled and threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, note) or signal.SIG_DFL)
        yield lambda: devices.highest(received[0])
