"""Writes checkpoints in the background, so that a kill at any moment leaves a good one."""

import collections
import concurrent.futures
import contextlib
import copy
import dataclasses
import errno
import os
import re
import time
import uuid
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
import tensorflow as tf

from slimtrain.checkpoints import file_layout, state_file
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.storage import files, locks
from slimtrain.variables import backing

# A checkpoint exists once its index does, so the index comes last and goes first.
_DATA, _INDEX = ".data-00000-of-00001", ".index"
_OURS = re.compile(r"model\.ckpt-\d+")


class CheckpointWriter:
    """Writes `model.ckpt-<step>` and the state file into a folder, and prunes old checkpoints.

    Use it as a context manager, under `locked(directory)`. It prunes only what the state file
    lists as written by slimtrain, in this run or an earlier one.

    Args:
        directory: The folder, which is made if need be.
        max_to_keep: How many recent checkpoints to keep. None or 0 keeps all.
        keep_checkpoint_every_n_hours: Also keep one for good for each such period.
    """

    def __init__(
        self,
        directory: files.Path,
        *,
        max_to_keep: int | None = 5,
        keep_checkpoint_every_n_hours: float | None = None,
    ) -> None:
        hours = keep_checkpoint_every_n_hours
        if max_to_keep is not None and max_to_keep < 0:
            raise UserError(f"max_to_keep is {max_to_keep}. Give a count, or 0 to keep all.")
        if hours is not None and not hours > 0:
            raise UserError(f"keep_checkpoint_every_n_hours is {hours}. It must be above 0.")
        self.directory = files.normalize(directory)
        self._max_to_keep = max_to_keep
        self._keep_every_seconds = hours and hours * 3600
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "checkpoint-writer")
        self._pending: concurrent.futures.Future[None] | None = None
        self._written = b"", state_file.State()
        locks.check_held(self.directory)
        files.make_directory(self.directory)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        try:
            self.close()
        except UserError as error:
            if not failure:
                raise
            log.error("%s", error)

    def save(self, step: int, tensors: Mapping[str, Any]) -> str:
        """Starts writing `model.ckpt-<step>` in the background, and returns that prefix.

        It first waits for the previous save, and then copies the values, so training may go on.

        Args:
            step: The number in the checkpoint's name.
            tensors: A dict from name to variable, tensor or array, such as a step's `variables`.
        """
        self.wait()
        if int(step) < 0 or not tensors:
            raise UserError("a checkpoint needs a step of 0 or more, and at least one variable.")
        snapshot = {name: _snapshot(value) for name, value in tensors.items()}
        name = f"model.ckpt-{int(step)}"
        self._pending = self._thread.submit(self._write, name, snapshot)
        return self._path(name)

    @property
    def is_busy(self) -> bool:
        """Whether a save is under way. If not, `wait` tells at once how the last one went."""
        return self._pending is not None and not self._pending.done()

    def wait(self) -> None:
        """Returns once the last save is on disk. Raises `UserError` if it failed."""
        if self._pending is not None:
            error = self._pending.exception()
            self._pending = None
            if error is not None:
                raise error

    def close(self) -> None:
        """Waits for the last save, and ends the thread."""
        try:
            self.wait()
            with contextlib.suppress(locks.LostLockError), files.writing(self.directory):
                locks.check_held(self.directory)
                self._recover()
        finally:
            self._thread.shutdown()

    def _path(self, name: str) -> str:
        return os.path.join(self.directory, name)

    def _write(self, name: str, snapshot: dict[str, tf.Tensor]) -> None:
        locks.check_held(self.directory)
        with files.writing(self._path(name)):
            self._recover()
            self._back_up_foreign(name)
            draft = f"{file_layout.UNFINISHED}{uuid.uuid4().hex[:8]}-{name}"
            try:
                _save(self._path(draft), snapshot)
                snapshot.clear()
                locks.check_held(self.directory)
                if file_layout.resolve(self._path(name)):
                    # Two files cannot be swapped at once, so the state file names the draft first.
                    self._write_state(self._known(), latest=draft)
                    self._publish(draft, name, _duplicate)
                else:
                    self._publish(draft, name, _rename)
            finally:
                locks.check_held(self.directory)
                self._remove_drafts()

    def _back_up_foreign(self, name: str) -> None:
        """Backs up a checkpoint that slimtrain did not write, if a save is about to replace it."""
        known, paths = self._known(), file_layout.files_of(self._path(name))
        if paths and name not in known.recent and name not in known.kept:
            tf.io.gfile.makedirs(folder := self._path(f"replaced-{uuid.uuid4().hex[:6]}"))
            for path in paths:
                _duplicate(path, os.path.join(folder, os.path.basename(path)))
            log.info("The %s that was there already is now in %s.", name, folder)

    def _publish(self, draft: str, name: str, transfer: Callable[[str, str], None]) -> None:
        """Gives a draft its name, and records it as the latest.

        The draft's index stays until it is recorded, to show whose files these are after a kill.
        """
        _remove(self._path(name))
        transfer(self._path(draft + _DATA), self._path(name + _DATA))
        _duplicate(self._path(draft + _INDEX), self._path(name + _INDEX))
        _sync(self.directory)
        self._record(name)

    def _record(self, name: str) -> None:
        """Records the latest checkpoint and prunes old ones, each unlisted only once deleted."""
        known = self._known()
        known.recent.pop(name, None)
        known.recent[name] = time.time()
        self._write_state(known, latest=name)
        listed = len(known.recent)
        for old in self._retire(known):
            _remove(self._path(old))
        if len(known.recent) < listed:
            self._write_state(known, latest=name)

    def _known(self) -> state_file.State:
        """Returns the state file's content, without checkpoints that are gone or not ours."""
        known = self._read_state()
        parts = collections.defaultdict(set)
        for name in file_layout.names_in(self.directory):
            stem = file_layout.stem(name)
            parts[stem].add(name.removeprefix(stem))
        recent = {
            name: saved_at
            for name, saved_at in known.recent.items()
            if _OURS.fullmatch(name) and name in parts and parts[name] <= {_DATA, _INDEX}
        }
        kept = [name for name in known.kept if name in parts]
        return dataclasses.replace(known, recent=recent, kept=kept)

    def _read_state(self) -> state_file.State:
        """Reads the state file. If it is as we last wrote it, the slow parsing is skipped."""
        path, (content, state) = self._path(state_file.FILENAME), self._written
        if content and file_layout.is_file(path) and files.read_bytes(path) == content:
            return state
        return state_file.read(path) or state_file.State()

    def _retire(self, known: state_file.State) -> list[str]:
        """Drops the oldest checkpoints from the recent ones, and returns those to remove."""
        period, pruned = self._keep_every_seconds, []
        if period and not known.last_kept_at:
            known.last_kept_at = min(known.recent.values())
        while self._max_to_keep and len(known.recent) > self._max_to_keep:
            name = next(iter(known.recent))
            saved_at = known.recent.pop(name)
            if name in known.kept:
                continue
            if period and saved_at >= known.last_kept_at + period:
                known.kept.append(name)
                known.last_kept_at = saved_at
            else:
                pruned.append(name)
        return pruned

    def _write_state(self, known: state_file.State, latest: str) -> None:
        known.latest = latest
        content = str(known).encode()
        with files.replacing(self._path(state_file.FILENAME)) as temporary:
            with tf.io.gfile.GFile(temporary, "wb") as file:
                file.write(content)
            _sync(temporary)
        _sync(self.directory)
        self._written = content, copy.deepcopy(known)

    def _interim_draft(self) -> str | None:
        """Returns the draft that the state file names, if a replacement was interrupted."""
        draft = state_file.file_name(self._read_state().latest)
        if draft.startswith(file_layout.UNFINISHED) and file_layout.resolve(self._path(draft)):
            return draft
        return None

    def _recover(self) -> None:
        """Finishes or removes what a killed save left.

        Not done in the constructor: the caller may be about to resume from the interim draft.
        """
        if draft := self._interim_draft():
            self._publish(draft, _published_name(draft), _duplicate)
        self._remove_drafts()

    def _remove_drafts(self) -> None:
        """Removes all drafts but the interim one, and finishes or undoes half-published ones."""
        names, interim = set(file_layout.names_in(self.directory)), self._interim_draft()
        prefixes = (file_layout.UNFINISHED, f"{state_file.FILENAME}.tmp-")
        drafts = [n for n in names if n.startswith(prefixes) and file_layout.stem(n) != interim]
        for draft in (file_layout.stem(n) for n in drafts if n.endswith(_INDEX)):
            name, known = _published_name(draft), self._known()
            if draft + _DATA not in names and name not in known.recent:
                if name + _INDEX in names:
                    known.recent[name] = time.time()
                    self._write_state(known, latest=known.latest or name)
                else:
                    _discard(self._path(name + _DATA))
        # The index goes first, or the draft would look half published.
        for name in sorted(drafts, key=lambda name: not name.endswith(_INDEX)):
            _discard(self._path(name))


