"""Defers the signals that end a run until the step has ended and its work is saved."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NoReturn, Self

# A closed terminal, and what batch schedulers send before they kill.
_OTHERS = ("SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU")


def stopping_signals() -> list[int]:
    """Returns SIGINT, SIGTERM and the other signals that would currently kill the process.

    A signal that is ignored, as under `nohup`, or that has a handler already, is left out.
    """
    others = [getattr(signal, name) for name in _OTHERS if hasattr(signal, name)]
    fatal = [number for number in others if signal.getsignal(number) == signal.SIG_DFL]
    return [signal.SIGINT, signal.SIGTERM, *fatal]


class Interrupts:
    """Within the block, records a signal in `received` and defers it, except a second Ctrl-C."""

    def __init__(self) -> None:
        self.received = 0
        self._previous: dict[int, Any] = {}
        self._waiting: list[threading.Thread] = []

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in stopping_signals():
                self._previous[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    @contextlib.contextmanager
    def answered_by(self, function: Callable[[], None]) -> Iterator[None]:
        """Calls `function` once, on another thread, as soon as a signal has come."""
        thread = threading.Thread(target=function)
        self._waiting.append(thread)
        try:
            if self.received:
                self._answer()
            yield
        finally:
            self._waiting.clear()
            if thread.ident:
                thread.join()

    def _note(self, number: int, frame: FrameType | None) -> None:
        if number == self.received == signal.SIGINT:
            raise KeyboardInterrupt
        self.received = number
        self._answer()

    def _answer(self) -> None:
        # A handler can run between any two lines, and `pop` is one step.
        with contextlib.suppress(IndexError):
            self._waiting.pop().start()


def leave(number: int) -> NoReturn:
    """Exits as the deferred signal would have: by `KeyboardInterrupt`, or with its status."""
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
