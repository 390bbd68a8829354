"""`tf.layers.BatchNormalization`, on which `slim.batch_norm` rests. TensorFlow has dropped it."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from slimtrain import internals
from slimtrain.legacy.code import graph_mode

v1 = tf.compat.v1
_Layer: Any = internals.private_module("layers.base").Layer
_ZEROS, _ONES = v1.zeros_initializer(), v1.ones_initializer()


class BatchNormalization(_Layer):
    """Batch norm with the arguments, the variables and the arithmetic of TensorFlow 1.15."""

    def __init__(
        self,
        axis: int | Sequence[int] = -1,
        momentum: Any = 0.99,
        epsilon: float = 0.001,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = _ZEROS,
        gamma_initializer: Any = _ONES,
        moving_mean_initializer: Any = _ZEROS,
        moving_variance_initializer: Any = _ONES,
        beta_regularizer: Any = None,
        gamma_regularizer: Any = None,
        beta_constraint: Any = None,
        gamma_constraint: Any = None,
        renorm: bool = False,
        renorm_clipping: Mapping[str, Any] | None = None,
        renorm_momentum: float = 0.99,
        fused: bool | None = None,
        trainable: bool = True,
        virtual_batch_size: int | None = None,
        adjustment: Any = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        if virtual_batch_size or adjustment:
            raise graph_mode.refusal("batch norm here takes no virtual_batch_size or adjustment.")
        super().__init__(trainable=trainable, name=name, **kwargs)
        self.axis, self.momentum, self.epsilon = axis, momentum, epsilon
        self.renorm, self.renorm_momentum = renorm, renorm_momentum
        self.renorm_clipping = renorm_clipping or {}
        self.fused = fused is None or fused
        self._learned = {
            "gamma": scale and (gamma_initializer, gamma_regularizer, gamma_constraint),
            "beta": center and (beta_initializer, beta_regularizer, beta_constraint),
        }
        self._starts = moving_mean_initializer, moving_variance_initializer

    def build(self, input_shape: tf.TensorShape) -> None:
        sides = input_shape.as_list()
        axes = [axis % len(sides) for axis in tf.nest.flatten(self.axis)]
        self._reduced = [axis for axis in range(len(sides)) if axis not in axes]
        self._spread = [side if axis in axes else 1 for axis, side in enumerate(sides)]
        self.fused = self.fused and not self.renorm and len(sides) == 4 and axes in ([1], [3])
        shape = [sides[axes[0]]] if len(axes) == 1 else self._spread
        dtype = tf.float64 if self.dtype == "float64" else tf.float32

        def learned(name: str) -> Any:
            if not (settings := self._learned[name]):
                return None
            initializer, regularizer, constraint = settings
            return self.add_weight(name, shape, dtype, initializer, regularizer, True, constraint)

        def stored(name: str, initializer: Any) -> Any:
            return self.add_weight(name, shape, dtype, initializer, trainable=False)

        mean, variance = self._starts
        self.gamma, self.beta = learned("gamma"), learned("beta")
        self.moving_mean = stored("moving_mean", mean)
        self.moving_variance = stored("moving_variance", variance)
        if self.renorm:
            deviation = lambda *args, **kwargs: tf.sqrt(variance(*args, **kwargs))  # noqa: E731
            self.moving_stddev = stored("moving_stddev", deviation)
            self.renorm_mean = stored("renorm_mean", mean)
            self.renorm_stddev = stored("renorm_stddev", deviation)
        self.built = True

    @tf.autograph.experimental.do_not_convert
    def call(self, inputs: tf.Tensor, training: Any = False) -> tf.Tensor:
        by_the_batch = self._fused if self.fused else self._unfused
        known = tf.get_static_value(training) if tf.is_tensor(training) else bool(training)
        self._moves: list[tf.Tensor] = []
        if known is None:
            # A session can fetch an update, or wait for it, only outside the branch.
            y, *updates = v1.cond(
                training,
                lambda: [by_the_batch(inputs, True), *self._moves],
                lambda: [
                    by_the_batch(inputs, False),
                    *(tf.zeros([], x.dtype.base_dtype) for x in self._moves),
                ],
                strict=True,
            )
        else:
            y, updates = by_the_batch(inputs, bool(known)), self._moves
        for update in updates:
            v1.add_to_collection(v1.GraphKeys.UPDATE_OPS, update)
        return y

    def _fused(self, x: tf.Tensor, training: bool) -> tf.Tensor:
        shape = self.moving_mean.shape
        y, mean, variance = v1.nn.fused_batch_norm(
            x,
            tf.ones(shape) if self.gamma is None else self.gamma,
            tf.zeros(shape) if self.beta is None else self.beta,
            *((None, None) if training else (self.moving_mean, self.moving_variance)),
            epsilon=self.epsilon,
            data_format="NCHW" if 3 in self._reduced else "NHWC",
            is_training=training,
        )
        if training:
            self._move(self.moving_mean, mean, self.momentum)
            self._move(self.moving_variance, variance, self.momentum)
        return y

    def _unfused(self, x: tf.Tensor, training: bool) -> tf.Tensor:
        mean, variance, gamma, beta = self.moving_mean, self.moving_variance, self.gamma, self.beta
        if training:
            values = tf.cast(x, mean.dtype.base_dtype)
            mean, variance = tf.nn.moments(values, self._reduced, keepdims=mean.shape.rank > 1)
            self._move(self.moving_mean, mean, self.momentum)
            if self.renorm:
                gamma, beta = self._renormalized(mean, variance)
            else:
                self._move(self.moving_variance, variance, self.momentum)
        is_last = x.shape.rank - 1 not in self._reduced
        operands = [
            None if v is None else tf.cast(v if is_last else tf.reshape(v, self._spread), x.dtype)
            for v in (mean, variance, beta, gamma)
        ]
        return tf.nn.batch_normalization(x, *operands, self.epsilon)

    def _renormalized(self, mean: tf.Tensor, variance: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the scale and the offset that lead to the running statistics (Ioffe 2017)."""
        deviation = tf.sqrt(variance + self.epsilon)
        running = tf.maximum(self.renorm_stddev, self.epsilon**0.5)
        limits = {"rmin": 0.0, "rmax": float("inf"), "dmax": float("inf")} | dict(
            self.renorm_clipping
        )
        r = tf.clip_by_value(deviation / running, limits["rmin"], limits["rmax"])
        d = tf.clip_by_value((mean - self.renorm_mean) / running, -limits["dmax"], limits["dmax"])
        r, d = tf.stop_gradient(r), tf.stop_gradient(d)
        self._move(self.renorm_mean, mean, self.renorm_momentum)
        self._move(self.renorm_stddev, deviation, self.renorm_momentum)
        if (moved := self._move(self.moving_stddev, deviation, self.momentum)) is not None:
            new = v1.assign(self.moving_variance, tf.nn.relu(tf.square(moved) - self.epsilon))
            self._moves.append(new)
        gamma, beta = (
            1.0 if self.gamma is None else self.gamma,
            0.0 if self.beta is None else self.beta,
        )
        return r * gamma, d * gamma + beta

    def _move(self, variable: Any, value: tf.Tensor, momentum: Any) -> tf.Tensor | None:
        if not self.trainable:
            return None
        update = v1.assign_sub(
            variable, (variable - value) * (1.0 - momentum), name="AssignMovingAvg"
        )
        self._moves.append(update)
        return update


def batch_normalization(inputs: tf.Tensor, *args: Any, **kwargs: Any) -> tf.Tensor:
    """Implements `tf.layers.batch_normalization`, whose last arguments differ from the class's."""
    kwargs |= dict(zip(("training", "trainable", "name", "reuse"), args[13:], strict=False))
    training, reuse = kwargs.pop("training", False), kwargs.pop("reuse", None)
    layer = BatchNormalization(*args[:13], _reuse=reuse, _scope=kwargs.get("name"), **kwargs)
    return layer(inputs, training=training)
