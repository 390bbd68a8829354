"""The optimizers of TensorFlow 1: their arguments, their arithmetic and the names of their slots.

Keras's optimizers of the same names compute something else. These call the original kernels. An
optimizer is only a description; the train step owns its state.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

import tensorflow as tf

from slimtrain.errors import UserError

# A number, or a function of the global step.
LearningRate: TypeAlias = float | Callable[[tf.Tensor], Any]


class Slot(NamedTuple):
    """State of a variable's shape, saved as `<variable>/<name>`; a name used twice gains `_1`."""

    argument: str
    name: str
    initial_value: float = 0.0


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """Describes one call of `tf.raw_ops.ResourceApply<kernel>` for each variable."""

    learning_rate: LearningRate

    # The kernel's own words for the learning rate and the gradient.
    rate_argument: ClassVar[str] = "lr"
    gradient_argument: ClassVar[str] = "grad"

    @property
    def kernel(self) -> str:
        return type(self).__name__

    def slots(self) -> Sequence[Slot]:
        return ()

    def powers(self) -> dict[str, float]:
        """Scalars that start at a value and are multiplied by it after each step."""
        return {}

    def constants(self) -> dict[str, Any]:
        return {}

    def rate_at(self, step: Any) -> tf.Tensor:
        rate = self.learning_rate
        return tf.cast(rate(step) if callable(rate) else rate, tf.float32)

    def apply(self, variable: tf.Variable, gradient: Any, rate: tf.Tensor, **state: Any) -> None:
        """Updates one variable. `state` holds the handles of its slots, and the powers."""
        arguments = state | self.constants() | {"var": variable.handle}
        arguments[self.rate_argument] = tf.cast(rate, variable.dtype)
        arguments["use_locking"] = getattr(self, "use_locking", False)
        sparse_kernel = getattr(tf.raw_ops, f"ResourceSparseApply{self.kernel}", None)
        if isinstance(gradient, tf.IndexedSlices) and sparse_kernel:
            gradient = merge_duplicates(gradient)
            sparse_kernel(grad=gradient.values, indices=gradient.indices, **arguments)
        else:
            arguments[self.gradient_argument] = tf.convert_to_tensor(gradient)
            getattr(tf.raw_ops, f"ResourceApply{self.kernel}")(**arguments)


def merge_duplicates(gradient: tf.IndexedSlices) -> tf.IndexedSlices:
    """Sums the slices of a sparse gradient that belong to the same row."""
    rows, positions = tf.unique(gradient.indices)
    values = tf.math.unsorted_segment_sum(gradient.values, positions, tf.size(rows))
    return tf.IndexedSlices(values, rows, gradient.dense_shape)


@dataclasses.dataclass(frozen=True)
class GradientDescent(Optimizer):
    """`w -= rate * g`"""

    use_locking: bool = False
    name: str = "GradientDescent"

    rate_argument = "alpha"
    gradient_argument = "delta"


@dataclasses.dataclass(frozen=True)
class Momentum(Optimizer):
    """`a = momentum * a + g;  w -= rate * a`"""

    momentum: float
    use_locking: bool = False
    name: str = "Momentum"
    use_nesterov: bool = False

    def slots(self) -> Sequence[Slot]:
        return [Slot("accum", self.name)]

    def constants(self) -> dict[str, Any]:
        return {"momentum": self.momentum, "use_nesterov": self.use_nesterov}


@dataclasses.dataclass(frozen=True)
class RMSProp(Optimizer):
    """`s = decay * s + (1 - decay) * g^2;  m = momentum * m + rate * g / sqrt(s + eps);  w -= m`

    `s` starts at 1.
    """

    decay: float = 0.9
    momentum: float = 0.0
    epsilon: float = 1e-10
    use_locking: bool = False
    centered: bool = False
    name: str = "RMSProp"

    @property
    def kernel(self) -> str:
        return "CenteredRMSProp" if self.centered else "RMSProp"

    def slots(self) -> Sequence[Slot]:
        mean = [Slot("mg", self.name)] if self.centered else []
        return [Slot("ms", self.name, 1.0), *mean, Slot("mom", self.name)]

    def constants(self) -> dict[str, Any]:
        return {"rho": self.decay, "momentum": self.momentum, "epsilon": self.epsilon}


