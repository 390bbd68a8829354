"""The file `hooks_pending`: a checkpoint was saved before the hooks of its step had ended.

A run that resumes from that checkpoint calls them first, even if it has no step left to take.
"""

import os

import tensorflow as tf

from slimtrain.checkpoints import Checkpoint
from slimtrain.storage import files

NAME = "hooks_pending"


def mark(directory: str, step: int) -> None:
    files.write(os.path.join(directory, NAME), f"{step}\n")


def clear(directory: str) -> None:
    with files.writing(path := os.path.join(directory, NAME)):
        if tf.io.gfile.exists(path):
            tf.io.gfile.remove(path)


def are_pending(checkpoint: Checkpoint) -> bool:
    path = os.path.join(os.path.dirname(checkpoint.path), NAME)
    step = f"{checkpoint.global_step}\n".encode()
    return tf.io.gfile.exists(path) and files.read_bytes(path) == step
