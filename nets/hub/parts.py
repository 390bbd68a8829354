"""What the families have in common: PyTorch's padding and batch norm, and their end points."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from slimtrain import layers
from slimtrain.layers import Scope, Tensor

# A model's `config.json`.
Config: TypeAlias = Mapping[str, Any]


def with_batch_norm(s: Scope, epsilon: float = 1e-5, **defaults: Any) -> Scope:
    # The fused layer would raise an epsilon of 1e-5 a little, which shows in the logits.
    norm = layers.BatchNorm(decay=0.9, epsilon=epsilon, scale=True, fused=False)
    initializer = layers.variance_scaling()
    return s.using(normalizer=norm, weights_initializer=initializer, **defaults)


def max_pool(s: Scope, x: Tensor) -> Tensor:
    """Halves a map by windows of 3x3 around its even pixels, as PyTorch does."""
    if s.activation == "relu":  # Zeros at the edge then never win.
        return layers.max_pool(s, layers.fixed_padding(x, 3), 3, padding="VALID")
    return layers.max_pool(s / "even", layers.max_pool(s, x, 3, 1), 1)


def at_stride(s: Scope, x: Tensor, stride: int) -> Tensor:
    """Records the last map that is `stride` times smaller than the image."""
    return s.end_point(x, f"stride_{stride}")


def pooled(s: Scope, x: Tensor, keepdims: bool = False) -> Tensor:
    """Records the last map of all, and returns its mean."""
    return layers.spatial_mean(s.end_point(x, "body"), keepdims)
