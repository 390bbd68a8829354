"""A classifier that lies in a checkpoint: what it is, and loading it."""

import dataclasses
from typing import Any, TypeVar

import keras

from slimtrain import checkpoints, errors, nets
from slimtrain.checkpoints import Checkpoint, MissingVariablesError
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.flags.classification import Model, Origin, Shrinking
from slimtrain.tasks import recognition, restoring, run_file
from slimtrain.tasks.classification import class_names
from slimtrain.tasks.classification.classifier import TASK, Classifier
from slimtrain.tasks.run_file import RunFile

M = TypeVar("M", bound=Model)


def record_of(checkpoint: Checkpoint) -> RunFile | None:
    """Returns the `run.yaml` beside a checkpoint, if there is one."""
    return run_file.of_task(checkpoint.path, TASK)


def inherit(options: M, run: RunFile | None, image_size_flag: str | None = None) -> M:
    """Completes the flags that define the model and its input, and no others, from its run."""
    if not run:
        return options
    values = {name: run.flags[name] for name in Model.declarations() if name in run.flags}
    if image_size_flag:
        values[image_size_flag] = run.flags.get("train_image_size")
    if options.stated("model_name") not in (None, values.get("model_name")):
        raise UserError(
            f"the checkpoint is of {values.get('model_name')}, as its {run_file.NAME} says, and "
            f"not of {options.model_name}. Leave out --model_name."
        )
    return options.falling_back_on(values, run_file.NAME)


def shrunk_side(options: Shrinking, run: RunFile | None) -> int | None:
    """A model gets its images as it did in training."""
    return options.shrink_images_to or (run.flags.get("shrink_images_to") if run else None)


def describe(
    options: Model,
    checkpoint: Checkpoint,
    *,
    image_size: int | None = None,
    labels_file: str | None = None,
    needs_head: bool = True,
) -> Classifier:
    """Returns the classifier that a checkpoint holds, with no dataset at hand.

    A value comes from the flags, else from `run.yaml`, else from the checkpoint's names and shapes,
    else from the net's row. Without `needs_head`, the classifier may have 0 classes.
    """
    scope = options.checkpoint_scope if isinstance(options, Origin) else None
    run = record_of(checkpoint)
    options = inherit(options, run)
    image_size = image_size or (run.flags.get("train_image_size") if run else None)
    if run and scope is None:
        found = Classifier.of(options, image_size, run.num_classes, run.class_names, run.channels)
        found.warn_if_prepared_otherwise(run)
    else:
        found = _detect(options, checkpoint, image_size, scope)
    if needs_head and not found.num_classes:
        raise UserError(
            f"{checkpoint.path} holds {found.model_name} without its logits, so it tells no "
            "classes. Fine-tune it, or take its features with predict --end_point=features."
        )
    names = run.class_names if run else None
    if labels_file:
        names = class_names.read(labels_file, found.num_classes, options.labels_offset)
    elif needs_head and not names:
        names = class_names.beside(checkpoint.path, found.num_classes, options.labels_offset)
    return dataclasses.replace(found, class_names=names)


def _detect(
    options: Model, checkpoint: Checkpoint, image_size: int | None, scope: str | None
) -> Classifier:
    name = options.stated("model_name")
    identity = recognition.recognize(checkpoint, name, options.model_options, scope)
    if identity is None and name is None:
        raise UserError(
            f"{checkpoint.path} is of none of the registered nets; inspect_checkpoint shows what "
            "it holds. If it is of one, give --model_name and --model_options. For a net of your "
            "own, add --import_module."
        )
    if identity is None:
        return _presumed(options, checkpoint, image_size, scope)
    values = flags_from(checkpoint, identity)
    if not name or identity.is_renamed or identity.options != (options.model_options or {}):
        flags = recognition.flags_of(identity).items()
        log.info("Recognised: %s", " ".join(f"--{flag}={value}" for flag, value in flags))
    if identity.unused:
        log.warning(
            "%s has no place for these weights of the checkpoint:\n%s",
            *(identity.name, errors.listing(identity.unused, limit=3)),
        )
    if not image_size:
        image_size, grounds = recognition.image_size(checkpoint, identity)
        log.info("Image size: %d, %s.", image_size, grounds)
    options = dataclasses.replace(
        options.falling_back_on(values, checkpoint.path), model_options=dict(identity.options)
    )
    found = Classifier.of(options, image_size, identity.num_classes, None, identity.channels)
    found.warn_if_prepared_otherwise(recognition.published_as(checkpoint, identity))
    return dataclasses.replace(found, scope=identity.scope if identity.is_renamed else None)


def flags_from(checkpoint: Checkpoint, identity: nets.Identity) -> dict[str, Any]:
    """Returns the values of `Model`'s flags that detection finds."""
    return {
        "model_name": identity.name,
        "model_options": dict(identity.options) or None,
        "preprocessing_name": recognition.preprocessing_name(checkpoint, identity),
        "use_grayscale": identity.channels == 1,
    }


def _presumed(
    options: Model, checkpoint: Checkpoint, image_size: int | None, scope: str | None
) -> Classifier:
    """Takes the user's word for a net that detection missed, or shows where it does not fit."""
    presumed = Classifier.of(options, image_size, 2, None, nets.spec(options.model_name).channels)
    presumed = dataclasses.replace(presumed, scope=scope and scope.strip("/"))
    *_, last = checkpoints.get_model_variables(presumed.build_for_inference())
    presumed = dataclasses.replace(presumed, num_classes=(2, *checkpoint.shapes.get(last, ()))[-1])
    restoring.restorer(presumed.build_for_inference(), checkpoint, averaged=False, cure=_cure)
    return presumed


def restore(model: keras.Model, checkpoint: Checkpoint, averaged: bool) -> None:
    restoring.restore(model, checkpoint, averaged, _cure)


def _cure(error: restoring.Misfit) -> str:
    check = "Check --model_name, --model_options and the image size against those of training."
    if isinstance(error, MissingVariablesError):
        if not error.renaming:
            return check
        ours, theirs = (prefix or "no scope" for prefix in error.renaming)
        return f"The checkpoint has {theirs} where the model has {ours}. {check}"
    if error.channels:
        return "It takes {} channels, not {}. Check --use_grayscale.".format(*error.channels)
    if error.classes:
        return "The checkpoint has {} classes and the model has {}.".format(*error.classes)
    return check
