"""Trains and evaluates any recipe."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from slimtrain import checkpoints, datasets, errors, evaluation, files
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.flags.deployment import Deployment
from slimtrain.flags.recipes import RecipeFlags
from slimtrain.model_deploy import DeploymentConfig, InputContext
from slimtrain.recipes.frame import F, Recipe
from slimtrain.tasks import deployment, restoring, run_file, training
from slimtrain.tasks.classification.classifier import open_data
from slimtrain.tasks.run_file import RunFile
from slimtrain.tasks.validation import Validation

_OF_TRAINING = {*Deployment.declarations(), "train_dir", "checkpoint_path", "dataset_split_name"}
_OF_THE_DATA = {"dataset_name", "validation_split_name"}


def run(method: type[Recipe[F]], options: F) -> None:
    """Does what `--mode` says."""
    if options.mode == "train":
        train(method, options)
    else:
        evaluate(method, options, deployment.on_this_machine(options))


def train(method: type[Recipe[F]], options: F) -> None:
    """Trains or resumes, and then scores the last checkpoint if a split is held out."""
    with training.start(options, method.name) as trainer:
        options = trainer.options
        if options.checkpoint_path and not trainer.checkpoint:
            start = checkpoints.open_checkpoint(options.checkpoint_path)
            options = options.falling_back_on(method.flags_of(start), start.path)
            trainer = dataclasses.replace(trainer, options=options)
        source = open_data(options, options.stated("dataset_split_name"))
        trainer = trainer.limited(options.num_examples or source.num_examples, options.batch_size)
        options = trainer.options
        record = _record(method.name, options, source)
        for name in method.model_flags:
            trainer.check_same_run(record, name)
        trainer.agree_on(record, source.fingerprint)
        log.info("Data: %s, %s.", source.description, errors.counted(source.num_examples, "image"))
        held_out = None
        if options.validation_split_name or _holds_out(options, source):
            held_out = _open(method, options, options.validation_split_name, record.class_names)
        _fit(method, trainer, source, held_out, record)
    if held_out is None:
        log.info("No split is held out, so there is no evaluation.")
    elif trainer.config.is_chief:
        last = dataclasses.replace(
            options, checkpoint_path=None, given=options.given - {"dataset_split_name"}
        )
        evaluate(method, last, DeploymentConfig(standalone=True))


def evaluate(method: type[Recipe[F]], options: F, config: DeploymentConfig) -> None:
    """Scores a checkpoint, prints the figures and writes `metrics.json`."""
    split = options.stated("validation_split_name") or options.stated("dataset_split_name")
    options, checkpoint, record = find_trained(method, options)
    split = split or options.validation_split_name
    source = _open(method, options, split, record.class_names if record else None)
    log.info("Scoring %s, %s.", source.description, errors.counted(source.num_examples, "image"))
    classes = (record.num_classes if record else _classes(source)) if method.scores_classes else 0
    if classes and _classes(source) > classes:
        raise UserError(
            f"the checkpoint has {classes} classes, against {source.num_classes} in "
            f"{source.description}. Use data with the classes that it was trained on."
        )
    directory = files.normalize(options.eval_dir or options.train_dir)
    files.make_directory(directory)
    with config.scope():
        recipe = method(options, classes)
    restore(recipe, checkpoint)
    scores = recipe.scorer(source, config)()
    metrics = {
        "global_step": checkpoint.global_step or 0,
        "examples": source.num_examples - len(source.unreadable),
        **scores,
        "checkpoint": checkpoint.path,
        "moving_averages": bool(options.moving_average_decay),
    }
    evaluation.write_metrics(directory, metrics)
    evaluation.append_to_history(directory, metrics, scores)
    print(evaluation.describe(scores), flush=True)
    log.info("The results are in %s.", directory)


def find_trained(
    method: type[Recipe[F]], options: F
) -> tuple[F, checkpoints.Checkpoint, RunFile | None]:
    """Returns the flags as its run completes them, the checkpoint, and the record of that run."""
    path = options.checkpoint_path
    own = run_file.read(files.normalize(options.train_dir)) if path else None
    # The command that trained, with only --mode changed, still names the starting weights.
    if own and run_file.anchored(path) == own.flags.get("checkpoint_path"):
        path = None
    checkpoint = checkpoints.open_checkpoint(path or options.train_dir)
    if record := run_file.of_task(checkpoint.path, method.name):
        left = _OF_TRAINING | (_OF_THE_DATA if "dataset_dir" in options.given else set())
        taken = {name: value for name, value in record.flags.items() if name not in left}
        options = options.falling_back_on(taken, run_file.NAME)
    return options.falling_back_on(method.flags_of(checkpoint), checkpoint.path), checkpoint, record


def restore(recipe: Recipe[Any], checkpoint: checkpoints.Checkpoint) -> None:
    """Loads the weights, or under `--moving_average_decay` their averages."""
    cure = f"Name a checkpoint of {recipe.name}, and give the model the flags that trained it."
    averaged = bool(recipe.options.moving_average_decay)
    restoring.restore(recipe.model, checkpoint, averaged, lambda _: cure)


def _fit(
    method: type[Recipe[F]],
    trainer: training.Trainer[F],
    source: datasets.Source,
    held_out: datasets.Source | None,
    record: RunFile,
) -> None:
    options = trainer.options
    with trainer.building():
        recipe = method(options, record.num_classes)
    if trainer.checkpoint and options.checkpoint_path:
        log.info("Ignoring --checkpoint_path, since %s has a checkpoint.", options.train_dir)
    init_fn = None if trainer.checkpoint else recipe.init_fn()
    examples = options.num_examples or source.num_examples
    updates = recipe.updates(trainer.schedule_epoch(examples, options.batch_size))
    step = trainer.create_step(recipe.model, recipe.loss, updates, options.moving_average_decay)
    data = recipe.training_input(
        source,
        batch_size=options.batch_size * trainer.parts,
        seed=trainer.seed,
        num_threads=options.stated("num_preprocessing_threads"),
    )
    first_batch = functools.cache(lambda: next(iter(data(InputContext()))))
    with source.explaining_errors():
        trainer.train(
            step,
            data,
            record,
            batch_size=options.batch_size,
            examples=examples,
            init_fn=init_fn,
            validation=_validation(recipe, held_out, record),
            more_summaries=lambda: recipe.summarize(first_batch()),
        )


def _validation(
    recipe: Recipe[Any], held_out: datasets.Source | None, record: RunFile
) -> Validation | None:
    options = recipe.options
    if not options.eval_every_n_steps:
        return None
    if held_out is None:
        raise UserError(
            "--eval_every_n_steps needs images that training does not see. Add a split called "
            "validation, or name one with --validation_split_name."
        )
    return Validation(recipe.scorer(held_out, None), recipe.metric, options, record)


def _holds_out(options: RecipeFlags, source: datasets.Source) -> bool:
    splits = datasets.split_names(options.dataset_dir, options.stated("dataset_name"))
    held = [split for split in splits if split and split.lower() in datasets.HELD_OUT_SPLITS]
    return bool(held) and source.split not in held


def _open(
    method: type[Recipe[F]], options: F, split: str | None, class_names: Sequence[str] | None
) -> datasets.Source:
    names = class_names if method.scores_classes else None
    return open_data(options, split, default_split="validation", class_names=names)


def _classes(source: datasets.Source) -> int:
    if not source.num_classes:
        raise UserError("the data has no labels. Give a folder for each class, a list or records.")
    return source.num_classes


def _record(task: str, options: RecipeFlags, source: datasets.Source) -> RunFile:
    flags = dataclasses.replace(
        options,
        dataset_dir=run_file.anchored(options.dataset_dir),
        checkpoint_path=run_file.anchored(options.checkpoint_path),
    ).recorded("dataset_name", "dataset_split_name", "replicas_to_aggregate")
    return RunFile(task, flags, _classes(source), source.class_names, channels=3)
