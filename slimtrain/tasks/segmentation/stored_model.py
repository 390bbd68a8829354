"""The flags of a segmentation model, as its checkpoint and its run tell them, and misfits."""

from collections.abc import Mapping
from typing import Any

import keras

from slimtrain import checkpoints, errors, nets
from slimtrain.checkpoints import Checkpoint, MissingVariablesError
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.flags import Draft, Layer
from slimtrain.flags.declaring import as_written
from slimtrain.flags.draft import Values
from slimtrain.flags.segmentation import SegmentationTraining
from slimtrain.flags.segmentation_model import Model
from slimtrain.nets.registry import is_hub_model
from slimtrain.nets.segmentation.model import last_layer_scopes
from slimtrain.tasks.option_sources import inherited_flags
from slimtrain.tasks.run_file import RunFile
from slimtrain.tasks.segmentation import detection
from slimtrain.tasks.weights import Misfit, Weights

TASK = "segmentation"
MODEL_FLAGS = (*Model.declarations(), "crop_size")


def starting_flags(draft: Draft[SegmentationTraining], weights: Weights | None) -> Values:
    """Returns the net of a new run. Without the preset, a named one keeps DeepLab's defaults."""
    options = draft.options
    nets.segmentation.variant(options.model_variant)  # A wrong name is refused at once.
    if not weights and options.preset:
        raise UserError(
            "--preset=finetune needs weights to start from. Add --pretrained, or name a checkpoint "
            "of DeepLab or of a classifier in --tf_initial_checkpoint."
        )
    if not weights or ("model_variant" in draft and not options.preset):
        return {}
    if (run := weights.run) and run.task == TASK:
        return _at_own_stride(draft, run, run.values_of(SegmentationTraining, MODEL_FLAGS))
    shapes = weights.checkpoint.shapes
    if run and not detection.variant_of(shapes):
        _check_variant(draft, run.net_name)
        return _classifier_as_backbone(run)
    if nets.segmentation.variant(options.model_variant).is_classifier:
        return {}
    found = detection.detect(shapes, options.output_stride)
    found = found or (detection.backbone_in(shapes) if options.preset else None)
    return _detected_flags(draft, found) if found else {}


def _classifier_as_backbone(run: RunFile) -> Values:
    if (name := run.net_name) not in nets.names() and not is_hub_model(name):
        raise UserError(
            f"this run's net, {name}, cannot be a backbone. If it is your own, add "
            "--import_module. Old code and saved graphs take one size of image, and cannot segment."
        )
    width = (run.flags.get("model_options") or {}).get("depth_multiplier")
    return {"model_variant": name} | ({"depth_multiplier": width} if width else {})


def model_options(draft: Draft[Any], _: Weights) -> Values:
    """`predict` has no flags for a segmenter's net, and takes them in `--model_options`."""
    stated = draft.get("model_options") or {}
    for name in stated.keys() - Model.declarations().keys():
        raise UserError(f"{name} is no option of the model. Take it out of --model_options.")
    return stated


def run_flags(draft: Draft[Any], weights: Weights) -> Values:
    if not (run := weights.run):
        return {}
    # `large_images.py` decides on these.
    values = inherited_flags(draft, weights).items()
    return _at_own_stride(
        draft, run, {k: x for k, x in values if k not in ("largest_side", "data_size")}
    )


def trained_flags(draft: Draft[Any], weights: Weights) -> Values:
    """Returns what the names and the shapes tell of a checkpoint that has no run."""
    checkpoint, values = weights.checkpoint, dict[str, Any]()
    if weights.run:
        count = weights.run.num_classes
    elif found := detection.detect(checkpoint.shapes, draft.options.output_stride):
        count, values = found.num_classes, _detected_flags(draft, found)
    else:
        raise UserError(
            f"{checkpoint.path} holds no segmentation model; inspect_checkpoint shows what it "
            "holds. To train one from a backbone, name that in --tf_initial_checkpoint."
        )
    if (stated := draft.get("num_classes")) not in (None, count):
        raise UserError(
            f"the checkpoint has {count} classes, against {stated} in --num_classes. Leave "
            "that out."
        )
    return values | {"num_logits": count}


