"""The flags of a classifier's net and input, as its checkpoint and its run tell them."""

import os
from typing import Any

from slimtrain import checkpoints, errors, nets
from slimtrain.checkpoints.checkpoint import InMemory
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.flags import Draft, Layer
from slimtrain.flags.classification import ClassifierTraining, Model
from slimtrain.flags.draft import Completed, Values
from slimtrain.layers.scope import join
from slimtrain.legacy.code_backbone import CodeBackbone
from slimtrain.nets.registry import is_hub_model
from slimtrain.tasks import old_code, registry, run_file, standalone
from slimtrain.tasks.classification import net_source, recognition, stored_graph
from slimtrain.tasks.option_sources import inherited_flags
from slimtrain.tasks.weights import Weights


def starting_flags(draft: Draft[ClassifierTraining], weights: Weights | None) -> Values:
    """Returns the flags that a new run takes from its starting weights.

    A command that names its net and its checkpoint keeps slim's defaults, unless it has a preset.
    The preprocessing is an exception: weights are of no use with another.
    """
    options, values = draft.options, dict[str, Any]()
    if not options.graph:
        net_source.backbone(options)  # A wrong name is refused before the data is read.
    if not weights:
        _check_needs_no_weights(options)
        return {}
    checkpoint, run = weights.checkpoint, weights.run
    if weights.published:
        return published_flags(draft, weights)
    if not run and _may_be_a_graph(draft):
        graph, values = stored_graph.find(draft, checkpoint)
        if graph:
            return values | {"model_options": Completed({"new_head": True}, "model_name")}
    if _names_code(draft) or ("model_name" in draft and not options.preset):
        theirs = (
            run.values_of(ClassifierTraining, ["model_name", "preprocessing_name"]) if run else {}
        )
        theirs = {field: net_source.plain(name) for field, name in theirs.items() if name}
        is_same_net = theirs.pop("model_name", None) == net_source.backbone(options).name
        return theirs if is_same_net else values
    if run and run.task in registry.BY_TARGETS.values():
        # The label offset belongs to that run's data.
        fields = Model.declarations().keys() - {"labels_offset"}
        return _with_same_net(draft, run.values_of(ClassifierTraining, fields))
    if identity := _recognize(draft, checkpoint):
        log.info("Recognised %s.", identity.name)
        return _identity_flags(draft, checkpoint, identity, values)
    return values


def published_flags(draft: Draft[Any], weights: Weights) -> Values:
    if not (published := weights.published):
        return {}
    return {"image_size": published.image_size, "preprocessing_name": published.preprocessing}


def run_flags(draft: Draft[Any], weights: Weights) -> Values:
    return _with_same_net(draft, inherited_flags(draft, weights)) if weights.run else {}


def left_to_export(draft: Draft[Any], weights: Weights) -> Values:
    """Marks the net and the preprocessing as an export's own, if their code is not at hand."""
    if not weights.export or draft.takes("format"):
        return {}
    is_stored = standalone.lacks_preprocessing(draft.options, weights)
    if net_source.is_at_hand(draft) and not is_stored:
        return {}
    fields = ("model_name", "preprocessing_name") if is_stored else ("model_name",)
    marked = {field: Completed(standalone.EXPORT_PREFIX + draft.get(field)) for field in fields}
    # A graph's input need not be square, and no flag records that.
    port = weights.export.metadata.get("mediapipe") or weights.export.metadata["input"]
    return {**marked, "image_width": port["shape"][-2]}


def trained_flags(draft: Draft[Any], weights: Weights) -> Values:
    """Returns a trained net's logits and channels, and what its names and shapes tell besides."""
    run, checkpoint = weights.run, weights.checkpoint
    is_standalone = (draft.get("model_name") or "").startswith(standalone.EXPORT_PREFIX)
    if run and (is_standalone or not draft.get("checkpoint_scope")):
        values = {"num_logits": run.num_classes, "channels": run.channels}
    else:
        values = _detect(draft, checkpoint)
    known = draft.add(Layer.CHECKPOINT, values)
    if values["num_logits"]:
        old_code.check_classes(known.options, values["num_logits"])
    elif not draft.get("end_point"):
        raise UserError(
            f"{checkpoint.path} holds {known.get('model_name') or 'the net'} without its logits, "
            "so it tells no classes. Fine-tune it, or take its features with predict "
            "--end_point=features."
        )
    return values | ({"channels": 1} if known.get("use_grayscale") else {})


def preprocessing_of(weights: Weights, backbone: nets.Backbone) -> str | None:
    """Returns the preprocessing that some weights were trained with, if that is known."""
    if weights.run:
        return weights.run.flags.get("preprocessing_name")
    is_named = os.path.basename(weights.checkpoint.path) == f"{backbone.name}.ckpt"
    published = weights.published or (backbone.published if is_named else None)
    return published.preprocessing if published else None


def _check_needs_no_weights(options: ClassifierTraining) -> None:
    if options.graph or options.input_node or options.output_node:
        raise UserError("a graph needs its weights. Add --checkpoint_path.")
    if options.preset:
        raise UserError(
            "--preset=finetune needs weights to start from. Add --pretrained to download some, or "
            "name yours in --checkpoint_path."
        )


def _with_same_net(draft: Draft[Any], recorded: Values) -> Values:
    """Returns a run's flags, unless the command names another net."""
    name, theirs = draft.get("model_name"), recorded.get("model_name")
    if name and net_source.plain(name) != net_source.plain(str(theirs)):
        raise UserError(
            f"the checkpoint is of {theirs}, as its {run_file.NAME} says, and not of {name}. Leave "
            "out --model_name."
        )
    return {**recorded, "model_name": Completed(theirs)} if name and name != theirs else recorded


