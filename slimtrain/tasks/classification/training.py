"""Training a classifier."""

import dataclasses
from collections.abc import Callable

import keras

from slimtrain import datasets, errors, nets, quantization
from slimtrain.console import log
from slimtrain.flags.classification import ClassifierTraining
from slimtrain.tasks import run_file, training
from slimtrain.tasks.classification import (
    augmenting,
    class_weights,
    preset,
    pretrained,
    starting,
    validating,
)
from slimtrain.tasks.classification.classifier import TASK, Classifier, open_data, shrunk_and_kept
from slimtrain.tasks.classification.optimizing import create_step, epoch_size
from slimtrain.tasks.optimization import warn_of_unused
from slimtrain.tasks.run_file import RunFile

Trainer = training.Trainer[ClassifierTraining]


def train(options: ClassifierTraining) -> None:
    nets.spec(options.model_name)
    with training.start(options, TASK) as trainer:
        validating.check_fraction(trainer)
        trainer, classifier, source = _resumed(trainer) if trainer.checkpoint else _new(trainer)
        examples = trainer.options.num_examples or source.num_examples
        trainer = trainer.limited(examples, trainer.options.batch_size)
        options = trainer.options
        record = _record(options, classifier)
        trainer.check_same_run(record, "model_name")
        classifier.warn_if_prepared_otherwise(trainer.previous)
        trainer.agree_on(record, source.fingerprint)
        log.info("Data: %s, %s.", source.description, errors.counted(source.num_examples, "image"))
        log.info("Model: %s.", classifier)
        weights = class_weights.resolve(options.class_weights, source)
        if not options.shrink_images_to:
            warn_of_unused(options, ["image_cache_mib"], (), "without --shrink_images_to")
        source = shrunk_and_kept(options, source)
        data = augmenting.training_input(trainer, classifier, source)

        model = _build(trainer, classifier)
        init_fn = _init_fn(trainer, classifier, model)
        step = create_step(trainer, model, epoch_size(options, source), weights)
        validation = validating.validation(options, classifier, model, record)
        with source.explaining_errors():
            trainer.train(
                step,
                data,
                record,
                batch_size=options.batch_size,
                examples=examples,
                init_fn=init_fn,
                validation=validation,
            )
        if source.unreadable:
            log.warning("skipped %s.", errors.counted(len(source.unreadable), "unreadable image"))


def _new(trainer: Trainer) -> tuple[Trainer, Classifier, datasets.Source]:
    """Completes the flags of a new run from its starting weights, its data and its preset."""
    stated = trainer.options
    if stated.preset:
        preset.check(stated)
    options = starting.complete(stated)
    source = _open(options)
    settled = preset.with_held_back(options, source) if options.preset else options
    if offset := pretrained.offset_for(options, source):
        settled = dataclasses.replace(settled, labels_offset=offset)
    if settled != options:
        options, source = settled, _open(settled)
    classifier = _classifier(options, source)
    if options.preset:
        options = preset.complete(dataclasses.replace(trainer, options=options), classifier, source)
        preset.announce(stated, options)
    return dataclasses.replace(trainer, options=options), classifier, source


def _resumed(trainer: Trainer) -> tuple[Trainer, Classifier, datasets.Source]:
    options = trainer.options
    if options.preset and not (trainer.previous and trainer.previous.flags.get("preset")):
        log.warning("--preset has no effect: the run in %s began without it.", options.train_dir)
        trainer = dataclasses.replace(trainer, options=dataclasses.replace(options, preset=None))
    source = _open(options)
    return trainer, _classifier(options, source), source


def _open(options: ClassifierTraining) -> datasets.Source:
    return open_data(
        options,
        options.stated("dataset_split_name"),
        labels_offset=options.labels_offset,
        validation_fraction=options.validation_fraction,
    )


def _classifier(options: ClassifierTraining, source: datasets.Source) -> Classifier:
    size = options.train_image_size
    return Classifier.of(options, size, source.num_classes, source.class_names, source.channels)


def _build(trainer: Trainer, classifier: Classifier) -> keras.Model:
    options = trainer.options
    with trainer.building():
        model = classifier.build(options.weight_decay)
        if options.freeze_batch_norm:
            starting.freeze_batch_norm(options, model, resumes=bool(trainer.checkpoint))
        if options.quantize_delay < 0:
            return model
        log.info("Quantising to 8 bits from step %d on.", options.quantize_delay)
        return quantization.quantize(model, options.quantize_delay)


def _record(options: ClassifierTraining, classifier: Classifier) -> RunFile:
    flags = dataclasses.replace(
        options,
        train_image_size=classifier.image_size,
        preprocessing_name=classifier.preprocessing_name,
        dataset_dir=run_file.anchored(options.dataset_dir),
        checkpoint_path=run_file.anchored(options.checkpoint_path),
    ).recorded("dataset_name", "dataset_split_name", "replicas_to_aggregate")
    return RunFile(TASK, flags, classifier.num_classes, classifier.class_names, classifier.channels)


def _init_fn(
    trainer: Trainer, classifier: Classifier, model: keras.Model
) -> Callable[[], None] | None:
    options = trainer.options
    if trainer.checkpoint:
        if options.checkpoint_path or options.pretrained:
            flag = "pretrained" if options.pretrained else "checkpoint_path"
            log.info("Ignoring --%s, since %s has a checkpoint.", flag, options.train_dir)
        return None
    return starting.init_fn(options, classifier, model)
