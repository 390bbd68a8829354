"""NASNet-A and PNASNet-5: stacks of cells. Their variables have no root scope."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from slimtrain.errors import UserError
from slimtrain.layers import (
    BatchNorm,
    Scope,
    Tensor,
    activate,
    conv,
    dense,
    dropout,
    flatten,
    normalize,
    spatial_mean,
    variance_scaling,
)
from slimtrain.layers.dropout_layers import DropPath
from slimtrain.nets import heads
from slimtrain.nets.nasnet import cells
from slimtrain.nets.nasnet.cells import Cell, Map, bare
from slimtrain.nets.options import check_positive
from slimtrain.nets.registry import register


class Design(NamedTuple):
    """The cells of a net. Without a `reduction` cell, a normal cell takes the stride."""

    normal: Cell
    reduction: Cell | None
    imagenet_stem: bool = True


class Slot(NamedTuple):
    """A cell's place in the stack. `lookback` counts back to its second input."""

    scope: str
    end_point: str | None
    cell: Cell
    depth: int
    stride: int
    lookback: int = 2


def plan(design: Design, num_cells: int, depth: int, skip_reduction: bool) -> list[Slot]:
    """The cells in order. Each third of the stack halves the map and doubles the depth."""
    if num_cells < 3 or depth < 4:
        raise UserError("give a num_cells of at least 3, and a num_conv_filters of at least 4.")
    slots = []
    if design.imagenet_stem:
        cell = design.reduction or design.normal
        slots.append(Slot("cell_stem_0", None, cell, depth // 4, 2))
        slots.append(Slot("cell_stem_1", "Stem", cell, depth // 2, 2))
    reductions = [num_cells // 3, 2 * num_cells // 3]
    for i in range(num_cells):
        stride, lookback = 1, 2
        if i in reductions:
            depth *= 2
            if design.reduction:
                j = reductions.index(i)
                names = f"reduction_cell_{j}", f"Reduction_Cell_{j}"
                slots.append(Slot(*names, design.reduction, depth, 2))
                lookback = 3 if skip_reduction else 2
            else:
                stride = 2
        slots.append(Slot(f"cell_{i}", f"Cell_{i}", design.normal, depth, stride, lookback))
    return slots


def stem(s: Scope, x: Tensor, design: Design, depth: int, multiplier: float) -> Tensor:
    check_positive("stem_multiplier", multiplier)
    if design.imagenet_stem:
        x = conv(bare(s / "conv0"), x, int(32 * multiplier), 3, 2, padding="VALID")
        return normalize(s / "conv0_bn", x, activation=None)
    x = conv(bare(s / "l1_stem_3x3"), x, int(depth * multiplier), 3)
    return s.end_point(normalize(s / "l1_stem_bn", x, activation=None), "Stem")


class Stack:
    """Runs the cells of a plan, one after another."""

    def __init__(self, x: Tensor, size: int, keep_prob: float, total_training_steps: int) -> None:
        check_positive("total_training_steps", total_training_steps)
        self._maps = [Map(x)]
        self._size = size
        self._keep_prob = keep_prob
        self._total_training_steps = total_training_steps

    def run(self, s: Scope, slots: Sequence[Slot]) -> Tensor:
        maps = self._maps
        for slot in slots:
            before = maps[-slot.lookback] if len(maps) >= slot.lookback else None
            arguments = slot.cell, maps[-1], before, slot.depth, slot.stride, self._drop_path
            maps.append(cells.apply(s / slot.scope, *arguments))
            if slot.end_point:
                s.end_point(maps[-1].x, slot.end_point)
        return maps[-1].x

    def _drop_path(self, s: Scope, x: Tensor) -> Tensor:
        if self._keep_prob == 1:
            return x
        depth_ratio = len(self._maps) / self._size
        return DropPath(s.path, self._keep_prob, depth_ratio, self._total_training_steps)(x)


def aux_head(s: Scope, x: Tensor, num_classes: int) -> None:
    s = s / "aux_logits"
    x = heads.aux_pool(s, activate(s, x), "use_aux_head")
    x = normalize(s / "aux_bn0", conv(bare(s / "proj"), x, 128, 1))
    x = normalize(s / "aux_bn1", conv(bare(s / "Conv"), x, 768, x.shape[1:3], padding="VALID"))
    s.end_point(dense_logits(s, flatten(x), num_classes), "AuxLogits")


def dense_logits(s: Scope, x: Tensor, num_classes: int) -> Tensor:
    return dense(s / "FC", x, num_classes, activation=None, normalizer=None)


def nasnet(
    design: Design,
    s: Scope,
    x: Tensor,
    num_classes: int,
    *,
    num_cells: int,
    num_conv_filters: int,
    stem_multiplier: float,
    drop_path_keep_prob: float = 1.0,
    total_training_steps: int = 250_000,
    skip_reduction_layer_input: bool = False,
    use_aux_head: bool = True,
    dropout_keep_prob: float = 0.5,
    batch_norm_decay: float = 0.9997,
    batch_norm_epsilon: float = 0.001,
) -> Tensor:
    if skip_reduction_layer_input and not design.reduction:
        raise UserError("PNASNet has no reduction cell to skip. Drop skip_reduction_layer_input.")
    s = s.using(
        normalizer=BatchNorm(batch_norm_decay, batch_norm_epsilon, scale=True),
        weights_initializer=variance_scaling(mode="fan_out"),
    )
    slots = plan(design, num_cells, num_conv_filters, skip_reduction_layer_input)
    x = stem(s, x, design, num_conv_filters, stem_multiplier)
    stack = Stack(x, len(slots), drop_path_keep_prob, total_training_steps)
    # The auxiliary head reads the last cell before the second reduction.
    tapped = 2 * num_cells // 3 - 1
    split = [slot.scope for slot in slots].index(f"cell_{tapped}") + 1
    x = stack.run(s, slots[:split])
    if use_aux_head and num_classes:
        aux_head(s / f"aux_{tapped}", x, num_classes)
    x = stack.run(s, slots[split:])
    s = s / "final_layer"
    x = s.end_point(spatial_mean(activate(s, x), keepdims=False), "global_pool")
    if not num_classes:
        return x
    x = dropout(s / "dropout", x, dropout_keep_prob)
    return heads.predict(s, dense_logits(s, x, num_classes))


def variant(design: Design, count: int, filters: int, stem: float, **more: Any) -> partial[Tensor]:
    return partial(
        nasnet, design, num_cells=count, num_conv_filters=filters, stem_multiplier=stem, **more
    )


NASNET, PNASNET = Design(cells.NORMAL, cells.REDUCTION), Design(cells.PROGRESSIVE, None)
# The image size; the cells, their filters and the stem's multiplier.
IMAGENET_VARIANTS = {
    "nasnet_mobile": (224, variant(NASNET, 12, 44, 1.0)),
    "nasnet_large": (
        331,
        variant(NASNET, 18, 168, 3.0, drop_path_keep_prob=0.7, skip_reduction_layer_input=True),
    ),
    "pnasnet_mobile": (224, variant(PNASNET, 9, 54, 1.0)),
    "pnasnet_large": (331, variant(PNASNET, 12, 216, 3.0, drop_path_keep_prob=0.6)),
}
for name, (image_size, function) in IMAGENET_VARIANTS.items():
    register(name, function, scope="", image_size=image_size)

nasnet_cifar = partial(
    variant(NASNET._replace(imagenet_stem=False), 18, 32, 3.0),
    drop_path_keep_prob=0.6,
    total_training_steps=937_500,
    dropout_keep_prob=1.0,
    batch_norm_decay=0.9,
    batch_norm_epsilon=1e-5,
)
register("nasnet_cifar", nasnet_cifar, scope="", image_size=32, preprocessing="cifarnet")
