"""Checks that a small net trains alike on each device, on all together, and on the CPU."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from slimtrain import checkpoints, errors, layers, learning, losses, optimizers
from slimtrain.layers.dropout_layers import Dropout
from slimtrain.learning import gradients
from slimtrain.model_deploy import DeploymentConfig, devices
from slimtrain.tools.doctor import Finding
from slimtrain.variables import backing

STEPS = 3
# Another order of adding gives a hundredth of this, and TF32 several times as much.
LIMIT = 1e-4
_BATCH, _SIDE, _CLASSES = 8, 16, 5


def compare_with_cpu(config: DeploymentConfig, jit_compile: bool | None) -> Iterator[Finding]:
    """Yields findings on each device's gradients, on joint training, and on dropout masks."""
    random = np.random.default_rng(0)
    batches = [[_batch(random) for _ in range(config.total_clones)] for _ in range(STEPS)]
    own = [[row[i] for i in config.input_context().replicas] for row in batches]
    with tf.device("CPU:0"):
        # Its parts, whose gradients are averaged, stand for the clones.
        plain = _step(DeploymentConfig(standalone=True), config.total_clones, jit_compile=False)
    tested = _step(config, 1, jit_compile)
    for name, variable in plain.model_variables.items():
        tested.model_variables[name].assign(variable.numpy())
    with devices.full_float32():
        yield from _check_gradients(plain, tested, own)
        yield _check_training(plain, tested, batches, own)
    if config.total_clones > 1:
        yield _check_dropout(tested)


def _batch(random: np.random.Generator) -> dict[str, tf.Tensor]:
    images = random.normal(size=(_BATCH, _SIDE, _SIDE, 3)).astype(np.float32)
    with tf.device("CPU:0"):
        labels = tf.constant(random.integers(_CLASSES, size=_BATCH))
        return {"image": tf.constant(images), "label": labels}


def _step(config: DeploymentConfig, parts: int, jit_compile: bool | None) -> learning.TrainStep:
    keras.utils.set_random_seed(0)
    with config.scope():
        s = layers.Scope("small")
        # A ReLU would turn a difference in the last bit into another gradient now and then.
        body = s.using(normalizer=layers.BatchNorm(scale=True), activation="tanh")
        images = keras.Input((_SIDE, _SIDE, 3))
        x = layers.conv(body / "conv", images, 16, 3, stride=2)
        x = layers.separable_conv(body / "separable", x, 32, 3)
        x = layers.spatial_mean(x, keepdims=False)
        model = keras.Model(images, layers.dense(s / "logits", x, _CLASSES, activation=None))
    update = learning.Update(optimizers.Momentum(0.1, 0.9))
    return learning.create_train_step(
        model,
        functools.partial(_loss, model),
        update,
        config=config,
        gradient_accumulation_steps=parts,
        jit_compile=jit_compile,
    )


def _loss(model: keras.Model, batch: dict[str, tf.Tensor]) -> tf.Tensor:
    return losses.softmax_cross_entropy(batch["label"], model(batch["image"], training=True))


def _check_gradients(
    plain: learning.TrainStep, tested: learning.TrainStep, own: Sequence[Any]
) -> Iterator[Finding]:
    def pass_of(step: learning.TrainStep) -> gradients.Pass:
        terms = functools.partial(gradients.losses_of, (), functools.partial(_loss, step.model))
        return gradients.differentiated(
            terms, checkpoints.get_trainable_variables(step.model), None
        )

    with tf.device("CPU:0"):
        expected = [list(map(pass_of(plain), group)) for group in own]
    found = list(map(tested.compiler.on_clones(pass_of(tested)), own))
    for clone, device in enumerate(tested.config.clone_devices or ["CPU:0"]):
        error = _relative_error(
            [row[clone][1] for row in found], [row[clone][1] for row in expected]
        )
        text = f"The gradients of {STEPS} batches are off the CPU's by {error:.1g}."
        yield Finding(device.rpartition("device:")[2], text, error <= LIMIT)


def _check_training(
    plain: learning.TrainStep,
    tested: learning.TrainStep,
    batches: Sequence[Any],
    own: Sequence[Any],
) -> Finding:
    config, names = tested.config, list(plain.trained_variables)
    start = [plain.variables[name].numpy() for name in names]
    for everyones, group in zip(batches, own, strict=True):
        tested.run([group])
        with tf.device("CPU:0"):
            plain(tf.nest.map_structure(lambda *xs: tf.concat(xs, 0), *everyones))

    def moves(variables: Sequence[Any]) -> list[np.ndarray]:
        return [v.numpy() - first for v, first in zip(variables, start, strict=True)]

    copies = (
        config.strategy.experimental_local_results(backing(tested.variables[n])) for n in names
    )
    expected = moves([plain.variables[name] for name in names])
    error = float(
        np.max([_relative_error(moves(ones), expected) for ones in zip(*copies, strict=True)])
    )
    where = errors.counted(config.total_clones, "device")
    text = f"What {STEPS} steps on {where} have learned is off the CPU's by {error:.1g}."
    return Finding("Training", text, error <= LIMIT)


def _check_dropout(tested: learning.TrainStep) -> Finding:
    config = tested.config
    with config.scope():
        dropout = Dropout("dropout")

    def mask(ones: tf.Tensor) -> tf.Tensor:
        dropout.start_step(0, 0)
        return dropout(ones, training=True)

    on_clones = tested.compiler.on_clones(mask)
    own = [str(mask.numpy().tolist()) for mask in on_clones([tf.ones(64)] * config.num_clones)]
    count = len({mask for masks in config.exchange(own) for mask in masks})
    text = f"{config.total_clones} devices draw {errors.counted(count, 'different mask')}."
    return Finding("Dropout", text, count == config.total_clones)


def _relative_error(found: Any, expected: Any) -> float:
    """Returns the L2 norm of the difference, divided by that of the expected values."""
    found, expected = (
        np.concatenate([*map(np.ravel, tf.nest.flatten(x))]) for x in (found, expected)
    )
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))
