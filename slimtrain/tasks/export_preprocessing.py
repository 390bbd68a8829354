"""What an export says of its preprocessing. It is measured on the task's `prepare`."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from slimtrain import export, nets, preprocessing
from slimtrain.console import log
from slimtrain.export.operations import Operation, in_words
from slimtrain.flags.data import LargePhotos
from slimtrain.flags.net_choice import NetChoice
from slimtrain.nets.hub.hub_backbone import HubBackbone
from slimtrain.nets.registry import is_hub_model
from slimtrain.preprocessing import ops, vgg
from slimtrain.tasks.task import Task

Prepare = Callable[[np.ndarray], np.ndarray]

# One is wide and one is tall. Most preprocessing scales one down and the other up.
_PROBES = (301, 415), (43, 29)
# In levels of a pixel, or in deviations if each image is standardised.
_SAME = 0.05


def describe(exportable: export.Exportable, task: Task[Any]) -> dict[str, Any]:
    """Returns the metadata's `preprocessing`. What the task has stated of it is not measured."""
    own, spec = dict(exportable.metadata.get("preprocessing", {})), exportable.signature.input
    if "steps" in own:
        return own

    def prepare(pixels: np.ndarray) -> np.ndarray:
        prepared = task.prepare(tf.constant(pixels), False, tf.zeros(2, tf.int64)).numpy()
        # Of a clip, the first frame.
        return prepared.reshape(-1, *prepared.shape[-3:])[0]

    side = task.options.view(LargePhotos).shrink_images_to
    found: dict[str, Any] = {"channel_order": "grey" if spec.shape[-1] == 1 else "RGB"}
    found |= _scale(prepare) if spec.dtype.is_floating else {"pixel_range": [0, 255]}
    found |= {} if "operations" in own else _recognized(prepare, task)
    found |= {"shrink_images_to": side} | own
    if (operations := found.get("operations")) is None:
        log.warning("this preprocessing is of no known kind, so the metadata lists no steps.")
        return found | {"steps": None, "operations": None}
    if side:
        shrink = {"op": "shrink", "size": [side, side], "fit": "cover", "rounding": "nearest"}
        operations = [shrink | {"method": "pillow_bilinear"}, *operations]
    return found | {"steps": in_words(operations), "operations": operations}


def _scale(prepare: Prepare) -> dict[str, Any]:
    """Returns `mean`, `std` and `pixel_range` if pixels become `(pixel - mean) / std`."""

    def middle(level: int) -> np.ndarray:
        plane = prepare(np.full([64, 64, 3], level, np.uint8)).astype(float)
        return plane[len(plane) // 2, plane.shape[1] // 2]

    black, grey, white = middle(0), middle(51), middle(255)
    if not ((white > black).all() and np.allclose(grey, 0.8 * black + 0.2 * white, atol=1e-3)):
        return {}
    std = 255 / (white - black)
    values = {"mean": -black * std, "std": std, "pixel_range": [black.min(), white.max()]}
    return {key: np.round(x, 3).tolist() for key, x in values.items()}


def _recognized(prepare: Prepare, task: Task[Any]) -> dict[str, Any]:
    """Returns the `operations` of the known preprocessing that crops and resizes as this does."""
    probes = [export.pictures(1, size)[0] for size in _PROBES]
    ours = _unscaled(prepare, probes)
    *size, channels = ours.shape[1:]
    for known, operations in _known(task, size, channels == 1):
        if np.allclose(ours, theirs := _unscaled(known, probes), rtol=0, atol=_SAME):
            return {"operations": operations}
        if np.allclose(ours, theirs[..., ::-1], rtol=0, atol=_SAME):
            return {"operations": operations, "channel_order": "BGR"}
    return {}


def _unscaled(prepare: Prepare, probes: list[np.ndarray]) -> np.ndarray:
    scale = _scale(prepare)
    return np.stack(list(map(prepare, probes))) * scale.get("std", 1) + scale.get("mean", 0)


def _known(
    task: Task[Any], size: list[int], is_grey: bool
) -> Iterator[tuple[Prepare, list[Operation]]]:
    def family(name: str) -> Prepare:
        function = preprocessing.get_preprocessing(name, use_grayscale=is_grey)
        return lambda pixels: function(pixels, *size).numpy()

    def resized(pixels: np.ndarray) -> np.ndarray:
        image = tf.image.resize(pixels, size)
        return (ops.grayscale(image) if is_grey else image).numpy()

    resize = {"op": "resize", "size": size, "method": "asymmetric"}
    middle = {"op": "crop_or_pad", "size": size, "rounding": "down"}
    side = 256 if max(size) <= 256 else round(256 * max(size) / vgg.USUAL_CROP)
    cover = {"op": "scale", "size": [side, side], "fit": "cover", "rounding": "nearest"}
    stated = task.options.view(NetChoice)
    for name in (stated.preprocessing_name, stated.model_name):
        if name and is_hub_model(name) and isinstance(net := nets.spec(name), HubBackbone):
            said = net.description
            larger: dict[str, Any] = {"size": [round(side / said.kept_share) for side in size]}
            larger |= {"method": f"pillow_{said.method.removesuffix('3')}"}
            first = cover | {"rounding": "down"} if said.keeps_shape else resize
            yield family(name), [first | larger, middle | {"rounding": "nearest"}]
    yield family("inception"), [{"op": "trim", "share": 0.0625}, resize]
    yield family("raw"), [resize]
    yield resized, [resize | {"method": "half_pixel"}]
    yield family("lenet"), [middle]
    yield family("cifarnet"), [middle, {"op": "standardize"}]
    yield family("vgg"), [cover | {"method": "asymmetric"}, middle]
