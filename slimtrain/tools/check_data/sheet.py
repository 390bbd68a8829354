"""A sheet of examples as a net gets them in training."""

import dataclasses
import io
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image, ImageDraw, ImageFont

from slimtrain import datasets
from slimtrain.datasets.vector_sources import VectorSource
from slimtrain.evaluation import colormaps
from slimtrain.flags.classification import Augmentation, ClassifierTraining
from slimtrain.flags.data_check import DataCheck, Samples
from slimtrain.preprocessing import deeplab
from slimtrain.report import thumbnails
from slimtrain.tasks.classification import augmentation
from slimtrain.tasks.classification.classifier import Classifier
from slimtrain.tasks.task import Task
from slimtrain.tools.check_data.survey import Survey, class_name, label_of, numbered

_ROWS, _VIEWS, _ACROSS = 6, 3, 2
_SIDE, _GAP, _CAPTION = 160, 4, 22
_GREY = 127.5

# From examples, their views as uint8 RGB.
Viewer = Callable[[Sequence[datasets.Example]], Sequence[np.ndarray]]


def viewer(options: DataCheck, source: datasets.Source, net: Task[Any] | None) -> Viewer:
    """Checks the flags, and returns what shows examples as they say, or as a loaded net needs."""
    if isinstance(source, datasets.SegmentationSource):
        return _mask_viewer(options, source)
    return _class_viewer(options, source, net)


def draw(survey: Survey, view: Viewer, seed: int) -> bytes:
    """Returns a PNG, in which each image is followed by some of its augmented views."""
    source, chosen = survey.source, _choose(survey, seed)
    examples = [source.read_slowly(index) or {} for index in chosen]
    tensors = [{key: tf.constant(value) for key, value in one.items()} for one in examples]
    views = view(tensors * _VIEWS)

    width, height = (1 + _VIEWS) * (_SIDE + _GAP) + 4 * _GAP, _CAPTION + _SIDE + _GAP
    sheet = Image.new("RGB", (_ACROSS * width, -(-len(chosen) // _ACROSS) * height), "white")
    for at, (index, example) in enumerate(zip(chosen, examples, strict=True)):
        strip = Image.new("RGB", (width, height), "white")
        font = ImageFont.load_default(13)
        ImageDraw.Draw(strip).text((_GAP, _GAP), _caption(source, index), "black", font)
        for column, pixels in enumerate([example["image"], *views[at :: len(chosen)]]):
            corner = _GAP + column * (_SIDE + _GAP), _CAPTION
            strip.paste(thumbnails.fitted(pixels, _SIDE), corner)
        sheet.paste(strip, (at % _ACROSS * width, at // _ACROSS * height))
    buffer = io.BytesIO()
    sheet.save(buffer, "PNG")
    return buffer.getvalue()


def _choose(survey: Survey, seed: int) -> list[int]:
    """The classes take turns, so that small ones are seen too."""
    indices = np.random.default_rng(seed).permutation(survey.images["index"])
    if survey.source.labels is not None:
        labels = survey.source.strata
        order = np.argsort(labels[indices], kind="stable")
        grouped = labels[indices][order]
        turns = np.empty_like(order)
        turns[order] = np.arange(len(order)) - np.searchsorted(grouped, grouped)
        indices = indices[np.argsort(turns, kind="stable")]
    return indices[: _ROWS * _ACROSS].tolist()


def _caption(source: datasets.Source, index: int) -> str:
    caption = source.name_of(index).rpartition("/")[2]
    if isinstance(source, VectorSource):
        caption = f"{label_of(source, index)}: {caption}"
    elif source.labels is not None:
        label = source.labels[index]
        caption = f"{numbered(label, class_name(source, label))}: {caption}"
    return " ".join(caption.split())


def _seed(options: DataCheck, position: int) -> tf.Tensor:
    return tf.constant([options.seed, position], tf.int64)


def _class_viewer(options: DataCheck, source: datasets.Source, net: Task[Any] | None) -> Viewer:
    training = ClassifierTraining(
        **options.pick(Samples.declarations()),
        channels=1 if options.use_grayscale else source.channels,
    )
    if net:
        training = dataclasses.replace(net.options, **options.pick(Augmentation.declarations()))
    count, keys = source.num_classes or 0, ["image", "label"]
    if isinstance(source, VectorSource):
        options.refuse(["mixup_alpha", "cutmix_alpha"], "on tags or values")
        keys = ["image"]
    transform = Classifier(training, datasets.Classes(count)).transform(is_training=True)

    def view(examples: Sequence[datasets.Example]) -> Sequence[np.ndarray]:
        examples = [{key: one[key] for key in keys if key in one} for one in examples]
        done = [transform(one, _seed(options, at)) for at, one in enumerate(examples)]
        batch = {key: tf.stack([one[key] for one in done]) for key in done[0]}
        if "label" in batch and (mix := augmentation.batch_transform(training, count, len(done))):
            batch = mix(batch, _seed(options, -1))
        # Each family has its own scale and means, which a stretch of each channel undoes.
        images = batch["image"].numpy()
        images = images - images.min((0, 1, 2))
        return list((255 * images / np.maximum(images.max((0, 1, 2)), 1e-6)).astype(np.uint8))

    return view


def _mask_viewer(options: DataCheck, source: datasets.SegmentationSource) -> Viewer:
    colours = colormaps.colormap("pascal", source.num_classes or 0)

    def view(example: datasets.Example, position: int) -> np.ndarray:
        done = deeplab.preprocess(
            example,
            _seed(options, position),
            is_training=True,
            crop_size=options.crop_size,
            pad_value=_GREY,
            ignore_label=source.ignore_label,
            min_scale_factor=options.min_scale_factor,
            max_scale_factor=options.max_scale_factor,
            scale_factor_step_size=options.scale_factor_step_size,
        )
        image = done["image"].numpy().astype(np.uint8)
        if "label" not in done:
            return image
        coloured = colormaps.colorize(done["label"].numpy(), colours, source.ignore_label)
        return colormaps.overlay(image, coloured)

    view({"image": tf.zeros([1, 1, 3], tf.uint8)}, 0)  # Refuses wrong scales before the survey.
    return lambda examples: [view(one, at) for at, one in enumerate(examples)]
