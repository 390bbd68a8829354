"""Checks a segmentation model's options against its variant, and warns of ineffective ones."""

from collections.abc import Iterator

from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.nets.options import check_choice, positive_ints
from slimtrain.nets.segmentation.decoder import PIXEL_STRIDES
from slimtrain.nets.segmentation.model_options import ModelOptions
from slimtrain.nets.segmentation.table import variant, variants

_GATE = ("aspp_with_squeeze_and_excitation", "image_se_uses_qsigmoid")
_IMAGE_FEATURE = (*_GATE, "image_pooling_stride")
_ASPP = (
    *_IMAGE_FEATURE,
    "add_image_level_feature",
    "aspp_with_separable_conv",
    "aspp_with_concat_projection",
    "aspp_convs_filters",
)
_DECODER = ("decoder_use_separable_conv", "decoder_use_sum_merge", "decoder_filters")
_WINDOW = "image_pooling_crop_size"
_HEAD = (
    *_ASPP,
    *_DECODER,
    _WINDOW,
    "atrous_rates",
    "aspp_with_batch_norm",
    "dense_prediction_cell_json",
    "decoder_output_stride",
    "use_bounded_activation",
)


def check(name: str, num_classes: int, options: ModelOptions) -> None:
    if not positive_ints("num_classes", num_classes, 1):
        raise UserError("a segmentation model needs num_classes. Give the number of classes.")
    _check_variant(name, options)
    if options.decoder_output_is_logits and options.decoder_filters != num_classes:
        raise UserError(
            f"with decoder_output_is_logits, decoder_filters ({options.decoder_filters}) is the "
            f"number of classes. Set decoder_filters={num_classes}."
        )
    is_gated = options.aspp_with_squeeze_and_excitation and options.add_image_level_feature
    if is_gated and options.atrous_rates and not options.aspp_with_concat_projection:
        raise UserError(
            "aspp_with_squeeze_and_excitation cannot gate several branches side by side. Leave out "
            "atrous_rates, or set aspp_with_concat_projection=True."
        )
    # DeepLab's own documents combine such flags, so they are not refused.
    for names, reason in _ineffective_options(name, options):
        for option in (option for option in options.changed() if option in names):
            log.warning("%s has no effect %s.", option, reason)


def _check_variant(name: str, options: ModelOptions) -> None:
    row = variant(name)
    foreign = {option for other in variants() for option in variant(other).options}
    foreign = foreign.union(() if row.backbone else _HEAD).difference(row.options)
    for option in (option for option in options.changed() if option in foreign):
        raise UserError(f"{name} has no option {option}. Leave it out, or change model_variant.")
    if row.stride and "output_stride" in options.changed() and options.output_stride != row.stride:
        raise UserError(f"{name} keeps its own stride of {row.stride}. Leave output_stride out.")
    strides = sorted({*row.decoder_end_points, *(PIXEL_STRIDES if row.is_classifier else ())})
    for stride in options.decoder_output_stride:
        if not strides:
            raise UserError(f"{name} has no decoder. Leave decoder_output_stride empty.")
        check_choice("decoder_output_stride", stride, strides)


def _ineffective_options(name: str, options: ModelOptions) -> Iterator[tuple[tuple[str, ...], str]]:
    if not variant(name).backbone:
        yield ("output_stride",), f"on {name}"
    if options.dense_prediction_cell_json:
        yield (*_ASPP, "atrous_rates"), "with a dense prediction cell"
    elif not options.aspp_with_batch_norm:
        yield (*_ASPP, _WINDOW), "without aspp_with_batch_norm"
    elif not options.add_image_level_feature:
        yield (*_IMAGE_FEATURE, _WINDOW), "without add_image_level_feature"
    elif not options.aspp_with_squeeze_and_excitation:
        yield _GATE, "without aspp_with_squeeze_and_excitation"
    if not options.decoder_output_stride:
        yield _DECODER, "without decoder_output_stride"
    if not options.fine_tune_batch_norm:
        yield ("drop_path_keep_prob", "batch_norm_decay"), "without fine_tune_batch_norm"
    if len(options.image_pyramid) < 2:
        yield ("merge_method",), "without an image_pyramid"
