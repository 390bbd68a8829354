"""Learning rates as functions of the global step, in float32 as the original computed them."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from slimtrain.errors import UserError

__all__ = [
    "cosine_decay",
    "cosine_decay_restarts",
    "exponential_decay",
    "inverse_time_decay",
    "linear_cosine_decay",
    "natural_exp_decay",
    "noisy_linear_cosine_decay",
    "piecewise_constant",
    "polynomial_decay",
    "with_warmup",
]

Schedule = Callable[[Any], tf.Tensor]


def fixed(learning_rate: float) -> Schedule:
    """Returns a function that gives `learning_rate` at every global step."""
    return lambda step: tf.constant(learning_rate, tf.float32)


def exponential_decay(
    learning_rate: float, decay_steps: int, decay_rate: float, staircase: bool = False
) -> Schedule:
    """Returns the function `step -> learning_rate * decay_rate ** (step / decay_steps)`.

    With `staircase` the power is rounded down, so the rate drops once every `decay_steps`. Give the
    function to an optimizer as its learning rate.
    """
    _check(decay_steps)
    factor = float(decay_rate)
    return lambda step: learning_rate * tf.pow(factor, _periods(step, decay_steps, staircase))


def natural_exp_decay(
    learning_rate: float, decay_steps: int, decay_rate: float, staircase: bool = False
) -> Schedule:
    """Returns the function `step -> learning_rate * exp(-decay_rate * step / decay_steps)`.

    With `staircase`, `step / decay_steps` is rounded down.
    """
    return exponential_decay(learning_rate, decay_steps, math.exp(-decay_rate), staircase)


def inverse_time_decay(
    learning_rate: float, decay_steps: int, decay_rate: float, staircase: bool = False
) -> Schedule:
    """Returns the function `step -> learning_rate / (1 + decay_rate * step / decay_steps)`.

    With `staircase`, `step / decay_steps` is rounded down.
    """
    _check(decay_steps)
    return lambda step: learning_rate / (1 + decay_rate * _periods(step, decay_steps, staircase))


def piecewise_constant(boundaries: Sequence[int], values: Sequence[float]) -> Schedule:
    """Returns a function of the global step that changes its value after each of `boundaries`.

    It gives `values[0]` up to and at `boundaries[0]`, and the last value beyond the last boundary.
    """
    if len(values) != len(boundaries) + 1:
        raise UserError(
            f"there are {len(boundaries)} boundaries and {len(values)} values. Give one value more "
            "than boundaries."
        )
    if any(later < earlier for earlier, later in itertools.pairwise(boundaries)):
        raise UserError(f"the boundaries {list(boundaries)} do not rise. Give them in order.")
    last_steps, rates = [math.floor(x) for x in boundaries], [float(x) for x in values]

    def schedule(step: Any) -> tf.Tensor:
        is_past = tf.cast(step, tf.int64) > tf.constant(last_steps, tf.int64)
        return tf.gather(tf.constant(rates), tf.math.count_nonzero(is_past))

    return schedule


def polynomial_decay(
    learning_rate: float,
    decay_steps: float,
    end_learning_rate: float = 0.0001,
    power: float = 1.0,
    cycle: bool = False,
) -> Schedule:
    """Returns a function of the global step that falls from `learning_rate` to `end_learning_rate`.

    It is `(learning_rate - end) * (1 - step / decay_steps) ** power + end`, and stays at the end
    from `decay_steps` on. With `cycle` it does not stay: `decay_steps` grows to its first multiple
    that is not before the step.
    """
    _check(decay_steps)

    def schedule(step: Any) -> tf.Tensor:
        # TensorFlow 1 turned this division into a product, which shows in the last bit.
        left = 1 - tf.minimum(tf.cast(step, tf.float32) * (1 / decay_steps), 1)
        if cycle:
            periods = _periods(step, decay_steps, staircase=False)
            left = 1 - periods / tf.maximum(tf.math.ceil(periods), 1)
        return (learning_rate - end_learning_rate) * left**power + end_learning_rate

    return schedule


def cosine_decay(learning_rate: float, decay_steps: int, alpha: float = 0.0) -> Schedule:
    """Returns the function `step -> learning_rate * (1 + cos(pi * step / decay_steps)) / 2`.

    It stays at its end from `decay_steps` on. With `alpha`, that end is `alpha * learning_rate`.
    """
    _check(decay_steps)
    return lambda step: learning_rate * ((1 - alpha) * _wave(_done(step, decay_steps)) + alpha)


def cosine_decay_restarts(
    learning_rate: float,
    first_decay_steps: int,
    t_mul: float = 2.0,
    m_mul: float = 1.0,
    alpha: float = 0.0,
) -> Schedule:
    """Returns a `cosine_decay` that begins again each time it ends, as in SGDR.

    Each fall is `t_mul` times as long as the last, and starts `m_mul` times as high.
    """
    _check(first_decay_steps)
    if t_mul < 1:
        raise UserError(f"t_mul is {t_mul}, so the falls would run out. Give at least 1.")

    def schedule(step: Any) -> tf.Tensor:
        done = tf.cast(step, tf.float32) / first_decay_steps
        if t_mul == 1:
            restarts = tf.floor(done)
            done -= restarts
        else:
            # The falls so far are a geometric series.
            restarts = tf.floor(tf.math.log(1 + done * (t_mul - 1)) / math.log(t_mul))
            length = tf.pow(float(t_mul), restarts)
            done = (done - (length - 1) / (t_mul - 1)) / length
        height = tf.pow(float(m_mul), restarts)
        return learning_rate * ((1 - alpha) * height * _wave(done) + alpha)

    return schedule


def linear_cosine_decay(
    learning_rate: float,
    decay_steps: int,
    num_periods: float = 0.5,
    alpha: float = 0.0,
    beta: float = 0.001,
) -> Schedule:
    """Returns the function `step -> learning_rate * ((alpha + line) * wave + beta)`.

    Until `decay_steps`, `line` falls from 1 to 0, and `wave` is `num_periods` of a cosine between 1
    and 0. Then both stay.
    """
    _check(decay_steps)

    def schedule(step: Any) -> tf.Tensor:
        done = _done(step, decay_steps)
        return learning_rate * ((alpha + 1 - done) * _wave(2 * num_periods * done) + beta)

    return schedule


def noisy_linear_cosine_decay(
    learning_rate: float,
    decay_steps: int,
    initial_variance: float = 1.0,
    variance_decay: float = 0.55,
    num_periods: float = 0.5,
    alpha: float = 0.0,
    beta: float = 0.001,
    seed: int = 0,
) -> Schedule:
    """Returns a `linear_cosine_decay` with normal noise on its line, so a rate can be below 0.

    The variance is `initial_variance / (1 + step) ** variance_decay`, and stays from `decay_steps`
    on. The noise is a function of `seed` and the step, so a resumed run has the same.
    """
    plain = linear_cosine_decay(learning_rate, decay_steps, num_periods, alpha, beta)

    def schedule(step: Any) -> tf.Tensor:
        done = _done(step, decay_steps)
        deviation = tf.sqrt(initial_variance / (1 + done * decay_steps) ** variance_decay)
        noise = deviation * tf.random.stateless_normal([], [seed, tf.cast(step, tf.int64)])
        return plain(step) + learning_rate * noise * _wave(2 * num_periods * done)

    return schedule


def with_slow_start(schedule: Schedule, rate: float, steps: int, linear: bool = False) -> Schedule:
    """Returns a schedule that holds `rate` for `steps`, and then follows `schedule` from its start.

    With `linear`, the rate rises during those steps to the first value of `schedule`.
    """
    if not steps:
        return schedule

    def delayed(step: Any) -> tf.Tensor:
        later = schedule(tf.maximum(step - steps, 0))
        risen = tf.cast(step, tf.float32) / steps if linear else 0.0
        return tf.where(step < steps, rate + (later - rate) * risen, later)

    return delayed


def with_warmup(schedule: Schedule, learning_rate: float, warmup_steps: float) -> Schedule:
    """Returns `schedule`, capped by a line that rises from 0 to `learning_rate`.

    The line gets there at the step `warmup_steps`.
    """
    if not warmup_steps:
        return schedule
    return lambda step: tf.minimum(
        learning_rate * tf.cast(step, tf.float32) / warmup_steps, schedule(step)
    )


def _periods(step: Any, decay_steps: float, staircase: bool) -> tf.Tensor:
    return tf.cast(step // decay_steps if staircase else step / decay_steps, tf.float32)


def _done(step: Any, decay_steps: int) -> tf.Tensor:
    return tf.minimum(tf.cast(step, tf.float32) / decay_steps, 1)


def _wave(x: tf.Tensor) -> tf.Tensor:
    """Returns half a cosine wave, which is 1 at `x = 0` and 0 at `x = 1`."""
    return 0.5 * (1 + tf.cos(math.pi * x))


def _check(decay_steps: float) -> None:
    if decay_steps <= 0:
        raise UserError(f"decay_steps is {decay_steps}, which gives no rate. Give at least 1.")
