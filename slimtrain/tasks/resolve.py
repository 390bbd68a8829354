"""Resolves a verb's options: calls each source of values, and merges them by their layers."""

import dataclasses
import math
import os
import random
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from slimtrain import acceleration, datasets, errors
from slimtrain.checkpoints.path_kinds import open_to_resume
from slimtrain.console import log
from slimtrain.datasets import checks
from slimtrain.datasets.formats.arrays import Arrays
from slimtrain.datasets.splits import group_names
from slimtrain.errors import UserError
from slimtrain.flags import Draft, Layer, Options, run_flags
from slimtrain.flags.data import Pixels
from slimtrain.flags.declaring import as_typed
from slimtrain.flags.devices import Deployment, Devices
from slimtrain.flags.draft import Command, Completed, Values
from slimtrain.flags.export import Export
from slimtrain.flags.net_choice import NetChoice
from slimtrain.flags.train import Training
from slimtrain.nets import registry as net_registry
from slimtrain.nets.published import imagenet_names
from slimtrain.storage import files
from slimtrain.tasks import class_names, old_code, registry, run_file, splits, standalone
from slimtrain.tasks import weights as weight_files
from slimtrain.tasks.option_sources import Setting, Sources
from slimtrain.tasks.registry import Kind
from slimtrain.tasks.replicas import Replicas
from slimtrain.tasks.run_file import RunFile
from slimtrain.tasks.task import Task
from slimtrain.tasks.weights import Weights

P = TypeVar("P", bound=Options)
T = TypeVar("T")

# These belong to one start of one process, so a resumed run does not take them from `run.yaml`.
_PER_PROCESS_FLAGS = {*Deployment.declarations(), "train_dir"}
# These choose the images that a run holds back. Each has its value for a run that lacks it.
_HOLDING_BACK = {"validation_fraction": 0.0, "group_by": None, "folds": None, "fold": None}


class Resolved(NamedTuple):
    """The task that a trainer is to make, its frozen options, and what was opened for them."""

    kind: Kind
    options: Training
    setting: Setting


def for_training(
    kind: Kind, draft: Draft[Training], replicas: Replicas, arrays: Arrays | None = None
) -> Resolved:
    """Resolves a new or a resumed run."""
    directory = files.normalize(draft.options.train_dir)
    draft, weights = (
        draft.add(Layer.DERIVED, {"train_dir": Completed(directory)}),
        _last_of(directory),
    )
    kind = registry.for_training(kind, draft.get("targets"), weights)
    own = kind.option_sources()
    if weights:
        _register_net(weights)
        draft = draft.add(
            Layer.RUN, _resumed_flags(kind, draft, weights), os.path.join(directory, run_file.NAME)
        )
        _check_resumed(draft, weights.run)
    else:
        draft = _merged(draft, own.before_weights, None)
        weights = weight_files.open_named(draft.options, "checkpoint_path")
        if weights and weights.export and not weights.export.has_weights:
            raise UserError(f"{weights.export.path} cannot be trained. Name a checkpoint.")
        _register_net(weights)
        draft = _merged(draft, own.new_run, weights)
        draft = draft.add(Layer.CHECKPOINT, kind.flags_of(weights.checkpoint) if weights else {})
    dataset = splits.open_dataset(draft.options, kind.target_kind, weights, arrays=arrays)
    setting = Setting(dataset, weights, replicas, splits.unlabeled(draft.options))
    sources: Sources[Setting] = (
        (Layer.DATA, lambda x, _: labels_offset(x, weights, lambda: setting.source(x.options))),
        (Layer.DATA, _instead_of_leaked_validation),
        (Layer.DATA, _validation),
        *own.with_data,
        (Layer.DERIVED, lambda x, _: kind.defaults(x.options)),
        (Layer.DATA, _value_range),
        (Layer.DERIVED, _length),
        (Layer.DERIVED, _compiling),
        (Layer.DERIVED, _seed),
    )
    options = _merged(draft, sources, setting).freeze()
    options.refuse(sorted(dataset.idle_flags), "on this data")
    checks.check_trainable(setting.source(options))
    return Resolved(kind, options, setting)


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
    """Returns the user's flags as a draft of one of a trained task's programs."""
    draft = Draft(program, kind.flags, [*kind.inherited_flags(), *Pixels.declarations()])
    for name in (name for name in command.names if not draft.takes(name)):
        flags = [d.spelling for d in program.declarations().values()]
        raise UserError(
            f"a model for {kind.name} takes no --{name} here. Leave it out. The nearest that it "
            f"takes: {', '.join(errors.nearest(name, flags))}"
        )
    return command.begin(draft)


