"""Lets a process clean up when it is told to stop, as by a time-out of Airflow or systemd or by a closed terminal."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from shutil import rmtree
from time import monotonic
from types import FrameType

_STOP_SIGNALS = [stop_signal for stop_signal in signal.Signals if stop_signal.name in ("SIGTERM", "SIGHUP")]
_CLEAN_UP_SECONDS = 5
"""A second signal within this time is ignored, since supervisors often signal both a process and its group."""

_folders_to_remove: list[list[Path]] = []
"""One list for each `stopping_cleanly` block that has installed a handler."""


@contextmanager
def stopping_cleanly() -> Iterator[None]:
    """Treats SIGTERM and SIGHUP as Ctrl-C inside the block, and then lets the signal end the process.

    So statements are cancelled and temporary files deleted. A signal that the program already handles or ignores,
    as under `nohup`, is left alone. Outside the main thread this does nothing.
    """
    unhandled = [stop_signal for stop_signal in _STOP_SIGNALS if signal.getsignal(stop_signal) == signal.SIG_DFL]
    if not unhandled or threading.current_thread() is not threading.main_thread():
        yield
        return
    received_signal, ignore_until = None, 0.0

    def interrupt(number: int, frame: FrameType | None) -> None:
        nonlocal received_signal, ignore_until
        if monotonic() >= ignore_until:
            received_signal, ignore_until = number, monotonic() + _CLEAN_UP_SECONDS
            raise KeyboardInterrupt

    _folders_to_remove.append([])
    try:
        for stop_signal in unhandled:
            signal.signal(stop_signal, interrupt)
        yield
    finally:
        folders = _folders_to_remove.pop()
        if received_signal:
            for folder in folders:
                rmtree(folder, ignore_errors=True)
        for stop_signal in unhandled:
            signal.signal(stop_signal, signal.SIG_DFL)
        if received_signal:
            signal.raise_signal(received_signal)


def remove_if_stopped(folder: Path) -> None:
    """Has a folder deleted just before a signal ends the process. It is for one that no `with` block can delete."""
    if _folders_to_remove:
        _folders_to_remove[-1].append(folder)