def check_backbone(variant: str, checkpoint: Checkpoint) -> None:
    """Missing variables are allowed, so another backbone's head alone could be restored."""
    scope = nets.segmentation.variant(variant).scope
    if any(name.startswith(f"{scope}/") for name in checkpoint.shapes):
        return
    other = detection.variant_of(checkpoint.shapes)
    cure = f"Use --model_variant={other}." if other else "inspect_checkpoint shows what it holds."
    raise UserError(f"{checkpoint.path} has nothing under {scope}, the scope of {variant}. {cure}")


def refuse_spare_weights(model: keras.Model, checkpoint: Checkpoint) -> None:
    """A model without the checkpoint's decoder can fit all the same, and predicts nonsense."""
    ours = checkpoints.get_model_variables(model)
    heads = tuple(last_layer_scopes(logits_only=False))
    kernels = [n for n in checkpoint.shapes if n.startswith(heads) and n.endswith("weights")]
    if spare := [name for name in kernels if name not in ours]:
        raise UserError(
            f"the model has no place for these weights:\n{errors.listing(spare, limit=3)}\n"
            + advice(checkpoint)
        )


def advice(checkpoint: Checkpoint) -> str:
    """What to do about a checkpoint that does not fit the flags."""
    found = detection.detect(checkpoint.shapes)
    likely = f" Its shapes suggest {_as_flags(found.flags)}" if found else ""
    return f"Give the model's flags as they were in its training.{likely}"


def advice_for_start(variant: str, checkpoint: Checkpoint, misfit: Misfit) -> str:
    if isinstance(misfit, MissingVariablesError):
        return f"{advice(checkpoint)}\nTo start those afresh, add --ignore_missing_vars."
    for logits_only in (True, False):
        scopes = tuple(last_layer_scopes(logits_only, variant))
        if all(mismatch.name.startswith(scopes) for mismatch in misfit.mismatches):
            counts = "The checkpoint has {} classes and the data has {}. "
            fact = counts.format(*misfit.classes) if misfit.classes and logits_only else ""
            flag = f"--last_layers_contain_logits_only={str(logits_only).lower()}"
            return f"{fact}To fine-tune, add\n  --initialize_last_layer=false {flag}"
    return advice(checkpoint)


def _at_own_stride(draft: Draft[Any], run: RunFile, values: dict[str, Any]) -> Values:
    """Returns a run's flags. For another output stride, its atrous rates are scaled to match."""
    _check_variant(draft, run.flags.get("model_variant"))
    trained = Draft(Model).add(Layer.RUN, run.values_of(Model, Model.declarations())).options
    stride = draft.get("output_stride") or trained.output_stride
    if stride != trained.output_stride and trained.atrous_rates and "atrous_rates" not in draft:
        rates = [max(rate * trained.output_stride // stride, 1) for rate in trained.atrous_rates]
        log.info("Scaling the atrous rates to %s, for output stride %d.", rates, stride)
        values["atrous_rates"] = rates
    return values


def _detected_flags(draft: Draft[Any], found: detection.Detected) -> dict[str, Any]:
    _check_variant(draft, found.flags["model_variant"])
    # A command that names its variant was written for DeepLab's defaults, not for the zoo's.
    kept = detection.OF_THE_V3_ZOO if "model_variant" in draft else ()
    unset = {k: value for k, value in found.flags.items() if k not in kept and k not in draft}
    if unset:
        log.info("Recognised: %s", _as_flags(unset))
    if guesses := {name: unset[name] for name in found.guesses if name in unset}:
        log.warning(
            "assuming %s, which a checkpoint does not record. Give the flags of its training.",
            _as_flags(guesses),
        )
    return unset


def _check_variant(draft: Draft[Any], variant: str | None) -> None:
    if (stated := draft.get("model_variant")) not in (None, variant):
        nets.segmentation.variant(stated)
        flag = draft.program.spelling("model_variant")
        raise UserError(f"the checkpoint is of {variant}, and not of {stated}. Leave out {flag}.")


def _as_flags(values: Mapping[str, Any]) -> str:
    return " ".join(f"--{name}={as_written(value)}" for name, value in values.items())
