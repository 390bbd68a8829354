"""Times two processes against each other, on a machine whose speed drifts. Linux only.

A contender works for ever, and prints a line that starts with "step" after each piece of work. The
two take short turns while the other is suspended, and each pair of turns gives one ratio.
"""

import collections
import contextlib
import dataclasses
import os
import re
import signal
import statistics
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

_STEP = re.compile(r"step\b")
_FLOPS = re.compile(r"flops (\d+)")


class FailedError(Exception):
    """A contender ended, which it never does by itself."""


class Runner:
    """A contender that has taken its first step, and is suspended between its turns.

    Attributes:
        start_secs: From the command to the end of the first step.
        flops: The floating-point operations of a step, if the contender told them.
    """

    def __init__(self, command: Sequence[str], env: Mapping[str, str] | None = None) -> None:
        began = time.perf_counter()
        self.flops = 0
        self._log: collections.deque[str] = collections.deque(maxlen=10)
        self._process = subprocess.Popen(
            command,
            env={**os.environ, **(env or {})},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            process_group=0,
        )
        try:
            self._await_step()
        except BaseException:
            self.close()
            raise
        self.start_secs = time.perf_counter() - began
        self._signal(signal.SIGSTOP)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            self._signal(signal.SIGKILL)
        self._process.communicate()

    def skip(self, steps: int) -> None:
        """Lets it take so many steps."""
        self._signal(signal.SIGCONT)
        for _ in range(steps):
            self._await_step()
        self._signal(signal.SIGSTOP)

    def turn(self, shortest_secs: float = 1) -> float:
        """Lets it take a few steps, and returns the seconds of one."""
        began, steps = time.perf_counter(), 0
        self._signal(signal.SIGCONT)
        while (elapsed := time.perf_counter() - began) < shortest_secs:
            self._await_step()
            steps += 1
        self._signal(signal.SIGSTOP)
        return elapsed / steps

    @property
    def peak_bytes(self) -> int:
        """The most memory that it has had resident."""
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024

    def _signal(self, number: int) -> None:
        """It reaches the processes that the contender has started too, such as a loader's."""
        os.killpg(self._process.pid, number)

    def _await_step(self) -> None:
        for line in self._process.stdout or ():
            if _STEP.match(line):
                return
            if flops := _FLOPS.match(line):
                self.flops = int(flops[1])
            self._log.append(line)
        raise FailedError(f"It ended with status {self._process.wait()}:\n{''.join(self._log)}")


@dataclasses.dataclass(frozen=True)
class Race:
    """The seconds of a step in each round."""

    ours: Sequence[float]
    theirs: Sequence[float]

    @property
    def ratios(self) -> list[float]:
        """How many times as fast ours was."""
        return [theirs / ours for ours, theirs in zip(self.ours, self.theirs, strict=True)]


def race(ours: Runner, theirs: Runner, rounds: int, turn_secs: float = 1) -> Race:
    times: dict[Runner, list[float]] = {ours: [], theirs: []}
    for number in range(rounds):
        # Taking the lead in turn cancels a steady drift.
        for runner in (ours, theirs)[:: -1 if number % 2 else 1]:
            times[runner].append(runner.turn(turn_secs))
    return Race(times[ours], times[theirs])


def spread(values: Sequence[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"