def _published_name(draft: str) -> str:
    return draft.removeprefix(file_layout.UNFINISHED).partition("-")[2]


def _snapshot(value: Any) -> tf.Tensor:
    """Returns a tensor with the current value, which later updates do not change.

    Reading a variable copies nothing: its next update copies the shared buffer before it writes.
    """
    value = backing(value)
    if isinstance(value, np.ndarray):
        value = value.copy()  # A tensor may share an array's memory.
    return value.read_value() if hasattr(value, "read_value") else tf.convert_to_tensor(value)


def _save(prefix: str, snapshot: dict[str, tf.Tensor]) -> None:
    with tf.device("CPU:0"):
        tf.raw_ops.SaveV2(
            prefix=prefix,
            tensor_names=list(snapshot),
            shape_and_slices=[""] * len(snapshot),
            tensors=list(snapshot.values()),
        )
    for part in (_DATA, _INDEX):
        _sync(prefix + part)


def _rename(source: str, target: str) -> None:
    tf.io.gfile.rename(source, target, overwrite=True)


def _duplicate(source: str, target: str) -> None:
    """Gives a file a second name, atomically."""
    if files.is_local(source):
        with contextlib.suppress(OSError):  # Not every file system has hard links.
            os.link(source, target)
            return
    temporary = f"{source}.copy"
    tf.io.gfile.copy(source, temporary, overwrite=True)
    _sync(temporary)
    _rename(temporary, target)


def _remove(prefix: str) -> None:
    for path in file_layout.files_of(prefix):
        _discard(path)


def _discard(path: str) -> None:
    with contextlib.suppress(tf.errors.NotFoundError):
        tf.io.gfile.remove(path)


def _sync(path: str) -> None:
    """Flushes a local file or folder to disk, so that a power failure cannot reorder writes."""
    if files.is_local(path) and os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # The file system cannot sync.
                raise
        finally:
            os.close(descriptor)
