"""One optimizer on some variables."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from slimtrain import checkpoints, errors, optimizers
from slimtrain.errors import UserError
from slimtrain.learning.state import State, assign
from slimtrain.variables import Variable, backing, name_of

Gradients = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Update:
    """An optimizer and the variables that it trains, to pass to `create_train_step`.

    Attributes:
        optimizer: One of `slimtrain.optimizers`, or a Keras optimizer.
        scopes: Regular expressions that match at the start of a name, as `trainable_scopes` does.
            None selects every trainable variable.
        gradient_multipliers: From a variable, or its whole name, to a factor on its gradient.
        clip_gradient_norm: If above 0, the largest norm of each gradient, after its multiplier.
    """

    optimizer: optimizers.Optimizer | keras.Optimizer
    scopes: Sequence[str] | None = None
    gradient_multipliers: Mapping[Any, float] | None = None
    clip_gradient_norm: float = 0.0

    def __post_init__(self) -> None:
        if not isinstance(self.optimizer, optimizers.Optimizer | keras.Optimizer):
            raise UserError(
                f"{self.optimizer!r} is not an optimizer. Give one of slimtrain.optimizers or of "
                "keras.optimizers."
            )
        if self.clip_gradient_norm < 0:
            raise UserError("clip_gradient_norm is negative. Give a norm, or 0 for no clipping.")


class Updater:
    """An `Update` that has its variables and its state."""

    def __init__(self, update: Update, trainable: dict[str, Variable], state: State) -> None:
        self.variables = trainable
        if update.scopes is not None:
            self.variables = checkpoints.select_scopes(trainable, update.scopes)
        if not self.variables:
            raise UserError("an update has no variable to train. Give a built model, and a scope.")
        self._multipliers = _multipliers(update.gradient_multipliers or {}, self.variables)
        self._clip_norm = update.clip_gradient_norm
        self.is_keras = isinstance(update.optimizer, keras.Optimizer)
        kind = _Keras if self.is_keras else _Slim
        self.optimizer = kind(update.optimizer, self.variables, state)

    def apply(self, gradients: Gradients, step: tf.Tensor) -> None:
        """Applies those of the gradients that are its own. One that is absent is passed over."""
        own = {
            name: self._shape(name, g) for name, g in gradients.items() if name in self.variables
        }
        if not own:
            raise UserError(
                f"the loss depends on none of the variables of one update, such as "
                f"{next(iter(self.variables))}. Check its scopes, and that loss_fn calls the model."
            )
        self.optimizer.apply(own, step)

    def _shape(self, name: str, gradient: Any) -> Any:
        sparse = isinstance(gradient, tf.IndexedSlices)
        values = gradient.values if sparse else gradient
        if name in self._multipliers:
            values *= self._multipliers[name]
        if self._clip_norm:
            values = tf.clip_by_norm(values, self._clip_norm)
        return (
            tf.IndexedSlices(values, gradient.indices, gradient.dense_shape) if sparse else values
        )


def _multipliers(given: Mapping[Any, float], variables: dict[str, Variable]) -> dict[str, float]:
    names = {id(variable): name for name, variable in variables.items()}
    factors = {}
    for key, factor in given.items():
        if not isinstance(key, str):
            variable = key.deref() if hasattr(key, "deref") else key
            key = names.get(id(variable)) or name_of(variable)
        name = key.removesuffix(":0")
        if name not in variables:
            raise UserError(
                f"the gradient multiplier {key!r} is not the whole name of a variable that this "
                f"update trains. The nearest:\n{errors.listing(errors.nearest(name, variables))}"
            )
        factors[name] = factor
    return factors


class _Slim:
    """One of our optimizers, with slots under the names that TensorFlow 1 gave them."""

    def __init__(
        self, optimizer: optimizers.Optimizer, variables: dict[str, Variable], state: State
    ) -> None:
        self._optimizer = optimizer
        self._variables = {name: backing(variable) for name, variable in variables.items()}
        self._constraints = {n: getattr(v, "constraint", None) for n, v in variables.items()}
        self._powers = {name: state.add(name, base) for name, base in optimizer.powers().items()}
        self._slots = {
            name: {
                slot.argument: state.add(
                    f"{name}/{slot.name}",
                    tf.fill(variable.shape, tf.cast(slot.initial_value, variable.dtype)),
                    beside=variable,
                )
                for slot in optimizer.slots()
            }
            for name, variable in self._variables.items()
        }

    def rate_at(self, step: int) -> float:
        return float(self._optimizer.rate_at(tf.constant(step, tf.int64)))

    def apply(self, gradients: Gradients, step: tf.Tensor) -> None:
        rate = self._optimizer.rate_at(step)
        powers = {name: power.read_value() for name, power in self._powers.items()}
        for name, gradient in gradients.items():
            variable = self._variables[name]
            state = {argument: slot.handle for argument, slot in self._slots[name].items()}
            state |= {argument: tf.cast(p, variable.dtype) for argument, p in powers.items()}
            self._optimizer.apply(variable, gradient, rate, **state)
            if constraint := self._constraints[name]:
                assign(variable, constraint(variable.read_value()))
        for name, base in self._optimizer.powers().items():
            assign(self._powers[name], powers[name] * base)


class _Keras:
    """A stock Keras optimizer. Its rate is not saved, so that a resumed run may change it."""

    def __init__(
        self, optimizer: keras.Optimizer, variables: dict[str, Variable], state: State
    ) -> None:
        self._optimizer = optimizer
        self._variables = variables
        extended = tf.distribute.get_strategy().extended
        if not extended.variable_created_in_scope(backing(optimizer.iterations)):
            raise UserError("make the Keras optimizer inside `with config.scope():`, as the model.")
        optimizer.build(list(variables.values()))
        for variable in optimizer.variables:
            if variable.name != "learning_rate":
                state.adopt(f"keras/{type(optimizer).__name__}/{variable.name}", variable)

    def rate_at(self, step: int) -> float:
        return float(tf.convert_to_tensor(self._optimizer.learning_rate))

    def apply(self, gradients: Gradients, step: tf.Tensor) -> None:
        # Keras sums over the replicas, and each of them holds the mean already.
        share = 1 / tf.distribute.get_strategy().num_replicas_in_sync
        self._optimizer.apply(
            [tf.math.scalar_mul(share, gradient) for gradient in gradients.values()],
            [self._variables[name] for name in gradients],
        )