def for_trained(kind: Kind, draft: Draft[P], weights: Weights) -> tuple[Draft[P], datasets.Targets]:
    """Adds what is known of trained weights. Returns the draft, and their targets."""
    _register_net(weights)
    sources: Sources[Weights] = (
        (Layer.RUN, lambda x, _: _how_the_run_read(kind, x, weights)),
        *kind.option_sources().trained,
        (Layer.CHECKPOINT, lambda x, _: kind.flags_of(weights.checkpoint)),
    )
    draft = _merged(draft, sources, weights)
    return draft, _named_targets(kind, draft, weights)


def finish(
    kind: Kind, draft: Draft[P], targets: datasets.Targets, weights: Weights | None
) -> tuple[Task[Any], P]:
    """Freezes a draft. Returns the task for inference, and the program's options."""
    draft = draft.add(Layer.DERIVED, kind.defaults(draft.view(kind.flags)))
    options = draft.freeze()
    task = kind(draft.view(kind.flags), targets, weights, is_training=False)
    as_it_is = standalone.runs_export(task) and not isinstance(options, Export)
    return standalone.around_export(task) if as_it_is else task, options


def labels_offset(
    draft: Draft[Any], weights: Weights | None, open_source: Callable[[], datasets.Source]
) -> Values:
    """Published nets without a background class need an offset on data like ImageNet's."""
    offset = weights.published.labels_offset if weights and weights.published else 0
    if not offset or not draft.takes("labels_offset") or "labels_offset" in draft:
        return {}
    source = open_source()
    if source.num_classes != 1001 or source.labels is None or not source.labels.all():
        return {}
    log.info("Using --labels_offset=%d: the net has no background class.", offset)
    return {"labels_offset": offset}


def _merged(draft: Draft[P], sources: Sources[T], opened: T) -> Draft[P]:
    for layer, source in sources:
        draft = draft.add(layer, source(draft, opened))
    return draft


def _register_net(weights: Weights | None) -> None:
    """A run records how to build its hub's net, so that no later verb needs the hub."""
    if weights and weights.run and weights.run.net:
        net_registry.describe(weights.run.net_name, weights.run.net)


def _how_the_run_read(kind: Kind, draft: Draft[Any], weights: Weights) -> Values:
    """Returns how the run read its data and its weights, and the settings of an export."""
    fields = {*filter(draft.takes, splits.READING_FLAGS)}
    fields -= {"mask_threshold"} if "label_map" in draft else set()
    fields |= {"moving_average_decay"} if weights.run and weights.run.won_by_averages else set()
    values = weights.run.values_of(kind.flags, fields) if weights.run else {}
    return values | (weights.export.metadata.get("settings", {}) if weights.export else {})


def _named_targets(kind: Kind, draft: Draft[Any], weights: Weights) -> datasets.Targets:
    targets = weights.run.targets(kind.target_kind) if weights.run else kind.target_kind()
    if "num_logits" in draft:
        targets = dataclasses.replace(targets, count=draft.get("num_logits"))
    count, offset = targets.count, draft.get("labels_offset") or 0
    if path := draft.get("labels_file"):
        return dataclasses.replace(targets, names=class_names.read(path, count, offset))
    if count and weights.published and weights.published.class_names:
        return dataclasses.replace(targets, names=weights.published.class_names)
    if count and not targets.names:
        names = class_names.beside(weights.checkpoint.path, count, offset)
        # Evaluation matches classes by name, and ImageNet's data has other names, or none.
        if not names and weights.published and not draft.takes("eval_dir"):
            names = imagenet_names(count)
        return dataclasses.replace(targets, names=names)
    return targets


def _last_of(train_dir: str) -> Weights | None:
    if not (checkpoint := open_to_resume(train_dir)):
        return None
    return Weights(checkpoint, run_file.read(train_dir), is_resumed=True)


def _resumed_flags(kind: Kind, draft: Draft[Training], weights: Weights) -> Values:
    if not (run := weights.run):
        return {}
    if run.task != kind.name:
        raise UserError(
            f"{draft.options.train_dir} holds a run of {run.task}. Name another folder."
        )
    old_code.check_named(draft.options, run.flags.get("model_name"))
    fields = kind.flags.declarations().keys() - _PER_PROCESS_FLAGS
    # A whole command means what it says, as in slim. One without data only asks to go on.
    if "dataset_dir" in draft:
        chosen = kind.flags.by_field(run_flags.chosen(run.flags, run.origins))
        fields &= {*chosen, *kind.model_flags, *_HOLDING_BACK}
    return run.values_of(kind.flags, fields)


