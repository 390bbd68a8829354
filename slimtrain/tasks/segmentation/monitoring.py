"""What looks on while a run trains: validation, pictures and the profiler."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator

import keras
import numpy as np
import tensorflow as tf

from slimtrain import datasets, errors, evaluation, files, learning
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.evaluation import colormaps
from slimtrain.flags.segmentation import SegmentationTraining
from slimtrain.model_deploy import DeploymentConfig, InputContext
from slimtrain.tasks.optimization import warn_of_unused
from slimtrain.tasks.run_file import RunFile
from slimtrain.tasks.segmentation.segmenter import Segmenter, open_data
from slimtrain.tasks.validation import Validation

_SAMPLES = 3
_PROFILED_STEPS = 10


def validation(
    options: SegmentationTraining,
    segmenter: Segmenter,
    model: keras.Model,
    training_data: datasets.SegmentationSource,
    record: RunFile,
) -> Validation | None:
    if not options.eval_every_n_steps:
        warn_of_unused(options, ["validation_split"], (), "without --eval_every_n_steps")
        return None
    alike = dataclasses.replace(
        options, num_classes=segmenter.num_classes, ignore_label=training_data.ignore_label
    )
    source = open_data(alike, options.validation_split, "val")
    if source.split is None:
        raise UserError(
            "--eval_every_n_steps needs images that training does not see. List them in "
            f"{options.dataset_dir}/val.txt, and the others in train.txt."
        )
    labeller, transform = evaluation.PixelLabeller(model), segmenter.transform(source.ignore_label)
    log.info(
        "Validation: %s, %s.", source.description, errors.counted(source.num_examples, "image")
    )
    return Validation(lambda: labeller.score(source, transform).metrics, "miou", options, record)


def image_summaries(
    options: SegmentationTraining,
    step: learning.TrainStep,
    source: datasets.SegmentationSource,
    data: Callable[[InputContext], tf.data.Dataset],
) -> Callable[[], None] | None:
    """Returns a function that shows some of the next crops, their labels and the predictions."""
    if not options.save_summaries_secs:
        warn_of_unused(options, ["save_summaries_images"], (), "with --save_summaries_secs=0")
    if not options.save_summaries_images:
        return None
    labeller = evaluation.PixelLabeller(step.model)
    colours = colormaps.colormap(source.colormap_type, step.model.output[0].shape[-1])

    def summarize() -> None:
        batch = next(iter(data(step.config.input_context(step.steps_taken))))
        images, labels = batch["image"][:_SAMPLES], batch["label"][:_SAMPLES].numpy()
        samples = {
            "image": np.rint(images).astype(np.uint8),
            "label": colormaps.colorize(labels, colours, source.ignore_label),
            "semantic": colormaps.colorize(labeller(images), colours),
        }
        for name, pixels in samples.items():
            tf.summary.image(f"samples/{name}", pixels, max_outputs=_SAMPLES)

    return summarize


@contextlib.contextmanager
def profiling(
    options: SegmentationTraining, config: DeploymentConfig
) -> Iterator[list[learning.Hook]]:
    """Profiles the chief until the yielded hook is first called."""
    if not options.profile_logdir or options.dry_run:
        yield []
        return
    with contextlib.ExitStack() as stack:
        if config.is_chief:
            files.make_directory(directory := files.normalize(options.profile_logdir))
            stack.callback(log.info, "The profile is in %s, for TensorBoard.", directory)
            stack.enter_context(tf.profiler.experimental.Profile(directory))
        yield [learning.Hook(lambda run: stack.close(), _PROFILED_STEPS)]
