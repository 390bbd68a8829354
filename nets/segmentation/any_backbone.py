"""Any classifier as a segmenter's backbone: one of the zoo, of a hub, or of Keras.

DeepLab's head takes a map's corner cells to lie on the image's corner pixels. Each function here
gives its maps on such a grid.
"""

import math
from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from slimtrain import layers
from slimtrain.errors import UserError
from slimtrain.layers import Scope, Tensor, resize_like
from slimtrain.layers.kernels import Shape
from slimtrain.layers.resize import spatial_size
from slimtrain.nets import layouts
from slimtrain.nets.backbone import Backbone
from slimtrain.nets.segmentation.context import joined
from slimtrain.nets.segmentation.model_options import ModelOptions

_STRIDES, _PROBED_SIDE = (4, 8, 16, 32), 512
# So many of a transformer's blocks are read, at even distances.
_BLOCKS = 4


@layers.serializable
class OnGrid(keras.Layer):
    """Resizes each side to the nearest multiple of `stride`, plus one.

    With a `patch`, each step of that grid gets so many pixels, and half a patch is mirrored around
    the image. Patches of that size then have their centres on the grid.
    """

    def __init__(self, stride: int, patch: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.stride, self.patch = stride, patch

    def call(self, images: Tensor) -> Tensor:
        x = layers.resize_bilinear(images, [self._resized(side) for side in spatial_size(images)])
        margins = (self.patch - 1) // 2, self.patch // 2
        return tf.pad(x, [(0, 0), margins, margins, (0, 0)], "REFLECT") if self.patch else x

    def compute_output_shape(self, shape: Shape) -> Shape:
        sides = (side and self._resized(side) + max(self.patch - 1, 0) for side in shape[1:3])
        return shape[0], *sides, shape[3]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"stride": self.stride, "patch": self.patch}

    def _resized(self, side: Any) -> Any:
        return (on_grid(side, self.stride) - 1) // self.stride * (self.patch or self.stride) + 1


def on_grid(side: Any, stride: int) -> Any:
    """Returns the nearest length that is a multiple of the stride plus one, and more than one."""
    cells = (side - 1 + stride // 2) // stride
    return (tf.maximum if tf.is_tensor(cells) else max)(cells, 1) * stride + 1


def maps_by_stride(net: Backbone) -> dict[int, str]:
    """Returns the name of a convolutional net's last map at each stride."""
    s = Scope(net.scope)
    layouts.without_values(lambda: net.apply(s, keras.Input((_PROBED_SIDE, _PROBED_SIDE, 3)), 0))
    found = {
        2 ** round(math.log2(_PROBED_SIDE / x.shape[1])): name
        for name, x in s.end_points.items()
        if len(x.shape) == 4 and "pool" not in name.lower()
    }
    if not (names := {stride: found[stride] for stride in _STRIDES if stride in found}):
        raise UserError(f"{net.name} records no feature maps. Give another --model_variant.")
    return names


def convolutional(
    net: Backbone, names: Mapping[int, str], s: Scope, x: Tensor, options: ModelOptions
) -> Tensor:
    """Returns the last map, and records each as `stride_4` and so on."""
    own, last = s.using(end_points={}), max(names)
    width = {"depth_multiplier": options.depth_multiplier} if options.depth_multiplier != 1 else {}
    x = OnGrid(last)(x)
    net.apply_until(names[last], own, x, 0, **width)
    # A net that does not pad has maps which are a little smaller than the grid.
    for stride, name in names.items():
        s.end_point(resize_like(own.end_points[name], x, 1 / stride), f"stride_{stride}")
    return s.end_points[f"stride_{last}"]


def transformer(net: Backbone, patch: int, s: Scope, x: Tensor, options: ModelOptions) -> Tensor:
    """Returns the tokens of several blocks side by side, with a patch for each `output_stride`."""
    own = s.using(end_points={})
    net.apply(own, OnGrid(options.output_stride, patch)(x), 0)
    blocks = [x for name, x in own.end_points.items() if name.startswith("block_")]
    read = blocks[:: -max(len(blocks) // _BLOCKS, 1)][:_BLOCKS]
    norm = {"epsilon": 1e-6, "center": False, "scale": False}
    return joined([keras.layers.LayerNormalization(**norm)(x) for x in read])
