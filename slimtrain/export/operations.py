"""The operations that bring an image to an export's size: as its metadata lists them, and in words.

Each is a dict, whose `op` names one of the sentences here. Sizes are a height and a width.
"""

from collections.abc import Mapping, Sequence
from typing import Any

Operation = Mapping[str, Any]

_SENTENCES = {
    "trim": "Cut {share} of each side, rounded down, from both of its ends.",
    "resize": "Resize the whole image to {size}, {method}.",
    "scale": "Scale the image, keeping its shape, until it just {fit} {size}, {method}. Round its "
    "sides {rounding}.",
    "shrink": "If that makes it smaller, scale the image, keeping its shape, until it just {fit} "
    "{size}, {method}. Round its sides {rounding}.",
    "scale_to_range": "Scale the image, keeping its shape, {method}: to a shorter side of "
    "{shorter} (if not 0), but to no longer side than {longer} (if not 0). Round its sides down, "
    "and then up to a multiple of {factor}, plus 1.",
    "crop_or_pad": "Cut or pad with 0 to {size} around the middle. Round the margin at the top and "
    "the left {rounding}.",
    "pad": "Pad at the bottom and the right to at least {size}, with {value}.",
    "standardize": "Subtract the mean of all the image's values, and divide by their deviation, or "
    "by 1 over the root of their number if that is more.",
}
_WORDS = {
    "cover": "covers",
    "within": "fits within",
    "nearest": "to the nearest, and a half to even",
    "half_up": "to the nearest, and a half up",
    "asymmetric": "bilinearly, with pixel i taken at i * old / new",
    "half_pixel": "bilinearly, with pixel i taken at (i + 0.5) * old / new - 0.5",
    "align_corners": "bilinearly, with pixel i taken at i * (old - 1) / (new - 1)",
    "area": "with each pixel the mean of the area that it covers",
}


def in_words(operations: Sequence[Operation]) -> str:
    sentences = (
        _SENTENCES[one["op"]].format_map({key: _word(key, x) for key, x in one.items()})
        for one in operations
    )
    return " ".join(sentences) or "None: the export takes an image as it is."


def _word(key: str, value: Any) -> str:
    if key == "size":
        return "{} x {}".format(*value)
    if str(value).startswith("pillow_"):
        return f"with Pillow's {value.removeprefix('pillow_')} filter"
    return _WORDS.get(str(value), str(value))
