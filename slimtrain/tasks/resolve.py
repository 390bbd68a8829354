"""From the user's word to frozen options: each source offers its layer, in order and once."""

import dataclasses
import math
import os
import random
from typing import Any, TypeVar

from slimtrain import acceleration, datasets, errors, files
from slimtrain.checkpoints.path_kinds import open_to_resume
from slimtrain.console import log
from slimtrain.datasets import checks
from slimtrain.datasets.splits import group_names
from slimtrain.errors import UserError
from slimtrain.flags import Draft, Layer, Options, run_flags
from slimtrain.flags.data import Pixels
from slimtrain.flags.declaring import as_typed
from slimtrain.flags.devices import Deployment, Devices
from slimtrain.flags.draft import Command
from slimtrain.flags.train import Training
from slimtrain.tasks import class_names, old_code, registry, run_file, splits, standalone
from slimtrain.tasks import weights as weight_files
from slimtrain.tasks.registry import Kind
from slimtrain.tasks.replicas import Replicas
from slimtrain.tasks.run_file import RunFile
from slimtrain.tasks.task import Setting, Task
from slimtrain.tasks.weights import Weights

P = TypeVar("P", bound=Options)

# These belong to one start of one process, so a resumed run does not take them from `run.yaml`.
_OF_THIS_START = {*Deployment.declarations(), "train_dir"}
# These choose the images that a run holds back. Each has its value for a run that lacks it.
_HOLDING_BACK = {"validation_fraction": 0.0, "group_by": None, "folds": None, "fold": None}


def for_training(
    kind: Kind, draft: Draft[Training], replicas: Replicas
) -> tuple[Task[Any], datasets.Dataset]:
    """Returns the task of a new or a resumed run, and its data."""
    draft.refine("train_dir", files.normalize(draft.options.train_dir))
    weights = _last_of(draft.options.train_dir)
    kind = registry.for_training(kind, draft.get("targets"), weights)
    if weights:
        _resume(kind, draft, weights)
    else:
        kind.from_command(draft)
        weights = weight_files.open_named(draft.options, "checkpoint_path")
        if weights and weights.export and not weights.export.has_weights:
            raise UserError(f"{weights.export.path} cannot be trained. Name a checkpoint.")
        kind.from_start(draft, weights)
    dataset = splits.open_dataset(draft.options, kind.target_kind)
    setting = Setting(dataset, weights, replicas)
    offer_offset(draft, weights, lambda: setting.source(draft.options))
    _replace_leaked_validation(draft, setting)
    _offer_validation(draft, setting)
    kind.from_data(draft, setting)
    draft.offer(Layer.DERIVED, kind.defaults(draft.options))

    source = setting.source(options := draft.options)
    options.refuse(sorted(dataset.idle_flags), "on this data")
    checks.check_trainable(source)
    if dataset.value_range:
        draft.offer(Layer.DATA, {"value_range": dataset.value_range})
    if options.num_epochs is not None:
        examples = options.num_examples or source.num_examples
        draft.refine("max_number_of_steps", replicas.step_limit(options, examples), "num_epochs")
    if options.folds and not options.eval_every_n_steps:
        if (steps := draft.options.max_number_of_steps) is None:
            raise UserError("--folds needs each run to end. Add --num_epochs.")
        draft.refine("eval_every_n_steps", max(steps, 1))
    _offer_compiling(draft, setting)
    drawn = replicas.config.exchange(random.SystemRandom().getrandbits(31))[0]
    if options.seed is None:
        draft.refine("seed", drawn)
    return kind(draft.freeze(), kind.target_kind.of(source), weights), dataset


def before_the_task(kind: Kind | None, command: Command, program: str) -> Any:
    """Returns the options that name the weights and the devices, which every task reads alike.

    `program` is the attribute of a task that has the verb's flags.
    """
    if kind:
        return command.peek(getattr(kind, program))
    names = {"checkpoint_path", "pretrained", "model_name", "image_size", "image_width"}
    names |= Devices.declarations().keys()
    return command.only(names).peek(getattr(registry.find(registry.DEFAULT), program))


