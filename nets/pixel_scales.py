"""How each family of preprocessing scales a pixel: `(pixel - mean) / deviation`."""

from typing import NamedTuple

Colour = tuple[float, float, float]

VGG_MEANS: Colour = (123.68, 116.78, 103.94)
DENSENET_SCALE = 0.017


class PixelScale(NamedTuple):
    """The mean and the deviation of each channel, for pixels from 0 to 255."""

    mean: Colour
    deviation: Colour


def _grey(level: float) -> Colour:
    return level, level, level


# CifarNet's family is absent: it standardises each image by its own statistics.
PIXEL_SCALES = {
    "densenet": PixelScale(VGG_MEANS, _grey(1 / DENSENET_SCALE)),
    "inception": PixelScale(_grey(127.5), _grey(127.5)),
    "lenet": PixelScale(_grey(128), _grey(128)),
    "raw": PixelScale(_grey(0), _grey(1)),
    "unit": PixelScale(_grey(0), _grey(255)),
    "vgg": PixelScale(VGG_MEANS, _grey(1)),
}
