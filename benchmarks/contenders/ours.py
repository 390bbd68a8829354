"""slimtrain, through its library."""

import argparse
from collections.abc import Callable
from typing import Any

from slimtrain import datasets, evaluation, learning, losses, nets, optimizers  # isort: skip

import keras
import tensorflow as tf

from benchmarks.contenders import common
from slimtrain.datasets import views
from slimtrain.evaluation import cost
from slimtrain.evaluation.inference import Inference
from slimtrain.flags.classification import ClassifierTraining
from slimtrain.model_deploy import InputContext
from slimtrain.preprocessing import inception, stages
from slimtrain.tasks.classification.classifier import Classifier, loss_fn

Work = Callable[[], object]


def build(task: argparse.Namespace) -> keras.Model:
    keras.config.set_dtype_policy("mixed_bfloat16" if task.bfloat16 else "float32")
    model = _net(task)
    common.announce_work(task, cost.multiply_adds(model, (task.image_size, task.image_size, 3)))
    return model


def _net(task: argparse.Namespace) -> keras.Model:
    size, decay = task.image_size, common.WEIGHT_DECAY
    if task.net == common.DEEPLAB:
        classes = common.SEGMENTATION_CLASSES
        return nets.build_segmentation("mobilenet_v2", classes, crop_size=size, weight_decay=decay)
    # The peers' Inception has no auxiliary head.
    options: dict[str, Any] = {"create_aux_logits": False} if task.net == "inception_v3" else {}
    name, shape = (
        "hf://facebook/dinov2-small" if task.net == common.VIT else task.net,
        (size, size, 3),
    )
    return nets.build(name, common.CLASSES, input_shape=shape, weight_decay=decay, **options)


def train(task: argparse.Namespace) -> Work:
    model = build(task)

    def pixel_loss(batch: datasets.Example) -> tf.Tensor:
        logits, _ = model(batch["image"], training=True)
        return losses.pixel_cross_entropy(batch["label"], logits, ignore_label=255)

    loss = pixel_loss if task.net == common.DEEPLAB else loss_fn(model)
    update = learning.Update(optimizers.Momentum(common.RATE, common.MOMENTUM))
    step = learning.create_train_step(model, loss, [update])
    images, labels = map(tf.identity, common.synthetic_batch(task))
    return lambda: step({"image": images, "label": labels})["total_loss"]


def predict(task: argparse.Namespace) -> Work:
    model, images = build(task), tf.identity(common.synthetic_batch(task)[0])
    inference = Inference(
        lambda batch: tf.nn.softmax(model(batch, training=False)[0]),
        jit_compile=task.variant == "compiled",
    )
    return lambda: list(inference([images]))


def evaluate(task: argparse.Namespace) -> Work:
    source = datasets.open_split(task.photos, "validation")
    transform = _transform(task, is_training=False)
    return evaluation.ClassifierScorer(
        build(task), source, transform, batch_size=task.batch_size
    ).score


def read(task: argparse.Namespace) -> Work:
    def staged(example: datasets.Example, seed: tf.Tensor) -> datasets.Example:
        size = task.image_size
        pixels, draws = inception.on_host(example["image"], size, size, True, seed=seed)
        return example | {"image": stages.rounded(pixels), "draws": draws}

    source = datasets.open_split(task.photos, "train")
    source = views.cached(source) if "cached" in task.variant else source
    transform = staged if "staged" in task.variant else _transform(task, is_training=True)
    make = datasets.training_input(source, transform, batch_size=task.batch_size, seed=0)
    return iter(make(InputContext())).get_next


def multiply(task: argparse.Namespace) -> Work:
    """The machine's peak: a large product of matrices."""
    side = 2048
    print("flops", 2 * side**3)
    matrix = tf.random.stateless_normal([side, side], [0, 0])
    return lambda: tf.matmul(matrix, matrix)


def _transform(task: argparse.Namespace, is_training: bool) -> datasets.Transform:
    options = ClassifierTraining(
        model_name=task.net, image_size=task.image_size, preprocessing_name="inception"
    )
    classifier = Classifier(options, datasets.Classes(common.CLASSES))
    return classifier.transform(is_training=is_training)


if __name__ == "__main__":
    task = common.arguments()
    works = {work.__name__: work for work in (train, predict, evaluate, read, multiply)}
    common.repeat(works[task.work](task), task.steps, float if task.work == "train" else id)
