"""The flags that define a segmentation model and its input. A run's run.yaml hands them on."""

import dataclasses

from slimtrain import limits
from slimtrain.flags.declaring import Options, flag
from slimtrain.flags.effects import always, when


@dataclasses.dataclass(frozen=True, kw_only=True)
class Backbone(Options):
    """Backbone"""

    model_variant: str = flag(
        "mobilenet_v2", "The backbone: DeepLab's, jitnet, any classifier, or hf://OWNER/NAME."
    )
    output_stride: int = flag(16, "The image's size over that of the backbone's map.", at_least=1)
    multi_grid: tuple[int, ...] | None = flag(
        None, "The rates of the units of a ResNet's or Xception's last block.", repeated=True
    )
    depth_multiplier: float = flag(1.0, "Scales a MobileNet's channels.")
    divisible_by: int | None = flag(None, "Rounds MobileNet V2's channels to multiples of this.")
    use_bounded_activation: bool = flag(False, "ReLU6 in place of ReLU, which suits quantisation.")
    nas_stem_output_num_conv_filters: int = flag(20, "The width of a NAS backbone.")
    nas_use_classification_head: bool = flag(False, "Ends a NAS backbone as its classifier ends.")
    nas_remove_os32_stride: bool = flag(False, "Leaves the last stride out of that ending.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Context(Options):
    """Atrous spatial pyramid pooling (ASPP)"""

    atrous_rates: tuple[int, ...] | None = flag(
        None, "A branch for each rate: 6,12,18 at stride 16, and 12,24,36 at 8.", repeated=True
    )
    aspp_convs_filters: int = flag(256, "The channels of each branch.")
    aspp_with_batch_norm: bool = flag(
        True, "Without it, the logits take ASPP's place (DeepLab v2)."
    )
    aspp_with_separable_conv: bool = flag(True, "Makes the atrous branches separable.")
    aspp_with_concat_projection: bool = flag(True, "Joins the branches with a 1x1 convolution.")
    aspp_with_squeeze_and_excitation: bool = flag(False, "The image-level feature gates the rest.")
    image_se_uses_qsigmoid: bool = flag(False, "That gate is a hard sigmoid.")
    add_image_level_feature: bool = flag(True, "Adds a branch that averages the whole map.")
    image_pooling_crop_size: tuple[int, int] | None = flag(
        None, "Averages windows of so many pixels, and not the whole map.", repeated=True
    )
    image_pooling_stride: tuple[int, int] = flag((1, 1), "Those windows' stride.", repeated=True)
    dense_prediction_cell_json: str = flag(
        "", "A file with a searched cell, in ASPP's place.", is_path=True
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Decoder(Options):
    """Decoder and logits"""

    decoder_output_stride: tuple[int, ...] | None = flag(
        None, "The stride of each stage of the decoder, such as 4. Empty for no decoder."
    )
    decoder_filters: int = flag(256, "The decoder's channels.")
    decoder_use_separable_conv: bool = flag(True, "Makes its convolutions separable.")
    decoder_use_sum_merge: bool = flag(False, "Adds the backbone's map, and does not concatenate.")
    decoder_output_is_logits: bool = flag(False, "The decoder's channels are the classes.")
    logits_kernel_size: int = flag(1, "The size of the last convolution.")
    image_pyramid: tuple[float, ...] | None = flag(
        None, "Runs the net at each of these scales, in training too.", repeated=True
    )
    merge_method: str = flag("max", "How their logits are joined.", choices=("max", "avg"))
    prediction_with_upsampled_logits: bool = flag(True, "Resizes the logits, and not the labels.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class JitNet(Options):
    """JITNet"""

    scale: float = flag(1.0, "Shrinks the image by this factor first.")
    num_units: int = flag(1, "The units in each block.")
    filter_depth_multiplier: float = flag(1.0, "Scales the channels.")
    use_separable_convolution: bool = flag(False, "Makes the units separable.")
    use_batch_norm: bool = flag(True, "Without it, layer norm.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Net(Backbone, Context, Decoder, JitNet):
    """All that shapes a net. Each flag but `model_variant` is one of its options."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Resizing(Options):
    """Resizing, before any crop"""

    min_resize_value: int | None = flag(
        None, "Brings the shorter side to this.", at_least=1, at_most=limits.IMAGE_SIDE
    )
    max_resize_value: int | None = flag(None, "Keeps the longer side within this.", at_least=1)
    resize_factor: int | None = flag(
        None, "Makes each side a multiple of it, plus 1.", at_least=1, at_most=limits.IMAGE_SIDE
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Model(Net, Resizing):
    """A net and its input."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class LargeImages(Options):
    """Large images"""

    largest_side: int | None = flag(
        None,
        "To validate and predict, scales larger images down to this longer side; 0 for never. "
        "Unset, that of the training images or of the crop.",
        at_least=0,
        refused=when(lambda o: o.largest_side and o.min_resize_value, "with --min_resize_value"),
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Common(LargeImages, Model):
    """Shared by DeepLab's four programs"""

    label_weights: tuple[float, ...] | None = flag(
        None,
        "In training, the weight of each class in the loss.",
        at_least=0,
        repeated=True,
        idle=always("outside training"),
    )
    batch_norm_decay: float = flag(
        0.9997,
        "In training, caps the decay of the moving statistics.",
        at_least=0,
        at_most=1,
        idle=always("outside training"),
    )
    keep_aspect_ratio: bool = flag(
        True,
        "Has no effect, as in DeepLab: resizing always keeps it.",
        idle=always("here, as it had none in DeepLab"),
    )
    quantize_delay_step: int = flag(
        -1, "From 0 on, quantises to 8 bits. In training, the step at which that begins."
    )
