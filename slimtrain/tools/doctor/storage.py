"""Checks that a `train_dir` can be locked, written and read, in a temporary subfolder."""

import contextlib
import os
import time
import uuid
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from slimtrain import checkpoints
from slimtrain.errors import UserError
from slimtrain.model_deploy import DeploymentConfig
from slimtrain.storage import files, locks
from slimtrain.tools.doctor import Finding

_MEBIBYTES = 16


def check_folder(train_dir: str, config: DeploymentConfig) -> Iterator[Finding]:
    """Has the chief lock a folder and save a checkpoint, which every worker reads back."""
    train_dir = files.normalize(train_dir)
    folder = os.path.join(train_dir, config.exchange(f"doctor-{uuid.uuid4().hex[:8]}")[0])
    values = np.random.default_rng(0).random(_MEBIBYTES << 17)
    with contextlib.ExitStack() as cleanup:
        saved = None
        if config.is_chief:
            cleanup.callback(_remove, folder)
            saved = _save(folder, values)
            yield saved
        if config.exchange(saved and saved.is_sound)[0]:
            finding = _read_back(folder, values)
            # The folder stays until all have read it.
            config.exchange(None)
            yield finding


def _save(folder: str, values: np.ndarray) -> Finding:
    try:
        with checkpoints.locked(folder), checkpoints.CheckpointWriter(folder) as writer:
            if not locks.is_locked(folder):
                return Finding("Saving", "The folder's lock cannot be seen to be held.", False)
            began = time.perf_counter()
            writer.save(0, {"values": values})
            writer.wait()
            seconds = time.perf_counter() - began
    except UserError as error:
        return Finding("Saving", str(error), False)
    return Finding(
        "Saving", f"Locked a folder, and saved {_MEBIBYTES} MiB in {seconds:.2f} s.", True
    )


def _read_back(folder: str, values: np.ndarray) -> Finding:
    try:
        found = checkpoints.open_checkpoint(folder).read(["values"])["values"]
    except UserError as error:
        return Finding("Resuming", f"{error}\nEvery worker must see the same --train_dir.", False)
    is_same = np.array_equal(found, values)
    return Finding("Resuming", f"It reads back {'whole' if is_same else 'changed'}.", is_same)


def _remove(folder: str) -> None:
    with contextlib.suppress(tf.errors.OpError):
        tf.io.gfile.rmtree(folder)
