"""The optimizers of TensorFlow 1: their arguments, their arithmetic and the names of their slots.

Keras's optimizers of the same names compute something else. These call the original kernels. An
optimizer is only a description; the train step owns its state.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

import tensorflow as tf

from slimtrain.errors import UserError

__all__ = ["Adadelta", "Adagrad", "Adam", "AdamW", "Ftrl", "GradientDescent", "Momentum", "RMSProp"]

# A number, or a function of the global step.
LearningRate: TypeAlias = float | Callable[[tf.Tensor], Any]


class Slot(NamedTuple):
    """A variable of an optimizer's own, kept for each trained variable and in its shape.

    Attributes:
        argument: The kernel's argument that takes it.
        name: It is saved as `<variable>/<name>`. A name that is used twice gains `_1`.
        initial_value: What it is filled with at the start.
    """

    argument: str
    name: str
    initial_value: float = 0.0


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """The base of the optimizers: settings for a kernel of TensorFlow 1, to give to an `Update`.

    It holds no state, which belongs to the train step. Each subclass takes the arguments of its
    namesake in `tf.compat.v1.train`. In their formulas `w` is a variable and `g` its gradient.

    Attributes:
        learning_rate: A number, or a function of the global step.
    """

    learning_rate: LearningRate

    # The kernel's own words for the learning rate and the gradient.
    rate_argument: ClassVar[str] = "lr"
    gradient_argument: ClassVar[str] = "grad"

    @property
    def kernel(self) -> str:
        """The op that updates a variable is `tf.raw_ops.ResourceApply<kernel>`."""
        return type(self).__name__

    def slots(self) -> Sequence[Slot]:
        """Returns the state that is kept for each trained variable."""
        return ()

    def powers(self) -> dict[str, float]:
        """Returns, by name, scalars that start at a value and are multiplied by it at each step."""
        return {}

    def constants(self) -> dict[str, Any]:
        """Returns the kernel's arguments that never change, by name."""
        return {}

    def rate_at(self, step: Any) -> tf.Tensor:
        """Returns the learning rate at a global step, as a float32 tensor."""
        rate = self.learning_rate
        return tf.cast(rate(step) if callable(rate) else rate, tf.float32)

    def apply(self, variable: tf.Variable, gradient: Any, rate: tf.Tensor, **state: Any) -> None:
        """Updates one variable. `state` holds the handles of its slots, and the powers."""
        arguments = state | self.constants() | {"var": variable.handle}
        arguments[self.rate_argument] = tf.cast(rate, variable.dtype)
        arguments["use_locking"] = getattr(self, "use_locking", False)
        arguments[self.gradient_argument] = tf.convert_to_tensor(gradient)
        is_lazy = hasattr(tf.raw_ops, f"ResourceSparseApply{self.kernel}")
        rows = gradient.indices if isinstance(gradient, tf.IndexedSlices) and is_lazy else None
        handles = [variable.handle, *(state[slot.argument] for slot in self.slots())]
        with contextlib.nullcontext() if rows is None else _only_rows(rows, variable, handles):
            getattr(tf.raw_ops, f"ResourceApply{self.kernel}")(**arguments)


@contextlib.contextmanager
def _only_rows(rows: tf.Tensor, like: tf.Variable, handles: Sequence[tf.Tensor]) -> Iterator[None]:
    """After the block, restores all rows of the variables except `rows`.

    That makes a dense kernel do the work of a sparse one, which neither a GPU nor XLA has.
    """

    def read(handle: tf.Tensor) -> tf.Tensor:
        return tf.raw_ops.ReadVariableOp(resource=handle, dtype=like.dtype)

    counts = tf.math.unsorted_segment_sum(tf.ones_like(rows, tf.float32), rows, like.shape[0])
    is_named = tf.reshape(counts > 0, [-1] + [1] * (like.shape.rank - 1))
    before = list(map(read, handles))
    yield
    for handle, old in zip(handles, before, strict=True):
        tf.raw_ops.AssignVariableOp(resource=handle, value=tf.where(is_named, read(handle), old))


@dataclasses.dataclass(frozen=True)
class GradientDescent(Optimizer):
    """Plain gradient descent: `w -= learning_rate * g`, for a variable `w` and its gradient `g`.

    `learning_rate` is a number, or a function of the global step such as those of `schedules`.
    """

    use_locking: bool = False
    name: str = "GradientDescent"

    rate_argument = "alpha"
    gradient_argument = "delta"


@dataclasses.dataclass(frozen=True)
class Momentum(Optimizer):
    """Gradient descent with momentum, as `tf.compat.v1.train.MomentumOptimizer`.

    `a = momentum * a + g`, and then `w -= learning_rate * a`. With `use_nesterov`, the step is
    `learning_rate * (g + momentum * a)`. `a` is saved as `<variable>/<name>`.
    """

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
    """RMSProp, as `tf.compat.v1.train.RMSPropOptimizer`. Keras's gives other numbers.

    `s = decay * s + (1 - decay) * g^2`, `m = momentum * m + learning_rate * g / sqrt(s + epsilon)`,
    and then `w -= m`. `s` starts at 1. `centered` subtracts the square of the gradient's moving
    mean from `s`. The slots are saved as `<variable>/<name>`, `<name>_1` and so on.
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
    """Adam (Kingma and Ba 2015), as `tf.compat.v1.train.AdamOptimizer`.

    At step `t`, `w -= learning_rate * sqrt(1 - beta2^t) / (1 - beta1^t) * m / (sqrt(v) + epsilon)`.
    `m` and `v` are moving means of `g` and `g^2`, which decay by `beta1` and `beta2`. They are
    saved as `<variable>/<name>` and `<variable>/<name>_1`.
    """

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
    """Adam with decoupled weight decay (Loshchilov and Hutter 2019).

    `w -= learning_rate * weight_decay * w`, and then comes `Adam`'s step. Only kernels decay:
    variables of two axes or more, so no bias and no parameter of a norm. Build the model without
    `weight_decay`, whose L2 term would join the loss as well.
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
    """Adagrad (Duchi et al. 2011), as `tf.compat.v1.train.AdagradOptimizer`.

    `a += g^2`, and then `w -= learning_rate * g / sqrt(a)`. `a` starts at
    `initial_accumulator_value`, and is saved as `<variable>/<name>`.
    """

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
    """Adadelta (Zeiler 2012), as `tf.compat.v1.train.AdadeltaOptimizer`.

    `u = g * sqrt(mean(u^2) + epsilon) / sqrt(mean(g^2) + epsilon)`, then `w -= learning_rate * u`.
    Both means decay by `rho`, and are saved as `<variable>/<name>_1` and `<variable>/<name>`.
    """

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
    """Follow the regularised leader (McMahan et al. 2013), as `tf.compat.v1.train.FtrlOptimizer`.

    It computes each weight from the sums of its past gradients and of their squares, so its first
    step all but discards the starting weights. Those sums are saved as `<variable>/<name>_1` and
    `<variable>/<name>`, unless `linear_name` and `accum_name` name them.
    """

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