def _names_code(draft: Draft[Any]) -> bool:
    return bool(draft.get("net_fn") or (draft.get("slim_dir") and "model_name" in draft))


def _may_be_a_graph(draft: Draft[Any]) -> bool:
    """A new run of a named net takes only the weights."""
    is_named = "model_name" in draft or draft.get("net_fn")
    return not is_named or any(map(draft.get, stored_graph.CHOOSING))


def _recognize(draft: Draft[Any], checkpoint: checkpoints.Checkpoint) -> nets.Identity | None:
    stated = map(draft.get, ("model_name", "model_options", "checkpoint_scope"))
    return recognition.recognize(checkpoint, *stated)


def _identity_flags(
    draft: Draft[Any], checkpoint: checkpoints.Checkpoint, identity: nets.Identity, known: Values
) -> dict[str, Any]:
    """What is `known` from the checkpoint's graph comes first."""
    size, grounds = recognition.image_size(checkpoint, identity)
    if not (draft.get("image_size") or known.get("image_size")):
        log.info("Image size: %d, %s.", size, grounds)
    values = recognition.flags_of(identity) | {
        "image_size": size,
        "preprocessing_name": recognition.preprocessing_name(checkpoint, identity),
        "use_grayscale": identity.channels == 1,
    }
    if identity.options:
        # They hold the user's own, and those that the shapes add.
        own = dict(identity.options)
        values["model_options"] = Completed(own) if "model_options" in draft else own
    return values | dict(known)


def _sides(draft: Draft[Any], checkpoint: checkpoints.Checkpoint) -> dict[str, Any]:
    """Returns the size that the checkpoint's graph tells, unless one is stated."""
    if draft.get("image_size") or not (sides := recognition.sides_in_graph(checkpoint)):
        return {}
    height, width = sides
    return {"image_size": height} | ({} if width == height else {"image_width": width})


def _counts(logits: int, channels: int) -> dict[str, Any]:
    return {"num_logits": logits, "channels": channels}


def _detect(draft: Draft[Any], checkpoint: checkpoints.Checkpoint) -> dict[str, Any]:
    """Returns the numbers of logits and of channels, and the flags that the checkpoint shows."""
    name, stated = draft.get("model_name"), draft.get("model_options") or {}
    if isinstance(checkpoint, InMemory) or is_hub_model(name or ""):
        logits = join(nets.spec(name).scope, "logits/biases")
        return _counts(checkpoint.shapes.get(logits, (0,))[0], 3)
    if not _names_code(draft):
        graph, values = stored_graph.find(draft, checkpoint)
        if not graph and checkpoint.fault:
            raise UserError(checkpoint.fault)
        return (
            values | _counts(graph.num_classes, graph.channels)
            if graph
            else _search(draft, checkpoint, values)
        )
    if not isinstance(net := net_source.backbone(draft.options), CodeBackbone):
        return _search(draft, checkpoint, {})
    # Without a size, the flags are refused before the classes matter.
    told = _sides(draft, checkpoint)
    size = draft.get("image_size") or told.get("image_size") or net.image_size
    return told | _counts(
        *(net.classes_and_channels(checkpoint.shapes, size, **stated) if size else (1, 3))
    )


def _search(
    draft: Draft[Any], checkpoint: checkpoints.Checkpoint, known: dict[str, Any]
) -> dict[str, Any]:
    """Does the same by searching the registered nets for one with the checkpoint's shapes."""
    name, stated = draft.get("model_name"), draft.get("model_options") or {}
    if draft.get("is_video_model"):
        return known | _counts(_presumed_classes(draft, checkpoint), 3)
    if identity := _recognize(draft, checkpoint):
        if not name or identity.is_renamed or identity.options != stated:
            flags = recognition.flags_of(identity).items()
            log.info("Recognised: %s", " ".join(f"--{flag}={value}" for flag, value in flags))
        if identity.unused:
            log.warning(
                "%s has no place for these weights of the checkpoint:\n%s",
                *(identity.name, errors.listing(identity.unused, limit=3)),
            )
        values = _identity_flags(draft, checkpoint, identity, known)
        return _sides(draft, checkpoint) | values | _counts(identity.num_classes, identity.channels)
    if not name:
        raise UserError(
            f"{checkpoint.path} is of none of the registered nets; inspect_checkpoint shows what "
            "it holds. If it is of one, give --model_name and --model_options. For a net of your "
            "own, add --import_module, or for slim code --net_fn or --slim_dir."
        )
    counts = _counts(_presumed_classes(draft, checkpoint), nets.spec(name).channels)
    return _sides(draft, checkpoint) | known | counts


def _presumed_classes(draft: Draft[Any], checkpoint: checkpoints.Checkpoint) -> int:
    """Takes the user's word for the net, and returns the size of its last variable.

    If the checkpoint lacks that, restoring will show where it does not fit.
    """
    options = draft.view(ClassifierTraining)
    scope = options.checkpoint_scope and options.checkpoint_scope.strip("/")
    model = nets.build(options.model_name, 2, scope=scope, **options.model_options or {})
    names = [name for name in checkpoints.get_model_variables(model) if "aux" not in name.lower()]
    return (2, *checkpoint.shapes.get(names[-1], ()))[-1]
