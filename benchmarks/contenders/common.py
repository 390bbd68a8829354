"""What the contenders share. It also runs under Python 3.7."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np

RATE, MOMENTUM, WEIGHT_DECAY = 1e-3, 0.9, 4e-5
CLASSES, SEGMENTATION_CLASSES = 1000, 21
# DeepLab V3 on MobileNet V2 at an output stride of 16, as its authors published it for phones.
DEEPLAB = "deeplab"
VIT = "dinov2_small"


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("work")
    parser.add_argument("net")
    parser.add_argument("batch_size", type=int)
    parser.add_argument("image_size", type=int)
    parser.add_argument("photos")
    parser.add_argument("--bfloat16", action="store_true")
    parser.add_argument("--variant", default="")
    parser.add_argument("--steps", type=int, default=1)
    return parser.parse_args()


def synthetic_batch(task: argparse.Namespace) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.RandomState(0)
    pixels = (task.batch_size, task.image_size, task.image_size)
    images = random.uniform(-1, 1, (*pixels, 3)).astype(np.float32)
    if task.net == DEEPLAB:
        return images, random.randint(0, SEGMENTATION_CLASSES, pixels)
    return images, random.randint(0, CLASSES, task.batch_size)


def announce_work(task: argparse.Namespace, multiply_adds: int) -> None:
    """Takes those of one image's forward pass, by the direct method. Training is three passes."""
    print("flops", 2 * multiply_adds * task.batch_size * (3 if task.work == "train" else 1))


def announce_step(*_: object, **__: object) -> None:
    print("step", flush=True)


def repeat(
    work: Callable[[], Any], steps: int = 1, wait: Callable[[Any], object] = lambda result: None
) -> None:
    """After so many `steps`, it waits for the last one's result, and announces them as one."""
    while True:
        for _ in range(steps):
            result = work()
        wait(result)
        announce_step()
