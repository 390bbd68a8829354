"""The layers between a net's last feature map and its logits."""

from collections.abc import Sequence

from slimtrain.errors import UserError
from slimtrain.layers import Scope, Tensor, avg_pool, conv, dropout, recorded, softmax, spatial_mean
from slimtrain.layers.squeeze import SpatialSqueeze

__all__ = ["clipped_window", "conv_logits", "predict", "squeeze"]


def clipped_window(x: Tensor, size: int | Sequence[int]) -> list[int]:
    """A window, cut to the map. A side of unknown length is taken to be long enough."""
    sizes = (size, size) if isinstance(size, int) else size
    return [min(side or most, most) for side, most in zip(x.shape[1:-1], sizes, strict=True)]


def final_pool(
    s: Scope, x: Tensor, size: int, global_pool: bool, stride: int = 2, name: str = "AvgPool_1a"
) -> Tensor:
    """Averages the whole map, or windows of the size that the net's own images leave."""
    if global_pool:
        return s.end_point(spatial_mean(x), "global_pool")
    x = avg_pool(s / name, x, clipped_window(x, size), stride, padding="VALID")
    return s.end_point(x, name)


def aux_pool(s: Scope, x: Tensor, option: str, any_size: bool = False) -> Tensor:
    """The pool that opens an auxiliary head. `option` is the one that leaves the head out."""
    sides = x.shape[1:3]
    if None in sides and not any_size:
        raise UserError(
            f"{s.path} needs images of a fixed size. Give a full input_shape, or set the net's "
            f"option {option}=False."
        )
    if clipped_window(x, 5) != [5, 5]:
        raise UserError(
            f"the images are too small for {s.path}, which needs a 5x5 map and gets {sides[0]}x"
            f"{sides[1]}. Use a larger image size, or set the net's option {option}=False."
        )
    return avg_pool(s / "AvgPool_1a_5x5", x, 5, 3, padding="VALID")


def conv_logits(s: Scope, x: Tensor, num_classes: int) -> Tensor:
    """A 1x1 convolution with biases and nothing after it."""
    return conv(s, x, num_classes, 1, activation=None, normalizer=None)


def squeeze(s: Scope, x: Tensor, spatial_squeeze: bool = True) -> Tensor:
    """Drops the height and the width of a 1x1 map, unless `spatial_squeeze` is False."""
    return SpatialSqueeze((s / "SpatialSqueeze").path)(x) if spatial_squeeze else x


def predict(s: Scope, logits: Tensor) -> Tensor:
    """Records the end points `Logits` and `Predictions`, and returns the logits."""
    s.end_point(logits, "Logits")
    s.end_point(softmax(logits), "Predictions")
    return logits


def after_fc6(
    s: Scope,
    x: Tensor,
    num_classes: int,
    dropout_keep_prob: float,
    global_pool: bool,
    spatial_squeeze: bool,
) -> Tensor:
    """The last two fully connected layers of AlexNet, OverFeat and VGG, as convolutions."""
    x = recorded(conv, s / "fc7", dropout(s / "dropout6", x, dropout_keep_prob), 4096, 1)
    if global_pool:
        x = s.end_point(spatial_mean(x), "global_pool")
    if not num_classes:
        return x
    x = dropout(s / "dropout7", x, dropout_keep_prob)
    s = s.using(biases_initializer="zeros") / "fc8"
    return s.end_point(squeeze(s, conv_logits(s, x, num_classes), spatial_squeeze))
