"""The flags of a classifier's net and input, as its checkpoint and its run tell them."""

import os
from collections.abc import Collection
from typing import Any

from slimtrain import checkpoints, errors, nets
from slimtrain.checkpoints.checkpoint import InMemory
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.flags import Draft, Layer
from slimtrain.flags.classification import ClassifierTraining, Model
from slimtrain.layers.scope import join
from slimtrain.legacy.code_backbone import CodeBackbone
from slimtrain.nets.registry import is_of_a_hub
from slimtrain.tasks import old_code, registry, run_file, standalone
from slimtrain.tasks.classification import net_source, recognition, stored_graph
from slimtrain.tasks.run_file import RunFile
from slimtrain.tasks.weights import Weights


def of_start(draft: Draft[ClassifierTraining], weights: Weights) -> None:
    """Offers a new run the flags of its starting weights.

    A command that names its net and its checkpoint keeps slim's defaults, unless it has a preset.
    The preprocessing is an exception: weights are of no use with another.
    """
    checkpoint, run = weights.checkpoint, weights.run
    if weights.published:
        _offer_published(draft, weights.published)
    elif not run and _may_be_a_graph(draft) and stored_graph.offer(draft, checkpoint):
        draft.refine("model_options", {"new_head": True}, "model_name")
    elif _names_code(draft) or ("model_name" in draft and not draft.options.preset):
        theirs = (
            run.values_of(ClassifierTraining, ["model_name", "preprocessing_name"]) if run else {}
        )
        theirs = {field: net_source.plain(name) for field, name in theirs.items() if name}
        if theirs.pop("model_name", None) == net_source.backbone(draft.options).name:
            draft.offer(Layer.CHECKPOINT, theirs)
    elif run and run.task in registry.OF_TARGETS.values():
        # The label offset belongs to that run's data.
        _inherit(draft, run, Model.declarations().keys() - {"labels_offset"}, Layer.CHECKPOINT)
    elif identity := _recognize(draft, checkpoint):
        log.info("Recognised %s.", identity.name)
        _offer_identity(draft, checkpoint, identity)


def of_trained(
    draft: Draft[Any], weights: Weights, inherited: Collection[str]
) -> tuple[int, list[str] | None]:
    """Offers the flags of a trained net, and returns the number and the names of its logits.

    A value comes from `run.yaml`, else from the checkpoint's names and shapes.
    """
    run, checkpoint = weights.run, weights.checkpoint
    if weights.published:
        _offer_published(draft, weights.published)
    if run:
        stored_graph.offer_export(draft, weights)
        _inherit(draft, run, inherited, Layer.RUN)
    is_standalone = _leaves_code_to_export(draft, weights)
    old_code.offer_defaults(draft)
    if run and (is_standalone or not draft.get("checkpoint_scope")):
        count, channels = run.num_classes, run.channels
    else:
        count, channels = _detect_own(draft, checkpoint) or _detect(draft, checkpoint)
    if count:
        old_code.check_classes(draft.options, count)
    draft.offer(Layer.CHECKPOINT, {"channels": 1 if draft.get("use_grayscale") else channels})
    if not count and not draft.get("end_point"):
        raise UserError(
            f"{checkpoint.path} holds {draft.get('model_name') or 'the net'} without its logits, "
            "so it tells no classes. Fine-tune it, or take its features with predict "
            "--end_point=features."
        )
    return count, run.class_names if run else None


def preprocessing_of(weights: Weights, backbone: nets.Backbone) -> str | None:
    """Returns the preprocessing that some weights were trained with, if that is known."""
    if weights.run:
        return weights.run.flags.get("preprocessing_name")
    is_named = os.path.basename(weights.checkpoint.path) == f"{backbone.name}.ckpt"
    published = weights.published or (backbone.published if is_named else None)
    return published.preprocessing if published else None


def _leaves_code_to_export(draft: Draft[Any], weights: Weights) -> bool:
    """Marks the net and the preprocessing as an export's own, if their code is not at hand."""
    if not weights.export or draft.takes("format"):
        return False
    if net_source.is_at_hand(draft) and not standalone.lacks_code(draft.options, weights):
        return False
    is_stored = standalone.lacks_preprocessing(draft.options, weights)
    for field in ("model_name", "preprocessing_name") if is_stored else ("model_name",):
        draft.refine(field, standalone.OF_EXPORT + draft.get(field))
    # A graph's input need not be square, and no flag records that.
    port = weights.export.metadata.get("mediapipe") or weights.export.metadata["input"]
    draft.offer(Layer.RUN, {"image_width": port["shape"][-2]})
    return True


def _offer_published(draft: Draft[Any], published: nets.Published) -> None:
    values = {"image_size": published.image_size, "preprocessing_name": published.preprocessing}
    draft.offer(Layer.CHECKPOINT, values)


