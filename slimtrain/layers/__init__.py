"""`Scope`, and the Keras layers that carry slim's variable names."""

from slimtrain.layers import keras_names
from slimtrain.layers.activations import prelu
from slimtrain.layers.base import ScopedLayer, SteppedLayer, find_layers, serializable
from slimtrain.layers.functions import (
    activate,
    avg_pool,
    concat,
    conv,
    conv_same,
    conv_transpose,
    dense,
    depthwise_conv,
    dropout,
    fixed_padding,
    flatten,
    max_pool,
    normalize,
    recorded,
    separable_conv,
    softmax,
    spatial_mean,
)
from slimtrain.layers.group_norm import GroupNorm, InstanceNorm, LayerNorm
from slimtrain.layers.initializers import constant, truncated_normal, variance_scaling
from slimtrain.layers.net_model import Net
from slimtrain.layers.normalization import BatchNorm, BatchNormalization
from slimtrain.layers.regularizers import l1_regularizer, l2_regularizer
from slimtrain.layers.resize import resize_bilinear, resize_like, resize_nearest, scale_dimension
from slimtrain.layers.scope import Scope, Tensor

keras_names.register()

__all__ = [
    "BatchNorm",
    "BatchNormalization",
    "GroupNorm",
    "InstanceNorm",
    "LayerNorm",
    "Net",
    "Scope",
    "ScopedLayer",
    "SteppedLayer",
    "Tensor",
    "activate",
    "avg_pool",
    "concat",
    "constant",
    "conv",
    "conv_same",
    "conv_transpose",
    "dense",
    "depthwise_conv",
    "dropout",
    "find_layers",
    "fixed_padding",
    "flatten",
    "l1_regularizer",
    "l2_regularizer",
    "max_pool",
    "normalize",
    "prelu",
    "recorded",
    "resize_bilinear",
    "resize_like",
    "resize_nearest",
    "scale_dimension",
    "separable_conv",
    "serializable",
    "softmax",
    "spatial_mean",
    "truncated_normal",
    "variance_scaling",
]
