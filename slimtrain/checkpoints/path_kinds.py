"""Opens a checkpoint from any kind of path: a prefix, a file, a folder, an archive or a URL."""

import os
import shlex

import tensorflow as tf

from slimtrain.checkpoints import file_layout, foreign, frozen, run_folder, state_file
from slimtrain.checkpoints.checkpoint import Checkpoint, SaverCheckpoint
from slimtrain.console import log
from slimtrain.errors import DamagedFileError, UserError, listing, nearest
from slimtrain.storage import archives, downloads, files


def open_checkpoint(path: files.Path | Checkpoint) -> Checkpoint:
    """Returns the `Checkpoint` at a path, with its names and shapes but no values read yet.

    Args:
        path: A prefix, any one of a checkpoint's files, a pattern of V1 shards, a folder, a state
            file, a tar archive, a frozen `GraphDef`, or the http(s) URL of a single such file. An
            open `Checkpoint` is returned as it is.

    Raises:
        UserError: There is no checkpoint there, there are several, or it is damaged.
    """
    if isinstance(path, Checkpoint):
        return path
    if fault := (checkpoint := open_any(path)).fault:
        raise UserError(fault)
    return checkpoint


def open_any(path: files.Path) -> Checkpoint:
    """Does what `open_checkpoint` does, and also opens a graph that has a `fault`."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise UserError(f"the checkpoint path is {path!r}. Name a checkpoint or its folder.")
    path = files.normalize(path)
    if path.startswith("hf://"):
        raise _safetensors_error(path)
    if downloads.is_url(path):
        return _open_url(path)
    with files.reporting(f"read {path}", "Check the path."):
        if (
            file_layout.is_file(path)
            and file_layout.stem(path) == path
            and not file_layout.resolve(path)
        ):
            return _open_file(path)
        if prefix := file_layout.resolve(path):
            return SaverCheckpoint(prefix)
        if tf.io.gfile.isdir(path):
            return _open_folder(path)
        raise _not_found_error(path)


def open_to_resume(directory: str) -> Checkpoint | None:
    """Returns the latest whole checkpoint of a run's folder, or None if it has no checkpoint.

    Raises:
        DamagedFileError: None of them is whole.
    """
    if not (latest := run_folder.latest_checkpoint(directory, resumable=True)):
        return None
    faults = []
    for path in (latest, *run_folder.before(latest)):
        try:
            checkpoint = open_checkpoint(path)
            checkpoint.verify()
        except DamagedFileError as error:
            faults.append(str(error).partition(". Copy ")[0])
            continue
        for fault in faults:
            log.warning("%s. Going back to %s.", fault, path)
        return checkpoint
    raise DamagedFileError(
        f"{directory} holds no whole checkpoint to resume from:\n{listing(faults)}\n"
        "Restore one from a copy, or train into a new folder."
    )


def _open_url(url: str) -> Checkpoint:
    if file_layout.stem(url) != url:
        raise UserError(
            f"{downloads.shown(url)} is only a part of a checkpoint. Give the URL of an archive."
        )
    with downloads.local_copy(url) as path:
        return open_any(path)


def _open_file(path: str) -> Checkpoint:
    if archives.is_archive(path):
        return _open_archive(path)
    if stated := state_file.read(path):
        directory, name = os.path.split(path)
        prefix = run_folder.latest_checkpoint(directory, name)
        return open_any(prefix or _follow_state_file(path, stated))
    if graph := frozen.read_graph(path):
        return frozen.FrozenGraph(path, graph)
    if path.endswith(".safetensors"):
        raise _safetensors_error(os.path.dirname(path) or ".")
    foreign.refuse_if_known(path)
    if files.peek(path, 0, 23) == b"version https://git-lfs":
        raise DamagedFileError(
            f"{path} is a Git LFS pointer, not the checkpoint. Run `git lfs pull`."
        )
    raise DamagedFileError(
        f"{path} is not a checkpoint, a state file, a tar archive or a frozen GraphDef, or it is "
        "cut off or corrupt. Check the path, or copy or download the file again."
    )


def _follow_state_file(path: str, stated: state_file.State) -> str:
    """Follows a state file that has no checkpoint beside it."""
    directory = os.path.dirname(path) if files.is_local(stated.latest) else ""
    if prefix := file_layout.resolve(os.path.join(directory, stated.latest)):
        return prefix
    raise UserError(
        f"the state file {path} names {stated.latest}, which is not there, and no checkpoint lies "
        "beside it. Name a checkpoint or its folder."
    )


def _open_folder(directory: str) -> Checkpoint:
    path = run_folder.latest_checkpoint(directory) or run_folder.only(
        _graphs_in(directory), directory
    )
    if path:
        return open_any(path)
    names = [name for name in file_layout.names_in(directory) if not name.startswith(".")]
    paths = [os.path.join(directory, name) for name in names]
    if any(name.endswith(".safetensors") for name in names):
        raise _safetensors_error(directory)
    if parts := [p for p in paths if file_layout.is_file(p) and ".ckpt" in os.path.basename(p)]:
        return open_any(parts[-1])  # Says what is wrong with it.
    below = [p for p in paths if tf.io.gfile.isdir(p) and run_folder.checkpoints_in(p)]
    cure = f"These do:\n{listing(below)}" if below else "Name a checkpoint or its folder."
    raise UserError(f"the folder {directory} holds no checkpoint. {cure}")


def _open_archive(path: str) -> Checkpoint:
    """Opens an archive's checkpoint or, failing that, its frozen graph."""
    folders = sorted(folder for folder, _, _ in os.walk(archives.unpack(path)))
    found = list(filter(None, map(run_folder.latest_checkpoint, folders)))
    by_folder = {os.path.basename(os.path.dirname(prefix)): prefix for prefix in found}
    # MobileNet V3's archives hold the checkpoint as it was trained, and a copy of its averages.
    if len(found) == 2 and set(by_folder) == {"ema", "pristine"}:
        log.info("Using the archive's pristine/ checkpoint. Its other is %s", by_folder["ema"])
        found = [by_folder["pristine"]]
    chosen = run_folder.only(found or [g for folder in folders for g in _graphs_in(folder)], path)
    if chosen is None:
        raise UserError(
            f"the archive {path} holds no checkpoint and no frozen graph. Name another."
        )
    return open_any(chosen)


def _graphs_in(directory: str) -> list[str]:
    names = [
        n for n in file_layout.names_in(directory) if n.endswith(".pb") and not n.startswith(".")
    ]
    return [os.path.join(directory, name) for name in names if name != "saved_model.pb"]


def _safetensors_error(name: str) -> UserError:
    return UserError(
        f"{name} holds safetensors, which need their model's config.json. In place of the "
        f"checkpoint, give --model_name={shlex.quote(name)} --pretrained"
    )


def _not_found_error(path: str) -> UserError:
    prefix = file_layout.stem(path)
    if file_layout.shards(prefix, ".data"):
        return UserError(
            f"the checkpoint {prefix} lacks its file {os.path.basename(prefix)}.index. "
            "Copy all of its files into one folder."
        )
    if file_layout.files_of(prefix):
        return UserError(
            f"the checkpoint {prefix} has no weights, or they are cut off. "
            "Copy or download all of its files again."
        )
    near = nearest(prefix, run_folder.checkpoints_in(os.path.dirname(path)))
    cure = f"The nearest:\n{listing(near)}" if near else "Check the path."
    return UserError(f"there is no checkpoint at {path}. {cure}")
