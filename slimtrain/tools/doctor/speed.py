"""Times a real train step and the input apart, which shows which of them a job would wait for."""

import contextlib
import os
import tempfile
import time
from collections.abc import Iterator

import numpy as np
import tensorflow as tf
from PIL import Image

from slimtrain import datasets, learning, nets, optimizers, preprocessing
from slimtrain.acceleration import Mode
from slimtrain.flags.doctor import Doctor
from slimtrain.learning.stepper import Stepper, stepper_for
from slimtrain.model_deploy import DeploymentConfig, InputContext
from slimtrain.preprocessing.stages import Stages, rounded
from slimtrain.tasks.classification.classifier import loss_fn
from slimtrain.tasks.verbs.train import precision
from slimtrain.tools.doctor import Finding

_CLASSES = 1000
# About the size of ImageNet's.
_PHOTO = (500, 375)


def time_step_and_input(options: Doctor, config: DeploymentConfig) -> Iterator[Finding]:
    """Yields this worker's images a second, for the train step and for the input pipeline."""
    backbone = nets.spec(options.model_name)
    side = options.image_size or backbone.image_size
    step_rate, mode = _step_throughput(options, config, (side, side, backbone.channels))
    what = f"{backbone.name} at {side} pixels in {options.precision}{', compiled' * mode.xla}"
    seconds = options.batch_size * config.num_clones / step_rate
    yield Finding("Step", f"{step_rate:,.1f} images/s, {seconds:.3f} s a step: {what}.")
    with _source(options.dataset_dir) as source, source.explaining_errors():
        input_rate = _input_throughput(options, config, source, side)
    outcome = "keeps up with the step" if input_rate > step_rate else "would hold the step back"
    origin = source.description if options.dataset_dir else "made-up photos"
    yield Finding("Input", f"{input_rate:,.1f} images/s from {origin}, which {outcome}.")


def _step_throughput(
    options: Doctor, config: DeploymentConfig, shape: tuple[int, ...]
) -> tuple[float, Mode]:
    with config.scope(), precision(options.precision):
        model = nets.build(options.model_name, _CLASSES, input_shape=shape, weight_decay=4e-5)
    update = learning.Update(optimizers.Momentum(1e-4, 0.9))
    step = learning.create_train_step(
        model, loss_fn(model), update, config=config, jit_compile=options.jit_compile
    )
    random, size = np.random.default_rng(0), options.batch_size
    images = random.uniform(-1, 1, (size, *shape)).astype(np.float32)
    batch = {"image": images, "label": random.integers(_CLASSES, size=size)}
    stepper = stepper_for(step, lambda: tf.data.Dataset.from_tensors(batch).repeat(), 1, None)
    # The first step traces, and chooses its kernels.
    _seconds_for(1, stepper)
    count = config.exchange(max(int(options.timing_secs / _seconds_for(1, stepper)), 1))[0]
    return count * size * config.num_clones / _seconds_for(count, stepper), step.compiler.mode


def _seconds_for(steps: int, stepper: Stepper) -> float:
    began = time.perf_counter()
    for _ in range(steps):
        stepper.fetch(1)
        losses = stepper.advance().losses
    float(losses["total_loss"])
    return time.perf_counter() - began


def _input_throughput(
    options: Doctor, config: DeploymentConfig, source: datasets.Source, side: int
) -> float:
    prepare = preprocessing.get_preprocessing(options.model_name, is_training=True)
    staged = (config.gpus or config.is_tpu) and Stages.for_family(
        preprocessing.family(options.model_name)
    )

    def transform(example: datasets.Example, seed: tf.Tensor) -> datasets.Example:
        image = example["image"]
        if image.shape[-1] == 1:
            image = tf.image.grayscale_to_rgb(image)
        if staged:
            return {"image": rounded(staged.on_host(image, side, side, True, seed=seed)[0])}
        return {"image": prepare(image, side, side, seed=seed)}

    data = datasets.training_input(source, transform, batch_size=options.batch_size, seed=0)
    batches = iter(data(InputContext()))
    next(batches)
    began, count = time.perf_counter(), 0
    while not count or time.perf_counter() - began < options.timing_secs:
        count += len(next(batches)["image"])
    return count / (time.perf_counter() - began)


@contextlib.contextmanager
def _source(dataset_dir: str | None) -> Iterator[datasets.Source]:
    if dataset_dir:
        yield datasets.open_dataset(dataset_dir, datasets.Targets, needs_labels=False).split()
        return
    with tempfile.TemporaryDirectory() as folder:
        noise = np.random.default_rng(0).integers(256, size=(94, 125, 3), dtype=np.uint8)
        Image.fromarray(noise).resize(_PHOTO).save(
            path := os.path.join(folder, "photo.jpg"), quality=90
        )
        yield datasets.open_files([path] * 1000)
