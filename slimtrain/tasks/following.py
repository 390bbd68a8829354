"""Which checkpoints an evaluation scores: one, or each that a running job writes."""

import contextlib
import itertools
import time
from collections.abc import Iterator

import tensorflow as tf

from slimtrain import checkpoints, files
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.flags.following import Following
from slimtrain.model_deploy import is_evaluator
from slimtrain.tasks import run_file

_POLL_SECONDS = 1.0
# A trainer that was started at the same time needs a moment to claim its folder.
_GRACE_SECONDS = 10.0


def checkpoints_to_score(options: Following, path: str) -> Iterator[checkpoints.Checkpoint]:
    """Yields at least one checkpoint, or raises."""
    if options.follow if "follow" in options.given else options.follow or is_evaluator():
        yield from _follow(files.normalize(path), options.follow_timeout_secs)
    else:
        yield checkpoints.open_checkpoint(path)


def while_running(
    options: Following, path: str, most: int, interval: float
) -> Iterator[checkpoints.Checkpoint]:
    """Yields the newest checkpoint, and while a job writes to its folder, the newest again.

    That is every `interval` seconds and at the job's end, `most` times in all if that is above 0.
    """
    if "follow" in options.given or is_evaluator():
        arrivals = checkpoints_to_score(options, path)
    else:
        arrivals = _newest(files.normalize(path), interval, options.follow_timeout_secs)
    return itertools.islice(arrivals, most if most > 0 else None)


def _newest(path: str, interval: float, timeout: float) -> Iterator[checkpoints.Checkpoint]:
    first = _first(path, timeout)
    scored, since = first.path, time.monotonic()
    yield first
    if checkpoints.is_locked(path):
        log.info("Following %s until its job ends.", path)
    while tf.io.gfile.isdir(path):
        # In this order, so that the checkpoint with which a job ends is seen.
        is_running = checkpoints.is_locked(path)
        latest = checkpoints.latest_checkpoint(path, resumable=True) or scored
        waited = time.monotonic() - since
        if latest != scored and (waited >= interval or not is_running):
            scored, since = latest, time.monotonic()
            with unless_pruned(latest):
                yield checkpoints.open_checkpoint(latest)
        elif not is_running:
            return
        elif latest == scored and waited > timeout:
            log.info("Stopping: no new checkpoint has come for %g s.", timeout)
            return
        else:
            time.sleep(_POLL_SECONDS)


def _first(path: str, timeout: float) -> checkpoints.Checkpoint:
    start, has_waited = time.monotonic(), False
    while True:
        try:
            return checkpoints.open_checkpoint(path)
        except UserError:
            patience = timeout if checkpoints.is_locked(path) else min(timeout, _GRACE_SECONDS)
            if time.monotonic() - start >= patience:
                raise
        if not has_waited:
            log.info("Waiting for a job to write a checkpoint to %s.", path)
        has_waited = True
        time.sleep(_POLL_SECONDS)


@contextlib.contextmanager
def unless_pruned(checkpoint: checkpoints.Checkpoint | str) -> Iterator[None]:
    """Passes over the failure to read a checkpoint that its run has deleted meanwhile."""
    path = checkpoint if isinstance(checkpoint, str) else checkpoint.path
    was_followed = checkpoints.step_in_name(path) is not None
    try:
        yield
    except UserError:
        if not was_followed or tf.io.gfile.exists(f"{path}.index") or tf.io.gfile.exists(path):
            raise
        log.warning("%s was deleted before it could be scored. Raise --max_to_keep.", path)


def _follow(directory: str, timeout: float) -> Iterator[checkpoints.Checkpoint]:
    if tf.io.gfile.exists(f"{directory}.index"):
        raise UserError(f"{directory} is one checkpoint. To follow its run, name its folder.")
    log.info("Following %s.", directory)
    scored, deadline = -1, time.monotonic() + timeout
    while True:
        # Asked first, so that the checkpoint with which a job ends is seen.
        is_running = checkpoints.is_locked(directory)
        for step, path in _arrivals(directory, scored):
            with unless_pruned(path):
                yield checkpoints.open_checkpoint(path)
                scored, deadline = step, time.monotonic() + timeout
        run = run_file.read(directory)
        limit = run.flags.get("max_number_of_steps") if run else None
        if limit is not None and scored >= limit:
            log.info("The run is complete.")
            return
        if run and run.flags.get("early_stopping_patience") and scored >= 0 and not is_running:
            log.info("The run has stopped.")
            return
        if time.monotonic() > deadline:
            break
        time.sleep(_POLL_SECONDS)
    if scored < 0:
        raise UserError(
            f"no checkpoint came to {directory} within {timeout:g} s. Check the path, or "
            "raise --follow_timeout_secs."
        )
    log.info("Stopping: no new checkpoint has come for %g s.", timeout)


def _arrivals(directory: str, scored: int) -> list[tuple[int, str]]:
    """Returns the checkpoints after a step, oldest first."""
    found = [(checkpoints.step_in_name(p) or 0, p) for p in checkpoints.checkpoints_in(directory)]
    return sorted((step, path) for step, path in found if step > scored)