@dataclasses.dataclass(frozen=True)
class Adam(Optimizer):
    """`w -= rate * sqrt(1 - beta2^t) / (1 - beta1^t) * m / (sqrt(v) + epsilon)`"""

    learning_rate: LearningRate = 0.001
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    use_locking: bool = False
    name: str = "Adam"

    def slots(self) -> Sequence[Slot]:
        return [Slot("m", self.name), Slot("v", self.name)]

    def powers(self) -> dict[str, float]:
        return {"beta1_power": self.beta1, "beta2_power": self.beta2}

    def constants(self) -> dict[str, Any]:
        return {"beta1": self.beta1, "beta2": self.beta2, "epsilon": self.epsilon}


@dataclasses.dataclass(frozen=True)
class AdamW(Adam):
    """`w -= rate * weight_decay * w`, and then Adam's step (Loshchilov and Hutter 2019).

    Only kernels decay: variables of two axes or more, so no bias and no parameter of a norm. Build
    the model without `weight_decay`, whose L2 term would join the loss as well.
    """

    weight_decay: float = 0.01

    @property
    def kernel(self) -> str:
        return "Adam"

    def apply(self, variable: tf.Variable, gradient: Any, rate: tf.Tensor, **state: Any) -> None:
        if self.weight_decay and variable.shape.rank > 1:
            share = tf.cast(rate * self.weight_decay, variable.dtype)
            tf.raw_ops.AssignSubVariableOp(resource=variable.handle, value=share * variable)
        super().apply(variable, gradient, rate, **state)


@dataclasses.dataclass(frozen=True)
class Adagrad(Optimizer):
    """`a += g^2;  w -= rate * g / sqrt(a)`"""

    initial_accumulator_value: float = 0.1
    use_locking: bool = False
    name: str = "Adagrad"

    def __post_init__(self) -> None:
        if self.initial_accumulator_value <= 0:
            raise UserError("Adagrad divides by its initial_accumulator_value. Give one above 0.")

    def slots(self) -> Sequence[Slot]:
        return [Slot("accum", self.name, self.initial_accumulator_value)]


@dataclasses.dataclass(frozen=True)
class Adadelta(Optimizer):
    """`w -= rate * g * rms(updates) / rms(g)`, both means decaying by `rho`."""

    learning_rate: LearningRate = 0.001
    rho: float = 0.95
    epsilon: float = 1e-8
    use_locking: bool = False
    name: str = "Adadelta"

    def slots(self) -> Sequence[Slot]:
        return [Slot("accum", self.name), Slot("accum_update", self.name)]

    def constants(self) -> dict[str, Any]:
        return {"rho": self.rho, "epsilon": self.epsilon}


@dataclasses.dataclass(frozen=True)
class Ftrl(Optimizer):
    """Follow the regularised leader (McMahan et al. 2013). Its first step discards the weights."""

    learning_rate_power: float = -0.5
    initial_accumulator_value: float = 0.1
    l1_regularization_strength: float = 0.0
    l2_regularization_strength: float = 0.0
    use_locking: bool = False
    name: str = "Ftrl"
    accum_name: str | None = None
    linear_name: str | None = None
    l2_shrinkage_regularization_strength: float = 0.0

    def __post_init__(self) -> None:
        strengths = [value for name, value in self.constants().items() if name != "lr_power"]
        if self.learning_rate_power > 0 or min(self.initial_accumulator_value, *strengths) < 0:
            raise UserError(
                "Ftrl needs a learning_rate_power of at most 0, and an initial accumulator and "
                "regularisation strengths of at least 0."
            )

    @property
    def kernel(self) -> str:
        return "FtrlV2" if self.l2_shrinkage_regularization_strength else "Ftrl"

    def slots(self) -> Sequence[Slot]:
        return [
            Slot("accum", self.accum_name or self.name, self.initial_accumulator_value),
            Slot("linear", self.linear_name or self.name),
        ]

    def constants(self) -> dict[str, Any]:
        shrinkage = self.l2_shrinkage_regularization_strength
        return {
            "l1": self.l1_regularization_strength,
            "l2": self.l2_regularization_strength,
            "lr_power": self.learning_rate_power,
        } | ({"l2_shrinkage": shrinkage} if shrinkage else {})