def _check_resumed(draft: Draft[Training], run: RunFile | None) -> None:
    """Logs what a resumed run has kept and dropped, and refuses to change what it holds back."""
    options, directory = draft.options, draft.options.train_dir
    if run:
        _tell_of_dropped(draft, run)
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
    for field in filter(draft.get, ("checkpoint_path", "pretrained")):
        log.info("Ignoring %s, since %s has a checkpoint.", options.spelling(field), directory)


def _tell_of_dropped(draft: Draft[Training], run: RunFile) -> None:
    stated = draft.program.by_field(run_flags.repeated(run.flags, run.origins))
    stated.pop("max_number_of_steps" if "num_epochs" in draft else "", None)
    dropped = [
        f"{draft.program.spelling(field)}={as_typed(value)}"
        for field, value in stated.items()
        if field not in draft
        and field not in {*_PER_PROCESS_FLAGS, "checkpoint_path", "pretrained"}
        if value is not None
    ]
    if dropped:
        log.info("This command leaves out, and so no longer has: %s", " ".join(dropped))


def _instead_of_leaked_validation(draft: Draft[Training], setting: Setting) -> Values:
    """A new run holds images back if the split that it found to validate on would be left empty."""
    options, weights, dataset = draft.options, setting.weights, setting.dataset
    has_preset = options.view(NetChoice).preset and "eval_every_n_steps" not in draft
    is_settled = {"validation_split_name", "validation_fraction", "folds"} & options.origins.keys()
    is_resumed, is_exact = weights and weights.is_resumed, options.group_by == group_names.NOTHING
    if is_settled or is_resumed or is_exact or not (options.eval_every_n_steps or has_preset):
        return {}
    if not splits.repeats_training(dataset, source := setting.source(options)):
        return {}
    log.warning(
        "every image of %r is a near-duplicate of one that is trained on, so a score on them "
        "would mislead. Validating on a part of the training split in their place.",
        dataset.validation_split,
    )
    return {"validation_fraction": splits.share_to_hold_back(source)}


def _validation(draft: Draft[Training], setting: Setting) -> Values:
    """A run that is to validate on data with no split for it holds some of its images back."""
    options, weights = draft.options, setting.weights
    if not options.eval_every_n_steps or splits.can_validate(setting.dataset, options):
        return {}
    if not (weights and weights.is_resumed):
        return {"validation_fraction": splits.share_to_hold_back(setting.source(options))}
    # Release 0.1.0 validated on the test split, and it is too late to hold any back.
    is_old = (
        weights.run and weights.run.origins is None and weights.run.flags.get("eval_every_n_steps")
    )
    return (
        {"validation_split_name": Completed(setting.dataset.held_out_split, "seed")}
        if is_old
        else {}
    )


def _value_range(draft: Draft[Training], setting: Setting) -> Values:
    setting.source(draft.options)  # Reading the images settles it.
    return {"value_range": found} if (found := setting.dataset.value_range) else {}


def _length(draft: Draft[Training], setting: Setting) -> Values:
    """Turns epochs into steps. Each fold of a cross-validation validates at least at its end."""
    options, values = draft.options, {}
    steps = setting.replicas.step_limit(options, setting.epoch_size(options))
    if options.num_epochs is not None:
        values["max_number_of_steps"] = Completed(steps, "num_epochs")
    if options.folds and not options.eval_every_n_steps:
        if steps is None:
            raise UserError("--folds needs each run to end. Add --num_epochs.")
        values["eval_every_n_steps"] = Completed(max(steps, 1))
    return values


def _compiling(draft: Draft[Training], setting: Setting) -> Values:
    """XLA rounds otherwise and draws other masks, so a run keeps its choice when it is extended."""
    options, weights, replicas = draft.options, setting.weights, setting.replicas
    if not replicas.config.gpus:
        return {}
    steps = math.inf if options.max_number_of_steps is None else options.max_number_of_steps
    images = steps * options.batch_size * replicas.parts(options)
    choice = acceleration.repays(replicas.config, images, steps)
    if weights and weights.is_resumed and weights.run:
        choice = weights.run.flags.get("jit_compile", choice)
    return {"jit_compile": choice}


def _seed(draft: Draft[Training], setting: Setting) -> Values:
    drawn = setting.replicas.config.exchange(random.SystemRandom().getrandbits(31))[0]
    return {"seed": Completed(drawn)} if draft.options.seed is None else {}