def begin(kind: Kind, program: type[P], command: Command) -> Draft[P]:
    """Returns the user's word as a draft of one of a trained task's programs."""
    declarations = kind.flags.declarations()
    inherited = *kind.inherited_flags(), *Pixels.declarations()
    draft = Draft(program, [declarations[field] for field in inherited])
    for name in (name for name in command.names if not draft.takes(name)):
        flags = [d.spelling for d in program.declarations().values()]
        raise UserError(
            f"a model for {kind.name} takes no --{name} here. Leave it out. The nearest that it "
            f"takes: {', '.join(errors.nearest(name, flags))}"
        )
    return command.begin(draft)


def from_trained(kind: Kind, draft: Draft[Any], weights: Weights) -> datasets.Targets:
    """Offers what is known of trained weights, and returns their targets with the best names."""
    if weights.export:
        draft.offer(Layer.RUN, weights.export.metadata.get("settings", {}), weights.export.path)
    if weights.run and weights.run.won_by_averages:
        draft.offer(Layer.RUN, weights.run.values_of(kind.flags, ["moving_average_decay"]))
    if weights.run:
        fields = {*filter(draft.takes, splits.OF_THE_RUN)}
        fields -= {"mask_threshold"} if "label_map" in draft else set()
        draft.offer(Layer.RUN, weights.run.values_of(kind.flags, fields))
    targets = kind.from_trained(draft, weights)
    count, offset = targets.count, draft.get("labels_offset") or 0
    if path := draft.get("labels_file"):
        return dataclasses.replace(targets, names=class_names.read(path, count, offset))
    if count and weights.published and weights.published.class_names:
        return dataclasses.replace(targets, names=weights.published.class_names)
    if count and not targets.names:
        names = class_names.beside(weights.checkpoint.path, count, offset)
        return dataclasses.replace(targets, names=names)
    return targets


def finish(
    kind: Kind, draft: Draft[P], targets: datasets.Targets, weights: Weights | None
) -> tuple[Task[Any], P]:
    """Freezes a draft. Returns the task for inference, and the program's options."""
    draft.offer(Layer.DERIVED, kind.defaults(draft.view(kind.flags)))
    options = draft.freeze()
    task = kind(draft.view(kind.flags), targets, weights, is_training=False)
    return standalone.around_export(task, options), options


def _last_of(train_dir: str) -> Weights | None:
    if not (checkpoint := open_to_resume(train_dir)):
        return None
    return Weights(checkpoint, run_file.read(train_dir), is_resumed=True)


def _resume(kind: Kind, draft: Draft[Training], weights: Weights) -> None:
    """Offers the flags of the run so far, and refuses to change what it holds back."""
    directory, run = draft.options.train_dir, weights.run
    if run and run.task != kind.name:
        raise UserError(f"{directory} holds a run of {run.task}. Name another folder.")
    if run:
        old_code.check_named(draft.options, run.flags.get("model_name"))
        fields = kind.flags.declarations().keys() - _OF_THIS_START
        # A whole command means what it says, as in slim. One without data only asks to go on.
        if "dataset_dir" in draft:
            chosen = kind.flags.by_field(run_flags.chosen(run.flags, run.origins))
            fields &= {*chosen, *kind.model_flags, *_HOLDING_BACK}
        draft.offer(
            Layer.RUN, run.values_of(kind.flags, fields), os.path.join(directory, run_file.NAME)
        )
        _tell_of_dropped(draft, run)
    options = draft.options
    taken = [
        f"--{d.spelling}={as_typed(value)}"
        for d in options.declarations().values()
        if options.origins.get(d.field) is Layer.RUN
        if (value := getattr(options, d.field)) != d.unset
    ]
    if taken:
        log.info("From the run's %s: %s", run_file.NAME, " ".join(taken))
    for field, unset in _HOLDING_BACK.items():
        if getattr(options, field) != (before := run.flags.get(field, unset) if run else unset):
            raise UserError(
                f"{directory} holds a run with --{field}={as_typed(before)}. With another, its "
                "scores would count images that it has trained on. Leave the flag out, or train "
                f"into a new {options.spelling('train_dir')}."
            )
    for field, value in options.having("checkpoint_path", "pretrained").items():
        if value:
            log.info("Ignoring %s, since %s has a checkpoint.", options.spelling(field), directory)


