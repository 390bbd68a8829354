"""Keeps XLA's compiled programs, with their tuning, from one process to the next.

TensorFlow saves and loads them in one folder, and compares each with the computation at hand. It
notices neither damage nor another machine. So that folder lies in memory (`DeploymentConfig`
names it), and is filled from an archive with checksums, whose name holds all else that counts.
"""

import contextlib
import os
import platform
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf

from slimtrain import internals
from slimtrain.errors import UserError
from slimtrain.model_deploy import devices, nvidia
from slimtrain.storage import files

MOST_BYTES = 2**31
# A step is two programs on each GPU, and other rates or losses give others under the same key.
_MOST_FOR_A_DEVICE = 4


@contextlib.contextmanager
def kept(key: object, gpus: devices.Gpus) -> Iterator[None]:
    """Loads and saves the compiled programs around a call. A clash of keys costs only time."""
    path = Path(files.cache_path("programs", (key, _environment(gpus))))
    _take_from_tensorflow()
    stored = _load(path)
    for name, data in stored.items():
        files.write(f"{internals.XLA_FOLDER}/{name}", data)
    try:
        yield
    except tf.errors.OpError:
        with contextlib.suppress(OSError):
            path.unlink()
        raise
    finally:
        found = _take_from_tensorflow()
    # Without a cache that can be written, the next run compiles again.
    with contextlib.suppress(OSError, UserError):
        if found.keys() - stored.keys():
            _store(path, list((stored | found).items())[-_MOST_FOR_A_DEVICE * max(len(gpus), 1) :])
            _drop_oldest(path.parent)
        elif stored:
            os.utime(path)


def _environment(gpus: devices.Gpus) -> object:
    settings = sorted(x for x in os.environ.items() if re.match("XLA_|TF_XLA_|NVIDIA_TF32", x[0]))
    hardware = [*map(tf.config.experimental.get_device_details, gpus)] or _processor()
    libraries = nvidia.versions() if gpus else None
    return tf.version.GIT_VERSION, tf.sysconfig.get_build_info(), settings, hardware, libraries


def _processor() -> object:
    if not (path := Path("/proc/cpuinfo")).exists():
        return platform.uname()
    return re.findall(r"^(?:flags|Features)\s*:.*", path.read_text(), re.MULTILINE)[:1]


def _take_from_tensorflow() -> dict[str, bytes]:
    programs = {}
    for path in tf.io.gfile.glob(f"{internals.XLA_FOLDER}/*"):
        programs[os.path.basename(path)] = files.read_bytes(path)
        tf.io.gfile.remove(path)
    return programs


def _load(path: Path) -> dict[str, bytes]:
    """Returns nothing for an archive that is absent or damaged."""
    try:
        with zipfile.ZipFile(path) as archive:
            return {name: archive.read(name) for name in archive.namelist()}
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile):
        return {}


def _store(path: Path, programs: list[tuple[str, bytes]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with files.replacing(str(path)) as unfinished, zipfile.ZipFile(unfinished, "w") as archive:
        for name, data in programs:
            archive.writestr(name, data)


def _drop_oldest(folder: Path) -> None:
    room = MOST_BYTES
    for path in sorted(folder.iterdir(), key=os.path.getmtime, reverse=True):
        room -= path.stat().st_size
        if room < 0:
            path.unlink()
