"""A run's checkpoints: what goes into one, where it goes, and when the last was written."""

import os
import threading
import time
import uuid
from typing import Any

import tensorflow as tf

from slimtrain import checkpoints
from slimtrain.checkpoints.path_kinds import open_to_resume
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.learning import pending_hooks
from slimtrain.learning.divergence import DivergedError
from slimtrain.learning.recalibration import PENDING, Recalibration
from slimtrain.storage import files, locks
from slimtrain.variables import Variable, backing

Snapshot = dict[str, Any]


class Saver:
    """Saves a run's state, from any thread. With no `writer`, as on a worker, it saves nothing.

    Attributes:
        awaits_hooks: Whether hooks are still to be called at this step. A save then says so.
        has_marked: Whether the folder says so now.
    """

    def __init__(
        self,
        state: dict[str, Variable],
        recalibration: Recalibration,
        writer: checkpoints.CheckpointWriter | None,
    ) -> None:
        self._state, self._recalibration, self._writer = state, recalibration, writer
        self._lock = threading.RLock()
        self._last_step: int | None = None
        self._last_time = time.monotonic()
        self.awaits_hooks = self.has_marked = False

    def is_older_than(self, seconds: float) -> bool:
        """Whether the last save, or else the start, was so long ago."""
        return bool(self._writer) and time.monotonic() - self._last_time >= seconds

    def save(self, step: int, writer: checkpoints.CheckpointWriter | None = None) -> str | None:
        """Starts writing the state as it is, to another writer or the run's own."""
        if writer:
            return writer.save(step, self._finite(step, self._snapshot()))
        return self._start(step, self._snapshot()) if self._writer else None

    def save_last(self, step: int, snapshot: Snapshot | None = None) -> None:
        """Saves, waits until that is done, and logs the path."""
        with self._lock:
            if not self._writer:
                return
            snapshot = snapshot or self._snapshot()
            try:
                path = self._start(step, snapshot)
                self.check(wait=True)
            except locks.LostLockError:
                self._writer = checkpoints.CheckpointWriter(_beside(self._writer.directory))
                self.save_last(step, snapshot)
                raise
        log.info("Saved %s.", path)

    def clear_mark(self) -> None:
        if self._writer:
            pending_hooks.clear(self._writer.directory)
        self.has_marked = False

    def hasty_snapshot(self, step: int) -> Snapshot:
        """Returns the state for a save that cannot wait for batch norm to be recalibrated."""
        if not self._writer:
            return {}
        return self._snapshot() | ({PENDING: True} if self._recalibration.is_needed(step) else {})

    def holds(self, step: int) -> bool:
        """Whether this step is on disk, once any save under way has ended."""
        with self._lock:
            try:
                self.check(wait=True)
            except UserError:
                return False
            return self._last_step == step

    def check(self, wait: bool = False) -> None:
        """Raises the failure of a save that has ended."""
        with self._lock:
            if self._writer and (wait or not self._writer.is_busy):
                step, self._last_step = self._last_step, None
                self._writer.wait()
                self._last_step = step

    def diverged(self, step: int, what: str) -> DivergedError:
        """Returns an error that names `what` as the cause, and the last good checkpoint."""
        kept = ""
        if self._writer:
            self.check(wait=True)
            last = open_to_resume(self._writer.directory)
            kept = f" The last good checkpoint is {last.path}." if last else " Nothing was saved."
        return DivergedError(
            f"training diverged: {what} at step {step}.{kept} Try a lower --learning_rate or a "
            "larger batch, and check the data."
        )

    def _snapshot(self) -> Snapshot:
        tensors = {name: backing(variable).read_value() for name, variable in self._state.items()}
        return tensors | self._recalibration.raw

    def _start(self, step: int, snapshot: Snapshot) -> str:
        with self._lock:
            assert self._writer
            self.check(wait=True)
            snapshot = self._finite(step, snapshot)
            if self.awaits_hooks:
                locks.check_held(self._writer.directory)
                pending_hooks.mark(self._writer.directory, step)
                self.has_marked = True
            path = self._writer.save(step, snapshot)
            self._last_step, self._last_time = step, time.monotonic()
            return path

    def _finite(self, step: int, snapshot: Snapshot) -> Snapshot:
        for name, tensor in snapshot.items():
            if name != PENDING and tensor.dtype.is_floating and not _is_finite(tensor):
                raise self.diverged(step, f"{name} is not finite")
        return snapshot


def _beside(directory: str) -> str:
    """Returns a new folder's name, for the work of a run that has lost its own."""
    directory = os.path.abspath(directory) if files.is_local(directory) else directory.rstrip("/")
    return f"{directory}-displaced-{uuid.uuid4().hex[:6]}"


def _is_finite(tensor: tf.Tensor) -> bool:
    # The sum is the quick way, but finite values can overflow it.
    return bool(
        tf.math.is_finite(tf.reduce_sum(tensor)) or tf.reduce_all(tf.math.is_finite(tensor))
    )