def _tell_of_dropped(draft: Draft[Training], run: RunFile) -> None:
    stated = draft.program.by_field(run_flags.repeated(run.flags, run.origins))
    stated.pop("max_number_of_steps" if "num_epochs" in draft else "", None)
    dropped = [
        f"{draft.program.spelling(field)}={as_typed(value)}"
        for field, value in stated.items()
        if field not in draft and field not in {*_OF_THIS_START, "checkpoint_path", "pretrained"}
        if value is not None
    ]
    if dropped:
        log.info("This command leaves out, and so no longer has: %s", " ".join(dropped))


def offer_offset(draft: Draft[Any], weights: Weights | None, open_source: Any) -> None:
    """Published nets without a background class need an offset on data like ImageNet's."""
    offset = weights.published.labels_offset if weights and weights.published else 0
    if not offset or not draft.takes("labels_offset") or "labels_offset" in draft:
        return
    source = open_source()
    if source.num_classes == 1001 and source.labels is not None and source.labels.all():
        log.info("Using --labels_offset=%d: the net has no background class.", offset)
        draft.offer(Layer.DATA, {"labels_offset": offset})


def _offer_compiling(draft: Draft[Training], setting: Setting) -> None:
    """XLA rounds otherwise and draws other masks, so a run keeps its choice when it is extended."""
    options, weights, replicas = draft.options, setting.weights, setting.replicas
    if not replicas.config.gpus:
        return
    steps = math.inf if options.max_number_of_steps is None else options.max_number_of_steps
    images = steps * options.batch_size * replicas.parts(options)
    choice = acceleration.repays(replicas.config, images, steps)
    if weights and weights.is_resumed and weights.run:
        choice = weights.run.flags.get("jit_compile", choice)
    draft.offer(Layer.DERIVED, {"jit_compile": choice})


def _replace_leaked_validation(draft: Draft[Training], setting: Setting) -> None:
    """A new run holds images back if the split that it found to validate on would be left empty."""
    options, weights, dataset = draft.options, setting.weights, setting.dataset
    has_preset = options.having("preset").get("preset") and "eval_every_n_steps" not in draft
    is_settled = {"validation_split_name", "validation_fraction", "folds"} & options.origins.keys()
    is_resumed, is_exact = weights and weights.is_resumed, options.group_by == group_names.NOTHING
    if is_settled or is_resumed or is_exact or not (options.eval_every_n_steps or has_preset):
        return
    if splits.repeats_training(dataset, source := setting.source(options)):
        log.warning(
            "every image of %r is a near-duplicate of one that is trained on, so a score on them "
            "would mislead. Validating on a part of the training split in their place.",
            dataset.validation_split,
        )
        draft.offer(Layer.DATA, {"validation_fraction": splits.share_to_hold_back(source)})


def _offer_validation(draft: Draft[Training], setting: Setting) -> None:
    """A run that is to validate on data with no split for it holds some of its images back."""
    options, weights = draft.options, setting.weights
    if not options.eval_every_n_steps or splits.can_validate(setting.dataset, options):
        return
    if not (weights and weights.is_resumed):
        share = splits.share_to_hold_back(setting.source(options))
        draft.offer(Layer.DATA, {"validation_fraction": share})
    elif (
        weights.run and weights.run.origins is None and weights.run.flags.get("eval_every_n_steps")
    ):
        # Release 0.1.0 validated on the test split, and it is too late to hold any back.
        draft.refine("validation_split_name", setting.dataset.held_out_split, "seed")
