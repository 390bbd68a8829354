"""A run's two records: `metrics.jsonl`, and the events for TensorBoard."""

import contextlib
import json
import os
import tempfile
import time
from collections.abc import Iterator, Mapping

import tensorflow as tf

from slimtrain.storage import files, locks

METRICS_FILE = "metrics.jsonl"
BATCH_SECONDS = 60
# The events go on in a new file once one has this size, so that it is not sent over and over.
_EVENTS_BYTES = 1 << 20


class LogFiles:
    """Writes to a local folder at once. With no folder it writes nothing."""

    def __init__(self, logdir: str | None, first_step: int) -> None:
        self._logdir = logdir or ""
        self._metrics = os.path.join(self._logdir, METRICS_FILE)
        self._events = tf.summary.create_noop_writer()
        if logdir:
            _forget_after(self._metrics, first_step)
            self._open_events()

    def add_line(self, values: Mapping[str, float]) -> None:
        if self._logdir:
            self._append(json.dumps(values) + "\n")

    @contextlib.contextmanager
    def summaries(self, step: int) -> Iterator[None]:
        """While open, `tf.summary` calls go to the run's events, at this step."""
        if self._logdir:
            self._check_held()
        with self._events.as_default(step):
            try:
                yield
                self._events.flush()
            except tf.errors.OpError as error:
                if not self._logdir or "tfevents" not in error.message:
                    raise
                # A writer that fails to flush as its block ends would stay the default one.
                with contextlib.suppress(tf.errors.OpError):
                    self._events.close()
                with files.writing(self._logdir):
                    raise

    def send(self) -> None:
        """Returns once all that was recorded is in the folder."""

    def close(self) -> None:
        with files.writing(self._logdir):
            self._events.close()

    def _open_events(self) -> None:
        with files.writing(self._logdir):
            self._events = tf.summary.create_file_writer(self._logdir)

    def _append(self, line: str) -> None:
        files.append(self._metrics, line)

    def _check_held(self) -> None:
        locks.check_held(self._logdir)


class RemoteLogFiles(LogFiles):
    """Writes in batches, since adding to an object of a store sends the whole of it again."""

    def __init__(self, logdir: str, first_step: int) -> None:
        self._stage = tempfile.TemporaryDirectory(prefix="slimtrain-events-")
        self._lines: list[str] = []
        self._sent_at = time.monotonic()
        self._blocks_open = 0
        super().__init__(logdir, first_step)

    @contextlib.contextmanager
    def summaries(self, step: int) -> Iterator[None]:
        self._blocks_open += 1
        try:
            with super().summaries(step):
                yield
        finally:
            self._blocks_open -= 1
        if not self._blocks_open and time.monotonic() - self._sent_at >= BATCH_SECONDS:
            self.send()

    def send(self) -> None:
        locks.check_held(self._logdir)
        if self._lines:
            files.append(self._metrics, "".join(self._lines))
        self._lines, self._sent_at = [], time.monotonic()
        for staged in list(os.scandir(self._stage.name)):
            with files.writing(target := os.path.join(self._logdir, staged.name)):
                tf.io.gfile.copy(staged.path, target, overwrite=True)
            if staged.stat().st_size >= _EVENTS_BYTES:
                self._events.close()
                os.remove(staged.path)
                self._open_events()

    def close(self) -> None:
        with self._stage, contextlib.suppress(locks.LostLockError):
            self.send()
            super().close()

    def _open_events(self) -> None:
        with files.writing(self._stage.name):
            self._events = tf.summary.create_file_writer(self._stage.name)

    def _append(self, line: str) -> None:
        self._lines.append(line)

    def _check_held(self) -> None:
        """Skips the check of the lock, which costs requests for each line. `send` checks it."""


def open_logs(logdir: str | None, first_step: int) -> LogFiles:
    """Returns the records of a run that goes on from a step."""
    if logdir and not files.is_local(logdir):
        return RemoteLogFiles(logdir, first_step)
    return LogFiles(logdir, first_step)


def _forget_after(path: str, step: int) -> None:
    """Drops the lines of steps that a killed run logged and did not save: they will come again."""
    if not tf.io.gfile.exists(path):
        return
    logged, kept = files.read_bytes(path), b""
    for line in logged.splitlines():
        # A kill can cut the last line short.
        with contextlib.suppress(ValueError, KeyError, TypeError):
            kept += line + b"\n" if json.loads(line)["step"] <= step else b""
    if kept != logged:
        files.write(path, kept)
