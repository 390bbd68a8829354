"""The values of `model_variant`."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import lru_cache, partial

from slimtrain import errors
from slimtrain.errors import UserError
from slimtrain.layers import Scope, Tensor
from slimtrain.nets import registry
from slimtrain.nets.backbone import Backbone
from slimtrain.nets.hub.hub_backbone import HubBackbone
from slimtrain.nets.pixel_scales import Colour
from slimtrain.nets.segmentation import any_backbone, backbones, nas
from slimtrain.nets.segmentation.model_options import ModelOptions

_IMAGENET_MEAN: Colour = (123.15, 115.9, 103.06)
_GREY: Colour = (127.5, 127.5, 127.5)
_BLACK: Colour = (0.0, 0.0, 0.0)


@dataclasses.dataclass(frozen=True)
class Variant:
    """What a `model_variant` stands for: its backbone, and how it takes its pixels.

    Attributes:
        scope: The root of the backbone's variables' names.
        backbone: Gives the features that DeepLab's head takes. JITNet, a whole net, has none.
        options: The names of the options that it takes and some other variant does not.
        decoder_end_points: The end point that the decoder reads at each stride.
        pad_value: The colour that images are padded with.
        mean: The model begins with `(pixels - mean) / deviation`.
        deviation: See `mean`. It may be one for each channel.
        stride: That of a convolutional classifier, which `output_stride` cannot change.
        is_transformer: Whether the backbone is a vision transformer.
    """

    scope: str
    backbone: Callable[[Scope, Tensor, ModelOptions], Tensor] | None
    options: tuple[str, ...]
    decoder_end_points: Mapping[int, str]
    pad_value: Colour = _GREY
    mean: Colour = _GREY
    deviation: float | Colour = 127.5
    stride: int | None = None
    is_transformer: bool = False

    @property
    def is_classifier(self) -> bool:
        """Whether the backbone is a classifier as it is, and none of DeepLab's."""
        return bool(self.stride or self.is_transformer)


def _at_strides(pattern: str, *parts: object) -> dict[int, str]:
    return {stride: pattern.format(part) for stride, part in zip((4, 8, 16), parts, strict=False)}


def _mobilenet(scope: str, backbone: Callable[..., Tensor], *layers: int) -> Variant:
    own = ("divisible_by",) if backbone is backbones.mobilenet_v2 else ()
    end_points = _at_strides("layer_{}/depthwise_output", *layers)
    return Variant(scope, backbone, ("depth_multiplier", *own), end_points)


def _resnet(layers: int, beta: bool) -> Variant:
    last = "lite_bottleneck_v1/conv2" if layers == 18 else "bottleneck_v1/conv3"
    counts = backbones.RESNET_UNITS[layers]
    units = (f"block{i}/unit_{count - 1}/{last}" for i, count in enumerate(counts, start=1))
    backbone = partial(backbones.resnet_v1, layers, beta)
    row = Variant(f"resnet_v1_{layers}", backbone, ("multi_grid",), _at_strides("{}", *units))
    if beta:
        return row
    # ResNet 18 was padded with another colour than its mean, and checkpoints have learnt that.
    pad_value = _GREY if layers == 18 else _IMAGENET_MEAN
    return dataclasses.replace(row, pad_value=pad_value, mean=_IMAGENET_MEAN, deviation=1.0)


def _xception(layers: int, *entry_blocks: int) -> Variant:
    blocks = *(f"entry_flow/block{i}" for i in entry_blocks), "exit_flow/block1"
    end_points = _at_strides("{}/unit_1/xception_module/separable_conv2_pointwise", *blocks)
    backbone = partial(backbones.aligned_xception, layers)
    return Variant(f"xception_{layers}", backbone, ("multi_grid",), end_points)


_NAS = (
    "nas_stem_output_num_conv_filters",
    "nas_use_classification_head",
    "nas_remove_os32_stride",
    "drop_path_keep_prob",
)
_JITNET = (
    "scale",
    "num_units",
    "filter_depth_multiplier",
    "use_separable_convolution",
    "use_batch_norm",
)
_V3_LARGE = partial(backbones.mobilenet_v3, backbones.V3_LARGE)
_V3_SMALL = partial(backbones.mobilenet_v3, backbones.V3_SMALL)

_VARIANTS = {
    "mobilenet_v2": _mobilenet("MobilenetV2", backbones.mobilenet_v2, 4, 7, 14),
    "mobilenet_v3_large_seg": _mobilenet("MobilenetV3", _V3_LARGE, 4, 7, 13),
    "mobilenet_v3_small_seg": _mobilenet("MobilenetV3", _V3_SMALL, 2, 4, 9),
    "mobilenet_edgetpu": _mobilenet("MobilenetEdgeTPU", backbones.mobilenet_edgetpu),
    **{f"resnet_v1_{n}": _resnet(n, beta=False) for n in backbones.RESNET_UNITS},
    **{f"resnet_v1_{n}_beta": _resnet(n, beta=True) for n in backbones.RESNET_UNITS},
    "xception_41": _xception(41, 2, 3),
    "xception_65": _xception(65, 2, 3),
    "xception_71": _xception(71, 3, 5),
    "nas_pnasnet": Variant("pnasnet", nas.pnasnet, _NAS, {4: "Stem", 8: "Cell_3", 16: "Cell_7"}),
    "nas_hnasnet": Variant("hnasnet", nas.hnasnet, _NAS, _at_strides("Cell_{}", 2, 5, 7)),
    "jitnet": Variant("ressep", None, _JITNET, {}, pad_value=_BLACK, mean=_BLACK, deviation=1.0),
}


def variants() -> list[str]:
    """Returns DeepLab's names for `model_variant`, sorted. It may also name any classifier."""
    return sorted(_VARIANTS)


def variant(name: str) -> Variant:
    """Returns the `Variant` of a name. An unknown one raises `UserError` with the nearest names."""
    if name in _VARIANTS:
        return _VARIANTS[name]
    if name not in registry.names() and not registry.is_hub_model(name):
        raise errors.unknown("model_variant", name, {*_VARIANTS, *registry.names()})
    return _from_classifier(registry.spec(name))


@lru_cache(4)
def _from_classifier(net: Backbone) -> Variant:
    if net.frames or not (scale := net.pixel_scale):
        cause = "takes video" if net.frames else "scales each image by its own statistics"
        raise UserError(f"{net.name} {cause}, and cannot segment. Give another --model_variant.")
    row = Variant(net.scope, None, (), {}, scale.mean, scale.mean, scale.deviation)
    if isinstance(net, HubBackbone) and (patch := net.patch_size):
        tokens = partial(any_backbone.transformer, net, patch)
        return dataclasses.replace(row, backbone=tokens, is_transformer=True)
    names = any_backbone.maps_by_stride(net)
    return dataclasses.replace(
        row,
        backbone=partial(any_backbone.convolutional, net, names),
        options=tuple(net.options.keys() & {"depth_multiplier"}),
        decoder_end_points={stride: f"stride_{stride}" for stride in sorted(names)[:-1]},
        stride=max(names),
    )
