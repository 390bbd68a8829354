"""What becomes of a command that finds its run with no step left to take.

The run's results are those of its own flags and data. So the same command completes what the run
still owes, or does nothing, and one that would have trained otherwise is refused.
"""

import glob
from collections.abc import Iterator
from typing import Any

import numpy as np

from slimtrain import errors
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.flags import run_flags
from slimtrain.flags.declaring import Declaration, as_typed
from slimtrain.flags.devices import Deployment
from slimtrain.learning import pending_hooks
from slimtrain.learning.recalibration import PENDING
from slimtrain.report import history
from slimtrain.storage import downloads, files
from slimtrain.tasks.image_recorder import ImageRecorder
from slimtrain.tasks.run_file import RunFile
from slimtrain.tasks.task import Task
from slimtrain.tasks.validation import Best, reason_to_stop
from slimtrain.tasks.weights import Weights

# With other values of these, the last checkpoint is validated again.
_VALIDATION_FLAGS = {"eval_every_n_steps", "validation_split_name", "best_metric", "calibrate"}
# These have no say in what a run learns, or are checked in another way.
_NOT_COMPARED = {
    *Deployment.declarations(),
    *("train_dir", "dataset_dir", "dataset_name", "preset", "num_epochs", "verbosity", "config"),
    *("log_every_n_steps", "save_interval_secs", "save_interval_steps", "max_to_keep"),
    *("save_summaries_secs", "save_summaries_images", "profile_logdir", "eval_dir"),
    *("num_readers", "num_preprocessing_threads", "image_cache_mib", "steps_per_execution"),
    *("early_stopping_patience", "pretrained", "jit_compile", "deterministic"),
}


def is_done(task: Task[Any], record: RunFile, recorder: ImageRecorder) -> bool:
    """Returns whether a resumed run has nothing left to do, and if so says why.

    If only its last validation is left, that is marked for the loop. Only the chief calls this.

    Raises:
        UserError: No step is left, and the command has other flags or data than the run.
    """
    options, weights = task.options, task.weights
    assert weights
    checkpoint, limit = weights.checkpoint, options.max_number_of_steps
    step = checkpoint.global_step or 0
    is_at_limit = limit is not None and step >= limit
    if not is_at_limit and not reason_to_stop(task, step):
        return False
    changed = dict(_changed_flags(task, weights, record))
    if limit == step or not is_at_limit:
        changed.pop("max_number_of_steps", None)
    lines = [line for field, line in changed.items() if field not in _VALIDATION_FLAGS]
    if lines := lines + list(_changed_data(weights, recorder)):
        length = options.spelling(
            "max_number_of_steps" if options.num_epochs is None else "num_epochs"
        )
        more = f", or raise {length} to go on with this one"
        message = (
            f"the run in {options.train_dir} has ended, at step {step}, and this command differs "
            f"from it:\n{errors.listing(lines)}\nTo train as it says, give it a new "
            f"{options.spelling('train_dir')}{more if limit and is_at_limit else ''}."
        )
        if not options.dry_run:
            raise UserError(message)
        log.warning("%s", message)
    if options.dry_run:
        return False
    is_unvalidated = bool(weights.run and options.eval_every_n_steps) and (
        bool(changed) or PENDING in checkpoint or not _is_validated(task, weights, recorder)
    )
    if is_unvalidated:
        pending_hooks.mark(options.train_dir, step)
    if PENDING in checkpoint or pending_hooks.are_pending(checkpoint):
        return False
    if is_at_limit:
        log.info("Nothing to do: the run has ended, at step %d.", step)
    else:
        log.info(
            "Nothing to do: this run stopped early, since %s. To go on, raise "
            "--early_stopping_patience, or unset it with an empty value.",
            reason_to_stop(task, step),
        )
    return True


def _changed_flags(task: Task[Any], weights: Weights, now: RunFile) -> Iterator[tuple[str, str]]:
    """Yields the field of each flag that the user has set, changed or dropped, and a line on it."""
    if not (before := weights.run):
        return
    stated: set[str] = set()
    for run in (before, now):
        stated |= run_flags.repeated(run.flags, run.origins).keys()
    for field, declaration in task.options.declarations().items():
        if declaration.key not in stated or field in _NOT_COMPARED:
            continue
        old, new = (_as_typed(run, declaration) for run in (before, now))
        # Its starting weights need not be named again, and may have moved since.
        is_idle = declaration.rules.is_path and old and (not new or _is_gone(old))
        if old != new and not is_idle:
            yield field, f"--{declaration.spelling} was {old or 'unset'}, and is {new or 'unset'}"


def _as_typed(run: RunFile, declaration: Declaration) -> str:
    """Parsing gives each value one spelling."""
    is_set = declaration.key in run.flags
    return as_typed(declaration.parse(run.flags[declaration.key]) if is_set else declaration.unset)


def _is_gone(path: str) -> bool:
    """A checkpoint's path is only the start of its files' names."""
    return (
        files.is_local(path)
        and not downloads.is_url(path)
        and not glob.glob(glob.escape(path) + "*")
    )


def _changed_data(weights: Weights, recorder: ImageRecorder) -> Iterator[str]:
    if not (before := weights.images):
        return
    if (old := before.training) is None:
        added, removed = (~before.trained.copies_in(recorder.source.reader)).sum(), 0
    else:
        new: Any = recorder.images().training
        added = len(np.setdiff1d(new["image"], old["image"]))
        removed = len(np.setdiff1d(old["image"], new["image"]))
        if not added and not removed and not np.array_equal(old, new):
            yield "the training images have other labels, or other copies"
    if added:
        yield f"{errors.counted(added, 'training image is', 'training images are')} new"
    if removed:
        yield f"{errors.counted(removed, 'training image is', 'training images are')} gone"


def _is_validated(task: Task[Any], weights: Weights, recorder: ImageRecorder) -> bool:
    """Whether the checkpoint was scored, and on the data as it is now."""
    series = history.beside(weights.checkpoint.path).items()
    steps = {rows[-1, 0] for name, rows in series if name.startswith(history.VALIDATION)}
    if weights.checkpoint.global_step not in steps or not Best(task.options.train_dir).scores():
        return False
    before = weights.images.validation if weights.images else None
    now: Any = before is not None and recorder.images().validation
    return before is None or np.array_equal(before, now)
