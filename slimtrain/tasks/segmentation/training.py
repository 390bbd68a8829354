"""Training a segmentation model."""

import dataclasses
from collections.abc import Callable

import keras

from slimtrain import datasets, errors, learning, nets, quantization
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.flags.segmentation import SegmentationTraining
from slimtrain.flags.segmentation_model import Model
from slimtrain.tasks import run_file, training
from slimtrain.tasks.optimization import warn_of_unused
from slimtrain.tasks.run_file import RunFile
from slimtrain.tasks.segmentation import monitoring, optimizing, starting
from slimtrain.tasks.segmentation.segmenter import TASK, Segmenter, open_data

# Image-level features give batch norm one value for each image.
SMALLEST_SOUND_BATCH = 4

Trainer = training.Trainer[SegmentationTraining]


def train(options: SegmentationTraining) -> None:
    nets.segmentation.variant(options.model_variant)
    with training.start(options, TASK) as trainer:
        options = trainer.options if trainer.checkpoint else starting.complete(trainer.options)
        options = _settled(options)
        trainer = dataclasses.replace(trainer, options=options)
        batch_size = _clone_batch_size(trainer)
        source = open_data(options, options.stated("train_split"), "train")
        examples = options.num_examples or source.num_examples
        trainer = trainer.limited(examples, batch_size)
        options = trainer.options
        record = _record(options, source)
        crop_size = options.train_crop_size
        segmenter = Segmenter(options, crop_size, record.num_classes, record.class_names)
        _check_same_run(trainer, record)
        trainer.agree_on(record, f"{source.num_examples} images of {source.num_classes} classes")
        log.info("Data: %s, %s.", source.description, errors.counted(source.num_examples, "image"))
        log.info("Model: %s.", segmenter)

        step = create_step(trainer, build(trainer, segmenter), source.ignore_label)
        _warn_of_small_batch(trainer, step, batch_size)
        data = datasets.training_input(
            source,
            segmenter.transform(source.ignore_label, options),
            batch_size=batch_size * trainer.parts,
            seed=trainer.seed,
        )
        init_fn = _init_fn(trainer, step)
        validation = monitoring.validation(options, segmenter, step.model, source, record)
        pictures = monitoring.image_summaries(options, step, source, data)
        with source.explaining_errors(), monitoring.profiling(options, trainer.config) as profile:
            trainer.train(
                step,
                data,
                record,
                batch_size=batch_size,
                examples=examples,
                init_fn=init_fn,
                validation=validation,
                hooks=profile,
                more_summaries=pictures,
            )
        if source.unreadable:
            log.warning("skipped %s.", errors.counted(len(source.unreadable), "unreadable image"))


def build(trainer: Trainer, segmenter: Segmenter) -> keras.Model:
    options = trainer.options
    with trainer.building():
        model = segmenter.build(
            weight_decay=options.weight_decay,
            fine_tune_batch_norm=options.fine_tune_batch_norm,
            batch_norm_decay=options.batch_norm_decay,
            drop_path_keep_prob=options.drop_path_keep_prob,
            total_training_steps=options.max_number_of_steps,
        )
        if options.quantize_delay_step < 0:
            return model
        log.info("Quantising to 8 bits from step %d on.", options.quantize_delay_step)
        return quantization.quantize(model, options.quantize_delay_step)


def create_step(trainer: Trainer, model: keras.Model, ignore_label: int) -> learning.TrainStep:
    options = trainer.options
    terms = optimizing.loss_fn(options, model, ignore_label, lambda: step.global_step)
    updates = [optimizing.update(options, model)]
    step: learning.TrainStep = trainer.create_step(
        model, terms, updates, options.moving_average_decay
    )
    return step


def _settled(options: SegmentationTraining) -> SegmentationTraining:
    """Warns of the flags that do nothing, and gives Adam one epsilon."""
    warn_of_unused(options, ["keep_aspect_ratio"], (), "here, as it had none in DeepLab")
    warn_of_unused(options, ["startup_delay_steps"], (), "here: workers start at once")
    if options.num_epochs is None:
        warn_of_unused(options, ["num_examples"], (), "without --num_epochs")
    if options.batch_norm_decay != SegmentationTraining.batch_norm_decay:
        log.warning("DeepLab ignored --batch_norm_decay. Here it caps the decay of every layer.")
    if options.optimizer == "adam" and "opt_epsilon" in options.given:
        return dataclasses.replace(options, adam_epsilon=options.opt_epsilon)
    return options


def _clone_batch_size(trainer: Trainer) -> int:
    total, clones = trainer.options.train_batch_size, trainer.config.num_clones
    if total % clones:
        raise UserError(
            f"--train_batch_size={total} cannot be split evenly among {clones} clones. Give a "
            f"multiple of {clones}."
        )
    return total // clones


def _warn_of_small_batch(trainer: Trainer, step: learning.TrainStep, batch_size: int) -> None:
    seen = batch_size * (trainer.total_clones if trainer.options.sync_batch_norm else 1)
    if step.batch_norms and seen < SMALLEST_SOUND_BATCH:
        log.warning(
            "batch norm sees %s at a time, too few for sound statistics. Raise --train_batch_size "
            "(12 or more for each clone is best), or start from a checkpoint with "
            "--fine_tune_batch_norm=false.",
            errors.counted(seen, "image"),
        )


def _record(options: SegmentationTraining, source: datasets.SegmentationSource) -> RunFile:
    flags = dataclasses.replace(
        options,
        dataset_dir=run_file.anchored(options.dataset_dir),
        dense_prediction_cell_json=run_file.anchored(options.dense_prediction_cell_json) or "",
        ignore_label=source.ignore_label,
        label_map=source.label_map,
    ).recorded("dataset", "train_split", "replicas_to_aggregate", "opt_epsilon")
    return RunFile(TASK, flags, source.num_classes or 0, source.class_names, channels=3)


def _check_same_run(trainer: Trainer, record: RunFile) -> None:
    trainer.check_same_run(record, "model_variant")
    before = trainer.previous.flags if trainer.previous else {}
    for name in Model.declarations():
        if before.get(name, now := record.flags[name]) != now:
            log.warning("--%s was %s so far in this run, and is now %s.", name, before[name], now)


def _init_fn(trainer: Trainer, step: learning.TrainStep) -> Callable[[], None] | None:
    options = trainer.options
    if not trainer.checkpoint:
        return starting.init_fn(options, step)
    if options.checkpoint_path:
        log.info("Ignoring --tf_initial_checkpoint, since %s has a checkpoint.", options.train_dir)
    return None
