"""The options of a segmentation model, and the checks that do not depend on its variant."""

import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, Self

from slimtrain import errors
from slimtrain.errors import UserError
from slimtrain.layers import BatchNorm
from slimtrain.nets.options import (
    check_choice,
    check_kind,
    check_limit,
    check_positive,
    listed,
    positive_ints,
)
from slimtrain.nets.segmentation import cell_files

_SLOWEST_DECAY = 0.9997
_COUNTS = (
    "output_stride",
    "aspp_convs_filters",
    "decoder_filters",
    "logits_kernel_size",
    "nas_stem_output_num_conv_filters",
    "num_units",
)


@dataclasses.dataclass(frozen=True)
class ModelOptions:
    """The options of `nets.build_segmentation`, with the names and defaults of DeepLab's flags.

    `slimtrain train_segmentation --help` explains those flags. A list may be given as None or as
    its one item, and is kept as a tuple. A dense prediction cell's file is read at once and kept as
    its branches, so `ModelOptions(**dataclasses.asdict(options))` needs no file.
    """

    # The backbone.
    output_stride: int = 16
    multi_grid: Sequence[int] = ()
    depth_multiplier: float = 1.0
    divisible_by: int | None = None
    use_bounded_activation: bool = False
    nas_stem_output_num_conv_filters: int = 20
    nas_use_classification_head: bool = False
    nas_remove_os32_stride: bool = False
    # ASPP, or the dense prediction cell in its place.
    atrous_rates: Sequence[int] = ()
    aspp_with_batch_norm: bool = True
    aspp_with_separable_conv: bool = True
    aspp_with_concat_projection: bool = True
    aspp_with_squeeze_and_excitation: bool = False
    aspp_convs_filters: int = 256
    add_image_level_feature: bool = True
    image_pooling_crop_size: Sequence[int] = ()
    image_pooling_stride: Sequence[int] = (1, 1)
    image_se_uses_qsigmoid: bool = False
    dense_prediction_cell_json: Any = ()
    # The decoder and the logits.
    decoder_output_stride: Sequence[int] = ()
    decoder_use_separable_conv: bool = True
    decoder_use_sum_merge: bool = False
    decoder_filters: int = 256
    decoder_output_is_logits: bool = False
    logits_kernel_size: int = 1
    image_pyramid: Sequence[float] = ()
    merge_method: str = "max"
    prediction_with_upsampled_logits: bool = True
    # Training.
    fine_tune_batch_norm: bool = True
    batch_norm_decay: float = _SLOWEST_DECAY
    dropout_keep_prob: float = 0.9
    drop_path_keep_prob: float = 1.0
    total_training_steps: int = 30000
    # JITNet.
    scale: float = 1.0
    num_units: int = 1
    filter_depth_multiplier: float = 1.0
    use_separable_convolution: bool = False
    use_batch_norm: bool = True

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            check_kind(field.name, getattr(self, field.name), field.default)
            check_limit(field.name, getattr(self, field.name))
        for name, value in self._canonical().items():
            object.__setattr__(self, name, value)
        self._check_ranges()
        self._check_agreement()

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        """Returns the options that a dict states. An unknown name raises `UserError`."""
        known = [field.name for field in dataclasses.fields(cls)]
        for name in options.keys() - known:
            raise errors.unknown("model option", name, known)
        return cls(**options)

    def changed(self) -> list[str]:
        """Returns the names of the options that are not at their defaults."""
        return [f.name for f in dataclasses.fields(self) if getattr(self, f.name) != f.default]

    def batch_norm(self, decay: float = _SLOWEST_DECAY, epsilon: float = 1e-5) -> BatchNorm:
        """Returns a normalizer with this decay, or with `batch_norm_decay` if that is lower."""
        decay, frozen = min(decay, self.batch_norm_decay), not self.fine_tune_batch_norm
        return BatchNorm(decay, epsilon, scale=True, frozen_statistics=frozen)

    @property
    def activation(self) -> str:
        """The name of the activation in ASPP and the decoder."""
        return "relu6" if self.use_bounded_activation else "relu"

    def _canonical(self) -> dict[str, Any]:
        def ints(name: str, length: int | None = None) -> tuple[int, ...]:
            return positive_ints(name, getattr(self, name), length)

        return {
            **{
                name: ints(name) for name in ("multi_grid", "atrous_rates", "decoder_output_stride")
            },
            "image_pooling_crop_size": ints("image_pooling_crop_size", 2),
            "image_pooling_stride": ints("image_pooling_stride", 2) or (1, 1),
            "image_pyramid": positive_scales("image_pyramid", self.image_pyramid),
            "dense_prediction_cell_json": cell_files.load(self.dense_prediction_cell_json),
        }

    def _check_ranges(self) -> None:
        for name in (*_COUNTS, "divisible_by"):
            positive_ints(name, getattr(self, name), 1)
        for name in ("depth_multiplier", "filter_depth_multiplier"):
            check_positive(name, getattr(self, name))
        for name in ("dropout_keep_prob", "drop_path_keep_prob", "scale"):
            if not 0 < getattr(self, name) <= 1:
                raise UserError(f"{name} is {getattr(self, name)}. Give a number in (0, 1].")
        if not 0 <= self.batch_norm_decay <= _SLOWEST_DECAY:
            raise UserError(
                f"batch_norm_decay is {self.batch_norm_decay}. Give one in [0, {_SLOWEST_DECAY}]."
            )
        if self.drop_path_keep_prob < 1:
            check_positive("total_training_steps", self.total_training_steps)
        check_choice("merge_method", self.merge_method, ("max", "avg"))

    def _check_agreement(self) -> None:
        if self.logits_kernel_size != 1 and (self.aspp_with_batch_norm or not self.atrous_rates):
            raise UserError(
                "a logits_kernel_size above 1 needs atrous_rates and aspp_with_batch_norm=False. "
                "Set those, or leave it at 1."
            )
        if self.decoder_output_is_logits and not self.decoder_output_stride:
            raise UserError("decoder_output_is_logits needs a decoder. Set decoder_output_stride.")
        if self.dense_prediction_cell_json and not self.aspp_with_batch_norm:
            raise UserError("a dense prediction cell needs aspp_with_batch_norm. Leave that on.")
        if self.dense_prediction_cell_json and self.output_stride > 16:
            raise UserError("a dense prediction cell needs an output_stride of at most 16.")
        if len({f"{scale:.2f}" for scale in self.image_pyramid}) < len(self.image_pyramid):
            raise UserError(f"image_pyramid is {list(self.image_pyramid)}. Give each scale once.")


def positive_scales(option: str, value: Any) -> tuple[float, ...]:
    scales = listed(value)
    if not all(isinstance(s, numbers.Real) and 0 < float(s) < float("inf") for s in scales):
        raise UserError(f"{option} is {value!r}. Give numbers above 0.")
    return tuple(map(float, scales))
