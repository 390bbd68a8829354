"""Finds the checkpoints in a folder, and the latest of them."""

import os
import re

from slimtrain.checkpoints import file_layout, state_file
from slimtrain.errors import UserError, counted, listing
from slimtrain.storage import files


def latest_checkpoint(
    directory: files.Path, latest_filename: str | None = None, *, resumable: bool = False
) -> str | None:
    """Returns the prefix of a folder's latest checkpoint, or None if it has none.

    That is the one that the state file names, else the one with the highest step in its name, else
    the only one. The folder of a path in the state file is ignored, so that a copy of a run uses
    its own files.

    Args:
        directory: The folder. Its subfolders are not searched.
        latest_filename: The state file's name, if it is not `checkpoint`.
        resumable: Pass over checkpoints that have no step in their name and that no state file
            names, such as pretrained weights that were put into a `train_dir`.
    """
    directory = files.normalize(directory)
    if stated := state_file.read(os.path.join(directory, latest_filename or state_file.FILENAME)):
        path = os.path.join(directory, state_file.file_name(stated.latest))
        # A cut-off V1 file is returned too, to be refused rather than passed over in silence.
        if prefix := file_layout.resolve(path) or (path if file_layout.is_file(path) else None):
            return prefix
    found = checkpoints_in(directory)
    if numbered := [prefix for prefix in found if step_in_name(prefix) is not None]:
        return numbered[-1]
    return None if resumable else only(found, directory)


def step_in_name(path: files.Path) -> int | None:
    """Returns the step in a checkpoint's path: 300 for `model.ckpt-300` or any of its files.

    A name without one, such as `model.ckpt`, gives None.
    """
    match = re.search(r"-(\d+)(\.ckpt)?$", file_layout.stem(os.fspath(path)))
    return int(match[1]) if match else None


def checkpoints_in(directory: str) -> list[str]:
    """Returns the prefixes of a folder's checkpoints, by rising step."""
    names = [name for name in file_layout.names_in(directory) if not name.startswith(".")]
    paths = [os.path.join(directory, name) for name in names]
    v2 = {file_layout.stem(path) for path in paths if path.endswith(".index")}
    v1 = {file_layout.stem(p) for p in paths if file_layout.stem(p) not in v2 and _is_v1(p)}
    found = [*v2, *filter(None, map(file_layout.resolve, v1))]
    return sorted(found, key=lambda prefix: (step_in_name(prefix) or 0, prefix))


def before(path: str) -> list[str]:
    """Returns the prefixes of the earlier checkpoints beside one, the latest first."""
    step = step_in_name(path)
    if step is None:
        return []
    found = [(step_in_name(prefix), prefix) for prefix in checkpoints_in(os.path.dirname(path))]
    return [prefix for other, prefix in reversed(found) if other is not None and other < step]


def only(candidates: list[str], place: str) -> str | None:
    """Returns the one candidate, or None. Several are an error."""
    if len(candidates) > 1:
        raise UserError(
            f"{place} holds {counted(len(candidates), 'checkpoint')}, and nothing tells which is "
            f"meant. Name one:\n{listing(candidates)}"
        )
    return candidates[0] if candidates else None


def _is_v1(path: str) -> bool:
    """Whether a file is a V1 checkpoint. Images, records and event files are not opened."""
    if re.search(r"\.(jpe?g|png|tfrecord|record)$|tfevents[^/]*$", path, re.IGNORECASE):
        return False
    try:
        return file_layout.is_table(path)
    except UserError:  # Someone else's file, or one that a writer has just renamed.
        return False
