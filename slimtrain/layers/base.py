"""The base classes of layers that carry slim's names, and of those that follow the step."""

import inspect
import random
import re
import zlib
from collections.abc import Callable, Sequence
from types import UnionType
from typing import Any

import keras
import tensorflow as tf

from slimtrain import internals, variables
from slimtrain.errors import UserError
from slimtrain.layers.regularizers import l2_regularizer
from slimtrain.layers.scope import Activation, Initializer, Tensor, join
from slimtrain.layers.seeds import seed_for

serializable = keras.saving.register_keras_serializable(package="slimtrain")


def layer_name(scope: str) -> str | None:
    """Returns a name that Keras and TensorFlow accept. Keras forbids the slash."""
    return re.sub(r"^_|[^A-Za-z0-9_.-]", ".", scope) or None


def fresh(initializer: Initializer) -> keras.Initializer:
    """Copies an initializer with a new seed, since one instance always draws the same values."""
    return keras.initializers.get(keras.initializers.serialize(keras.initializers.get(initializer)))


def is_builtin_activation(activation: Activation) -> bool:
    """Whether an activation is known to have no variables, so a layer can apply it itself."""
    if not callable(activation):
        return True
    if not inspect.isfunction(activation):
        return False
    is_registered = keras.saving.get_registered_name(activation) != activation.__name__
    return is_registered or activation.__module__.startswith(("keras.", "tensorflow."))


def forbid_variables(activation: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """Wraps an activation so that it raises if it makes variables, which no layer would own."""

    def refuse(*_: Any, **__: Any) -> None:
        raise UserError(
            "an activation makes variables where no checkpoint or optimizer would find them. "
            "Write it with `layers` and `keras.ops` alone, and give it to a function such as "
            "`layers.conv`; or pass activation=None, and apply it to the result."
        )

    def guarded(x: Tensor) -> Tensor:
        with tf.variable_creator_scope(refuse):
            return activation(x)

    return guarded


class ScopedLayer(keras.Layer):
    """The base of a Keras layer whose variables are named `<scope>/<name>` in a checkpoint.

    The scope is part of the config, so the names survive nesting and `.keras` saving.

    Args:
        scope: The path, usually a `Scope`'s `path`.
        activation: Becomes the function `self.activation`, which a subclass's `call` applies.
        **kwargs: Those of `keras.Layer`.
    """

    # Whether it is a whole net, whose parts cannot be reached or replaced.
    is_opaque = False

    def __init__(self, scope: str, activation: Activation = None, **kwargs: Any) -> None:
        super().__init__(**{"name": layer_name(scope), **kwargs})
        self.scope = scope
        self.activation = keras.activations.get(activation)
        if not (is_builtin_activation(activation) or isinstance(activation, keras.Layer)):
            self.activation = forbid_variables(self.activation)

    def add_named_weight(
        self,
        name: str,
        shape: Sequence[int],
        initializer: Initializer,
        weight_decay: float = 0.0,
        **kwargs: Any,
    ) -> keras.Variable:
        """Adds a variable that a checkpoint names `<scope>/<name>`, and returns it.

        Args:
            name: The last part of its name.
            shape: Its shape.
            initializer: A Keras initializer, or its name.
            weight_decay: `weight_decay * sum(w ** 2) / 2` joins the loss.
            **kwargs: Those of `keras.Variable`, such as `trainable` or `aggregation`.
        """
        weight = keras.Variable(
            fresh(initializer), tuple(shape), self.variable_dtype, name=name, **kwargs
        )
        if weight_decay:
            weight.regularizer = l2_regularizer(weight_decay)
        internals.track_variable(self, weight)
        return variables.with_name(weight, join(self.scope, name))

    def get_config(self) -> dict[str, Any]:
        config = super().get_config() | {"scope": self.scope}
        return config | {"activation": keras.activations.serialize(self.activation)}


class SteppedLayer(ScopedLayer):
    """The base of a layer that needs the run's seed or the global step, such as dropout.

    The train step sets both. They are the layer's own state, and are not saved. Under another loop,
    such as `Model.fit`, the step stays at 0 and each call still draws afresh.
    """

    def __init__(self, scope: str, **kwargs: Any) -> None:
        super().__init__(scope, **kwargs)
        # The seed, the step, and the number of draws since the step began.
        self._clock = tf.Variable(
            [random.getrandbits(31), 0, 0],
            dtype=tf.int64,
            trainable=False,
            synchronization=tf.VariableSynchronization.ON_READ,
            aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA,
        )

    def start_step(self, seed: Tensor, step: Tensor) -> None:
        """Tells the layer the run's seed and the step that begins. The train step calls it."""
        self._clock.assign(tf.stack([tf.cast(value, tf.int64) for value in (seed, step, 0)]))

    @property
    def global_step(self) -> Tensor:
        """The number of steps taken before this one, as an int64 tensor."""
        return self._clock[1]

    def next_seed(self) -> Tensor:
        """Returns a seed for `tf.random.stateless_*`, and another at each call.

        It is a function of the run's seed, the scope, the step, the replica and the call's number.
        """
        return self.next_draw()[0]

    def next_draw(self) -> tuple[Tensor, Tensor]:
        # Also the draw's number, which is 0 for the first of the first step and replica.
        seed, step, draws = tf.unstack(self._clock.assign_add([0, 0, 1]))
        context = tf.distribute.get_replica_context()
        replica = tf.cast(context.replica_id_in_sync_group if context else 0, tf.int64)
        number = step * 2**32 + replica * 2**20 + draws - 1
        if internals.is_traced_for_xla():
            return seed_for(self.scope, seed, step, draws), number
        # All 64 bits of each word count here. Stored runs resume exactly only under this formula.
        step_seed = tf.stack([seed * 2**32 + zlib.crc32(self.scope.encode()), step])
        return tf.random.fold_in(step_seed, replica * 2**32 + draws), number


def find_layers(model: Any, kind: type | UnionType) -> list[Any]:
    """Returns the layers of the class `kind`, at any depth, in a model or a list of models."""
    found = (layer for net in variables.models_in(model) for layer in internals.all_layers(net))
    return [layer for layer in dict.fromkeys(found) if isinstance(layer, kind)]