def _inherit(draft: Draft[Any], run: RunFile, fields: Collection[str], layer: Layer) -> None:
    values = run.values_of(ClassifierTraining, fields)
    name = draft.get("model_name")
    if name and net_source.plain(name) != net_source.plain(str(values.get("model_name"))):
        raise UserError(
            f"the checkpoint is of {values.get('model_name')}, as its {run_file.NAME} says, and "
            f"not of {name}. Leave out --model_name."
        )
    draft.offer(layer, values, run_file.NAME)
    if name and name != values.get("model_name"):
        draft.refine("model_name", values["model_name"])


def _names_code(draft: Draft[Any]) -> bool:
    return bool(draft.get("net_fn") or (draft.get("slim_dir") and "model_name" in draft))


def _may_be_a_graph(draft: Draft[Any]) -> bool:
    """A new run of a named net takes only the weights."""
    is_named = "model_name" in draft or draft.get("net_fn")
    return not is_named or any(map(draft.get, stored_graph.CHOOSING))


def _recognize(draft: Draft[Any], checkpoint: checkpoints.Checkpoint) -> nets.Identity | None:
    stated = map(draft.get, ("model_name", "model_options", "checkpoint_scope"))
    return recognition.recognize(checkpoint, *stated)


def _offer_identity(
    draft: Draft[Any], checkpoint: checkpoints.Checkpoint, identity: nets.Identity
) -> None:
    size, grounds = recognition.image_size(checkpoint, identity)
    if not draft.get("image_size"):
        log.info("Image size: %d, %s.", size, grounds)
    values = recognition.flags_of(identity) | {
        "image_size": size,
        "preprocessing_name": recognition.preprocessing_name(checkpoint, identity),
        "use_grayscale": identity.channels == 1,
    }
    draft.offer(Layer.CHECKPOINT, values, checkpoint.path)
    if identity.options:
        # They hold the user's own, and those that the shapes add.
        draft.refine("model_options", dict(identity.options))


def _detect_own(draft: Draft[Any], checkpoint: checkpoints.Checkpoint) -> tuple[int, int] | None:
    """Returns the numbers of classes and of channels, unless only a search could tell them."""
    if isinstance(checkpoint, InMemory) or is_of_a_hub(draft.get("model_name") or ""):
        logits = join(nets.spec(draft.get("model_name")).scope, "logits/biases")
        return checkpoint.shapes.get(logits, (0,))[0], 3
    if _names_code(draft):
        if not isinstance(net := net_source.backbone(draft.options), CodeBackbone):
            return None
        size, options = draft.get("image_size") or net.image_size, draft.get("model_options") or {}
        # Without a size, the flags are refused before the classes matter.
        return net.classes_and_channels(checkpoint.shapes, size, **options) if size else (1, 3)
    graph = stored_graph.offer(draft, checkpoint)
    if not graph and checkpoint.fault:
        raise UserError(checkpoint.fault)
    return (graph.num_classes, graph.channels) if graph else None


def _detect(draft: Draft[Any], checkpoint: checkpoints.Checkpoint) -> tuple[int, int]:
    """Offers what the shapes tell, and returns the numbers of classes and of channels."""
    name, stated = draft.get("model_name"), draft.get("model_options") or {}
    if draft.get("is_video_model"):
        return _presumed_classes(draft, checkpoint), 3
    if identity := _recognize(draft, checkpoint):
        if not name or identity.is_renamed or identity.options != stated:
            flags = recognition.flags_of(identity).items()
            log.info("Recognised: %s", " ".join(f"--{flag}={value}" for flag, value in flags))
        if identity.unused:
            log.warning(
                "%s has no place for these weights of the checkpoint:\n%s",
                *(identity.name, errors.listing(identity.unused, limit=3)),
            )
        _offer_identity(draft, checkpoint, identity)
        return identity.num_classes, identity.channels
    if not name:
        raise UserError(
            f"{checkpoint.path} is of none of the registered nets; inspect_checkpoint shows what "
            "it holds. If it is of one, give --model_name and --model_options. For a net of your "
            "own, add --import_module, or for slim code --net_fn or --slim_dir."
        )
    return _presumed_classes(draft, checkpoint), nets.spec(name).channels


def _presumed_classes(draft: Draft[Any], checkpoint: checkpoints.Checkpoint) -> int:
    """Takes the user's word for the net, and returns the size of its last variable.

    If the checkpoint lacks that, restoring will show where it does not fit.
    """
    options = draft.view(ClassifierTraining)
    scope = options.checkpoint_scope and options.checkpoint_scope.strip("/")
    model = nets.build(options.model_name, 2, scope=scope, **options.model_options or {})
    names = [name for name in checkpoints.get_model_variables(model) if "aux" not in name.lower()]
    return (2, *checkpoint.shapes.get(names[-1], ()))[-1]
