"""The searched backbones: PNASNet (Liu et al. 2018) and Auto-DeepLab (Liu et al. 2019)."""

from collections.abc import Sequence
from functools import partial

import keras

from slimtrain.errors import UserError
from slimtrain.layers import Scope, Tensor, activate, conv_same, normalize, resize_like
from slimtrain.layers.dropout_layers import DropPath
from slimtrain.nets.nasnet import cells
from slimtrain.nets.nasnet.cells import MAX, Cell, Map, bare, identity
from slimtrain.nets.options import Atrous, check_choice
from slimtrain.nets.segmentation.model_options import ModelOptions


def atrous(size: int, s: Scope, x: Tensor, depth: int, stride: int) -> Tensor:
    """A convolution with dilation 2. With a stride, it downsamples first and is not dilated."""
    x = activate(s, x)
    x = x if stride == 1 else resize_like(x, x, 1 / stride)
    x = conv_same(bare(s / f"atrous_{size}x{size}"), x, depth, size, rate=2 // stride)
    return normalize(s / f"bn_atr_{size}x{size}", x, activation=None)


SEP3, SEP5, SEP7 = (partial(cells.separable, size, explicit_padding=True) for size in (3, 5, 7))
ATROUS3, ATROUS5 = partial(atrous, 3), partial(atrous, 5)

PROGRESSIVE = Cell(
    [
        ((SEP5, 1), (MAX, 1)),
        ((SEP7, 0), (MAX, 0)),
        ((SEP5, 0), (SEP3, 0)),
        ((SEP3, 4), (MAX, 0)),
        ((SEP3, 1), (identity, 0)),
    ],
    first_output=2,
)
HIERARCHICAL = Cell(
    [
        ((ATROUS5, 1), (SEP3, 0)),
        ((SEP3, 1), (ATROUS3, 0)),
        ((SEP3, 3), (SEP3, 1)),
        ((SEP5, 4), (SEP5, 2)),
        ((SEP5, 3), (ATROUS5, 5)),
    ],
    first_output=2,
)


def pnasnet(s: Scope, x: Tensor, options: ModelOptions) -> Tensor:
    strides = [min(stride, options.output_stride) for stride in (8, 16, 32) for _ in range(4)]
    return _network(s, x, PROGRESSIVE, strides, options)


def hnasnet(s: Scope, x: Tensor, options: ModelOptions) -> Tensor:
    return _network(s, x, HIERARCHICAL, (4, 4, 4, 8, 16, 8, 16, 16, 32, 32, 16, 8), options)


def _network(
    s: Scope, images: Tensor, cell: Cell, strides: Sequence[int], options: ModelOptions
) -> Tensor:
    """Stacks the cells. `strides` has each one's output stride, which also scales its depth."""
    _check(options, strides[-1])
    s = s.using(
        normalizer=options.batch_norm(epsilon=1e-3),
        weights_initializer=keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform"),
    )
    before, x = _stem(s, images)
    most = 16 if options.nas_remove_os32_stride else 32
    for i, (previous, stride) in enumerate(zip((4, *strides), strides, strict=False)):
        change = min(stride, most) / min(previous, most)
        last = resize_like(x, images, 1 / stride) if change < 1 else x
        depth = options.nas_stem_output_num_conv_filters * stride // 4
        inputs = Map(last), Map(resize_like(before, last))
        drop_path = partial(_drop_path, options, (i + 1) / len(strides))
        step = 2 if change > 1 else 1
        before, x = x, cells.apply(s / f"cell_{i}", cell, *inputs, depth, step, drop_path).x
        s.end_point(x, f"Cell_{i}")
    x = activate(s, x)
    if options.nas_use_classification_head:
        return _classification_head(s, x, strides[-1], options.output_stride)
    return x


def _check(options: ModelOptions, last_stride: int) -> None:
    check_choice("output_stride", options.output_stride, (8, 16, 32))
    reached = options.output_stride == last_stride or options.nas_use_classification_head
    if not reached and options.add_image_level_feature and options.aspp_with_batch_norm:
        raise UserError(f"this backbone ends at stride {last_stride}. Set output_stride to that.")


def _stem(s: Scope, x: Tensor) -> tuple[Tensor, Tensor]:
    x = activate(s, _conv(s, ("conv0", "conv0_bn"), x, 64, 3, 2))
    before = _conv(s, ("conv1", "conv1_bn"), x, 64, 3)
    x = _conv(s, ("conv2", "conv2_bn"), activate(s, before), 128, 3, 2)
    return before, s.end_point(x, "Stem")


def _classification_head(s: Scope, x: Tensor, stride: int, output_stride: int) -> Tensor:
    """The layers that ImageNet's checkpoints have after the cells."""
    dilation = Atrous(output_stride, stride)
    for target in (t for t in (16, 32) if t > stride):
        name = f"downsample_os{target}"
        step, rate = dilation.advance(2)
        # Unlike elsewhere, the layer that gives up its stride is itself dilated.
        x = _conv(s, (f"{name}_conv", f"{name}_bn"), x, 32 * target, 3, step, rate * 2 // step)
        x = activate(s, s.end_point(x, name))
    x = _conv(s, ("classification_head_conv", "classification_head_bn"), x, 2048, 1)
    return activate(s, s.end_point(x, "classification_head"))


def _conv(
    s: Scope, names: Sequence[str], x: Tensor, depth: int, size: int, stride: int = 1, rate: int = 1
) -> Tensor:
    x = conv_same(bare(s / names[0]), x, depth, size, stride, rate=rate)
    return normalize(s / names[1], x, activation=None)


def _drop_path(options: ModelOptions, depth_ratio: float, s: Scope, x: Tensor) -> Tensor:
    if options.drop_path_keep_prob == 1 or not options.fine_tune_batch_norm:
        return x
    keep_prob, steps = options.drop_path_keep_prob, options.total_training_steps
    return DropPath(s.path, keep_prob, depth_ratio, steps)(x)
