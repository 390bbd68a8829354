"""Which checkpoints an evaluation takes: one, or those that a running job writes."""

import contextlib
import itertools
import time
from collections.abc import Iterator

import tensorflow as tf

from slimtrain import checkpoints
from slimtrain.checkpoints import Checkpoint
from slimtrain.checkpoints.path_kinds import open_any
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.flags.evaluate import Following
from slimtrain.learning.recalibration import PENDING
from slimtrain.model_deploy.cluster import is_evaluator
from slimtrain.storage import files, locks
from slimtrain.tasks import run_file

_POLL_SECONDS = 1.0
# A trainer that was started at the same time needs a moment to claim its folder.
_GRACE_SECONDS = 10.0


def arrivals(options: Following, path: str) -> Iterator[Checkpoint]:
    """Yields at least one checkpoint, or raises.

    With `--follow`, that is every checkpoint of the folder, until its run is complete. With
    `--eval_interval_secs`, it is the newest, again and again while a job writes to the folder.
    """
    path, timeout = files.normalize(path), options.follow_timeout_secs
    if is_evaluator() if options.follow is None else options.follow:
        found = _follow(path, _Every(path), timeout)
    elif options.follow is None and options.eval_interval_secs is not None:
        found = _follow(path, _Newest(path, options.eval_interval_secs), timeout)
    else:
        found = iter([open_any(path)])
    return itertools.islice(found, max(options.max_number_of_evaluations, 0) or None)


@contextlib.contextmanager
def unless_pruned(path: str) -> Iterator[None]:
    """Passes over the failure to read a checkpoint that its run has deleted meanwhile."""
    try:
        yield
    except UserError:
        is_there = tf.io.gfile.exists(f"{path}.index") or tf.io.gfile.exists(path)
        if is_there or checkpoints.step_in_name(path) is None:
            raise
        log.warning("%s was deleted before it could be scored. Raise --max_to_keep.", path)


class _Every:
    """Takes each checkpoint in turn, and waits for a job that has not begun."""

    def __init__(self, directory: str) -> None:
        if tf.io.gfile.exists(f"{directory}.index"):
            raise UserError(f"{directory} is one checkpoint. To follow its run, name its folder.")
        log.info("Following %s.", directory)
        self._directory = directory

    def due(self, last: str | None, waited: float, is_running: bool) -> list[str]:
        found = checkpoints.checkpoints_in(self._directory)
        return [path for path in found if _step(path) > _step(last)]

    def has_ended(self, last: str | None, waited: float, is_running: bool) -> bool:
        run = run_file.read(self._directory)
        if not run or not last:
            return False
        if (limit := run.flags.get("max_number_of_steps")) is not None and _step(last) >= limit:
            log.info("The run is complete.")
            return True
        if has_stopped := run.flags.get("early_stopping_patience") and not is_running:
            log.info("The run has stopped.")
        return bool(has_stopped)


class _Newest:
    """Takes the newest checkpoint at intervals, and the one with which the job ends."""

    def __init__(self, path: str, interval: float) -> None:
        self._path, self._interval = path, interval

    def due(self, last: str | None, waited: float, is_running: bool) -> list[str]:
        is_folder = tf.io.gfile.isdir(self._path)
        latest = checkpoints.latest_checkpoint(self._path, resumable=True) if is_folder else None
        if last:
            is_time = waited >= self._interval or not is_running
            return [latest] if latest and latest != last and is_time else []
        is_no_run = not is_folder and tf.io.gfile.glob(f"{self._path}*")
        # Opening the path itself finds other kinds of checkpoint, or says what is wrong with it.
        if latest or is_no_run or (waited >= _GRACE_SECONDS and not is_running):
            return [self._path]
        return []

    def has_ended(self, last: str | None, waited: float, is_running: bool) -> bool:
        return bool(last) and not is_running


def _follow(path: str, policy: _Every | _Newest, timeout: float) -> Iterator[Checkpoint]:
    last, since = None, time.monotonic()
    for turn in itertools.count():
        # Asked first, so that the checkpoint with which a job ends is seen.
        is_running = locks.is_locked(path)
        due = policy.due(last, time.monotonic() - since, is_running)
        was_last = last
        for found in due:
            with unless_pruned(found) if found != path else contextlib.nullcontext():
                checkpoint = checkpoints.open_checkpoint(found)
                # A job that runs is about to replace such a one, or has gone on from it.
                if PENDING in checkpoint and (is_running or found != due[-1]):
                    continue
                yield checkpoint
                last, since = checkpoint.path, time.monotonic()
        waited = time.monotonic() - since
        if policy.has_ended(last, waited, is_running):
            return
        if waited > timeout and not (last and policy.due(last, waited, is_running=False)):
            break
        if not turn:
            log.info("Waiting for a job to write %s checkpoint.", "its next" if last else "a")
        time.sleep(0 if last != was_last else _POLL_SECONDS)
    if not last:
        raise UserError(
            f"no checkpoint came to {path} within {timeout:g} s. Check the path, or raise "
            "--follow_timeout_secs."
        )
    log.info("Stopping: no new checkpoint has come for %g s.", timeout)


def _step(path: str | None) -> int:
    return checkpoints.step_in_name(path) or 0 if path else -1
