"""Guards on where the verbs write: no output takes the place of a file of another kind."""

import os
import stat
from collections.abc import Callable

import tensorflow as tf

from slimtrain.errors import UserError
from slimtrain.storage import files


def check_replaceable(path: str, is_output: Callable[[str], bool], flag: str) -> None:
    """Raises `UserError` if there is a file at `path` that is neither empty nor such an output."""
    is_there = tf.io.gfile.exists(path) and not tf.io.gfile.isdir(path)
    if is_there and files.version(path)[1] and not is_output(path):
        raise UserError(
            f"{path} would be replaced, and is no earlier output of this kind. Give another "
            f"{flag}, or move the file away."
        )


def make_private(directory: str, flag: str) -> None:
    """Makes slim's default folder, which lies where all users write, for this user alone."""
    path = os.path.normpath(directory)
    with files.writing(path):
        os.makedirs(path, 0o700, exist_ok=True)
        status = os.lstat(path)
        if status.st_uid != os.getuid():
            raise UserError(f"{path}, the default folder, is another user's. Name one in {flag}.")
        if stat.S_ISDIR(status.st_mode):
            os.chmod(path, 0o700)
