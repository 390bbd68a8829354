"""Weights that follow from their names, so that only a net's names and shapes need storing."""

import re
import zlib

import numpy as np


def images(height, width):
    return np.random.default_rng(0).uniform(-2, 2, (2, height, width, 3)).astype(np.float32)


def tensor(name, shape, gain=1.0, outputs_last=False):
    """Kernels scale what passes through them by `gain`, and all that scales is positive."""
    values = np.random.default_rng(zlib.crc32(name.encode())).random(shape, np.float32) * 2 - 1
    if len(shape) > 1 and re.search(r"[./]\w*(weights?|kernel)$", name):
        is_depthwise = outputs_last and len(shape) == 4 and shape[-1] == 1
        outputs = shape[-2] if is_depthwise else shape[-1] if outputs_last else shape[0]
        return values * np.float32(gain * np.sqrt(3 * outputs / values.size))
    is_scale = re.search(r"(weight|gamma|_var|variance|lambda1|_parameter|Adam_1)$", name)
    return 0.9 + 0.2 * values if is_scale else 0.2 * values
