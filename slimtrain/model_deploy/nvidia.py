"""Asks NVIDIA's driver for facts that TensorFlow does not expose."""

import contextlib
import ctypes
import os
import socket
from pathlib import Path

import tensorflow as tf

_DRIVER = "libcuda.so.1"
_PCI_DEVICES = Path("/sys/bus/pci/devices")
_VENDOR, _DISPLAY_CLASS = "0x10de", "0x03"
_INSTALL = 'In slimtrain\'s clone, run: pip install ".[gpu]"'


def why_unusable() -> str | None:
    """Given that TensorFlow sees no GPU, returns the cause and the cure if there is one to see."""
    if os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1", "NoDevFiles"):
        return None
    try:
        driver = ctypes.CDLL(_DRIVER)
    except OSError:
        cure = "Install NVIDIA's driver, or start the container with --gpus=all."
        return f"{_DRIVER} cannot be loaded. {cure}" if _has_card() else None
    if status := driver.cuInit(0):
        driver.cuGetErrorName(status, ctypes.byref(name := ctypes.c_char_p()))
        cause = f"its driver answers {(name.value or b'?').decode()}"
        cure = "Check nvidia-smi, CUDA_VISIBLE_DEVICES, and that the job has asked for a GPU."
        return f"{cause}. {cure}" if _has_card() else None
    if not tf.test.is_built_with_cuda():
        return f"this build of TensorFlow has no CUDA. Uninstall it. {_INSTALL}"
    return (
        f"TensorFlow cannot load CUDA's libraries. {_INSTALL}\nIf they are installed, "
        "TF_CPP_MIN_LOG_LEVEL=0 TF_CPP_MAX_VLOG_LEVEL=1 shows which one fails."
    )


def identity(gpu: tf.config.PhysicalDevice) -> str:
    """Returns an ID of the GPU that is the same in every process, however they number it."""
    uuid = ctypes.create_string_buffer(16)
    is_known = _ask("cuDeviceGetUuid", uuid, gpu)
    return uuid.raw.hex() if is_known else f"{socket.gethostname()}:{_number(gpu)}"


def memory_bytes(gpu: tf.config.PhysicalDevice) -> int:
    """Returns the GPU's memory, or 0 if the driver does not report it."""
    size = ctypes.c_size_t()
    return size.value if _ask("cuDeviceTotalMem_v2", ctypes.byref(size), gpu) else 0


def versions() -> list[int]:
    """Returns the versions of the driver and of cuDNN, as far as they can be loaded."""
    driver, found = ctypes.c_int(), []
    with contextlib.suppress(OSError):
        ctypes.CDLL(_DRIVER).cuDriverGetVersion(ctypes.byref(driver))
        found.append(driver.value)
        major = tf.sysconfig.get_build_info().get("cudnn_version")
        found.append(ctypes.CDLL(f"libcudnn.so.{major}").cudnnGetVersion())
    return found


def _ask(question: str, answer: object, gpu: tf.config.PhysicalDevice) -> bool:
    """Has the driver fill in an answer about a GPU. Returns whether it did."""
    with contextlib.suppress(OSError):
        driver, device = ctypes.CDLL(_DRIVER), ctypes.c_int()
        driver.cuDeviceGet(ctypes.byref(device), _number(gpu))
        return not getattr(driver, question)(answer, device)
    return False


def _number(gpu: tf.config.PhysicalDevice) -> int:
    return int(gpu.name.rpartition(":")[2])


def _has_card() -> bool:
    return any(
        vendor.read_text().strip() == _VENDOR
        and vendor.with_name("class").read_text().startswith(_DISPLAY_CLASS)
        for vendor in _PCI_DEVICES.glob("*/vendor")
    )
