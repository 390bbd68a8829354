"""What a new run of a classifier takes from the checkpoint that it starts from."""

import dataclasses
from collections.abc import Callable

import keras

from slimtrain import checkpoints, layers, nets
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.flags.classification import ClassifierTraining
from slimtrain.layers.scope import join
from slimtrain.tasks import optimization, recognition, run_file, warm_start
from slimtrain.tasks.classification import pretrained, trained
from slimtrain.tasks.classification.classifier import TASK, Classifier

Shapes = dict[str, tuple[int, ...]]


def complete(options: ClassifierTraining) -> ClassifierTraining:
    """Fills in the flags of the net and its input, for `--pretrained` or an unnamed net.

    A command that names its net and its checkpoint keeps slim's defaults, unless it has a preset.
    """
    if published := pretrained.row(options):
        return pretrained.with_its_flags(options, published, "train_image_size")
    if not options.checkpoint_path or ("model_name" in options.given and not options.preset):
        return options
    checkpoint = checkpoints.open_checkpoint(options.checkpoint_path)
    run = run_file.beside(checkpoint.path)
    if run and run.task == TASK:
        # The label offset belongs to that run's data.
        options = options.falling_back_on({"labels_offset": 0}, run_file.NAME)
        return trained.inherit(options, run, "train_image_size")
    identity = recognition.recognize(
        checkpoint, options.stated("model_name"), options.model_options, options.checkpoint_scope
    )
    if not identity:
        return options
    size, grounds = recognition.image_size(checkpoint, identity)
    sized = "" if options.train_image_size else f" Its image size: {size}, {grounds}."
    log.info("Recognised %s.%s", identity.name, sized)
    values = trained.flags_from(checkpoint, identity) | recognition.flags_of(identity)
    options = options.falling_back_on(values | {"train_image_size": size}, checkpoint.path)
    return dataclasses.replace(options, model_options=dict(identity.options) or None)


def checkpoint_of(options: ClassifierTraining) -> checkpoints.Checkpoint:
    published = pretrained.row(options)
    return checkpoints.open_checkpoint(
        published.url if published else options.checkpoint_path or ""
    )


def init_fn(
    options: ClassifierTraining, classifier: Classifier, model: keras.Model
) -> Callable[[], None] | None:
    """Checks that the starting weights fit, and returns the function that restores them."""
    published = pretrained.row(options)
    if not (published or options.checkpoint_path):
        needless = ("checkpoint_scope", "adapt_input_channels")
        optimization.warn_of_unused(options, needless, (), "without --checkpoint_path")
        return warm_start.init_fn(options, model)
    checkpoint = checkpoint_of(options)
    classifier.warn_if_prepared_otherwise(published or run_file.beside(checkpoint.path))
    excluded = options.checkpoint_exclude_scopes or ()
    if published:
        excluded += unfitting_heads(classifier, shapes_of(model), checkpoint.shapes)
    if excluded := tuple(dict.fromkeys(excluded)):
        log.info(
            "Starting afresh, for %d classes: %s.", classifier.num_classes, ", ".join(excluded)
        )
    renaming = None
    if options.checkpoint_scope:
        renaming = nets.spec(classifier.model_name).scope, options.checkpoint_scope.strip("/")
    options = dataclasses.replace(
        options, checkpoint_path=checkpoint.path, checkpoint_exclude_scopes=excluded
    )
    try:
        return warm_start.init_fn(
            options, model, renaming, adapt_input_channels=options.adapt_input_channels
        )
    except (checkpoints.MissingVariablesError, checkpoints.ShapeMismatchError) as error:
        if found := _other_nets(options, checkpoint):
            raise UserError(f"{error.facts}\n{recognition.advice(found)}") from error
        raise


def freeze_batch_norm(options: ClassifierTraining, model: keras.Model, resumes: bool) -> None:
    if not (resumes or options.checkpoint_path or options.pretrained):
        raise UserError(
            "--freeze_batch_norm keeps a checkpoint's statistics, and random weights have none. "
            "Add --checkpoint_path, or leave the flag out."
        )
    if options.sync_batch_norm:
        raise UserError("--freeze_batch_norm leaves --sync_batch_norm nothing to do. Drop one.")
    fresh = tuple(options.checkpoint_exclude_scopes or ())
    norms = layers.find_layers(model, layers.BatchNormalization)
    if not norms:
        log.warning("--freeze_batch_norm has no effect: %s has none.", options.model_name)
    for norm in norms:
        # A layer that starts afresh has no statistics to keep.
        norm.frozen_statistics |= not join(norm.scope, "moving_mean").startswith(fresh)


def shapes_of(model: keras.Model) -> Shapes:
    return {name: tuple(v.shape) for name, v in checkpoints.get_model_variables(model).items()}


def stored_shapes(options: ClassifierTraining, checkpoint: checkpoints.Checkpoint) -> Shapes:
    """Returns the checkpoint's shapes, under the names that the model has for them."""
    if not options.checkpoint_scope:
        return dict(checkpoint.shapes)
    ours, theirs = (
        nets.spec(options.model_name).scope,
        join(options.checkpoint_scope.strip("/"), ""),
    )
    shapes = checkpoint.shapes.items()
    return {
        join(ours, n.removeprefix(theirs)): shape for n, shape in shapes if n.startswith(theirs)
    }


def unfitting_heads(classifier: Classifier, shapes: Shapes, stored: Shapes) -> tuple[str, ...]:
    """Returns the scopes of the heads in which the model's `shapes` are not those `stored`."""
    misfits = [name for name, shape in shapes.items() if stored.get(name) != shape]
    found = nets.identify(shapes, classifier.model_name, classifier.model_options)
    return tuple(
        scope
        for identity in found
        for scope in identity.head_scopes
        if any(name.startswith(scope) for name in misfits)
    )


def _other_nets(
    options: ClassifierTraining, checkpoint: checkpoints.Checkpoint
) -> list[nets.Identity]:
    """Returns what the checkpoint holds, unless that is what the flags say."""
    found = nets.identify(checkpoint.shapes)
    scope = options.checkpoint_scope or nets.spec(options.model_name).scope
    is_named = any(
        (identity.name, identity.scope) == (options.model_name, scope.strip("/"))
        and identity.options.items() <= (options.model_options or {}).items()
        for identity in found
    )
    return [] if is_named else found
