"""The image functions that `scipy.misc` had until SciPy 1.3. Many old scripts read with them."""

from typing import Any

import numpy as np
from PIL import Image

_FILTERS = {
    "nearest": Image.Resampling.NEAREST,
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "cubic": Image.Resampling.BICUBIC,
    "lanczos": Image.Resampling.LANCZOS,
}


def imread(name: Any, flatten: bool = False, mode: str | None = None) -> np.ndarray:
    with Image.open(name) as file:
        colours = "RGBA" if "transparency" in file.info else "RGB"
        image = file.convert(mode or {"P": colours, "1": "L"}.get(file.mode, file.mode))
    return np.array(image.convert("F") if flatten else image)


def imresize(arr: Any, size: Any, interp: str = "bilinear", mode: str | None = None) -> np.ndarray:
    """Resizes to a height and a width, by a float's factor, or to an integer's percentage."""
    image = _image(arr, mode)
    if np.ndim(size) == 0:
        factor = size / 100 if isinstance(size, int | np.integer) else size
        size = int(image.height * factor), int(image.width * factor)
    return np.array(image.resize((size[1], size[0]), _FILTERS[interp]))


def imrotate(arr: Any, angle: float, interp: str = "bilinear") -> np.ndarray:
    return np.array(_image(arr).rotate(angle, _FILTERS[interp]))


def imsave(name: Any, arr: Any, format: str | None = None) -> None:
    _image(arr).save(name, format)


def _image(values: Any, mode: str | None = None) -> Image.Image:
    """As in SciPy, all types but bytes are stretched to fill 0 to 255, unless the mode is "F"."""
    values = np.asarray(values)
    if mode == "F":
        return Image.fromarray(values.astype(np.float32))
    if values.dtype != np.uint8:
        low, span = float(values.min()), float(values.max()) - float(values.min())
        values = ((values - low) * (255 / (span or 1)) + 0.5).astype(np.uint8)
    return Image.fromarray(values)
