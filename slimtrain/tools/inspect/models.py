"""The models that a checkpoint holds, and the commands that use them."""

import os
import shlex
from typing import Any

from slimtrain import nets, preprocessing
from slimtrain.checkpoints import Checkpoint
from slimtrain.errors import UserError, listing
from slimtrain.flags import segmentation_model
from slimtrain.flags.declaring import as_written
from slimtrain.layers import BatchNorm
from slimtrain.learning.recalibration import statistics_lag
from slimtrain.storage import files
from slimtrain.tasks import run_file
from slimtrain.tasks.classification import net_source, recognition, stored_graph
from slimtrain.tasks.registry import DEFAULT as CLASSIFICATION
from slimtrain.tasks.run_file import RunFile
from slimtrain.tasks.segmentation import detection
from slimtrain.tasks.segmentation.stored_model import TASK as SEGMENTATION

Model = dict[str, Any]


def models_in(
    checkpoint: Checkpoint, graph: dict[str, Any] | None = None
) -> tuple[list[Model], list[str]]:
    """Returns a description of each model, whose `task` says what kind it is, and warnings.

    `graph` describes the graph that comes with the checkpoint.
    """
    if checkpoint.fault:
        return [], []
    try:
        run = run_file.beside(checkpoint.path)
        if segmenter := _segmenter(checkpoint, run):
            return [segmenter], _lag(checkpoint, _segmenter_decays(run))
        found, warnings = _identities(checkpoint, run), []
    except UserError as error:
        run, found, warnings = None, nets.identify(checkpoint.shapes), [str(error)]
    for identity in found:
        if identity.unused:
            names = listing(identity.unused, limit=3)
            warnings.append(f"{identity.name} has no place for these weights:\n{names}")
    if (
        graph
        and found
        and (others := stored_graph.other_kernels(checkpoint, checkpoint.shapes, found))
    ):
        warnings.append(
            f"the graph has layers beyond {found[0].name}, which the programs run too:\n"
            + listing(others, limit=3)
        )
    warnings += _lag(checkpoint, [identity.batch_norm_decay for identity in found])
    return [_classifier(checkpoint, identity, run) for identity in found], warnings


def _identities(checkpoint: Checkpoint, run: RunFile | None) -> list[nets.Identity]:
    if not run:
        return nets.identify(checkpoint.shapes)
    if run.task != CLASSIFICATION or run.net:
        return []
    name = run.flags.get("model_name")
    if run.flags.get("graph") or net_source.plain(str(name)) != name:
        raise UserError(f"its net is not registered: its {run_file.NAME} calls it {name}.")
    if name not in nets.names():
        raise UserError(f"its {run_file.NAME} names the net {name}. Add it with --import_module.")
    found = nets.identify(checkpoint.shapes, name, run.flags.get("model_options"))
    if not found:
        raise UserError(f"it does not fit {name}, which the {run_file.NAME} beside it names.")
    return found


def _lag(checkpoint: Checkpoint, decays: list[float]) -> list[str]:
    if not any(name.endswith("moving_mean") for name in checkpoint.shapes):
        return []
    decay = max(decays, default=BatchNorm().decay)
    if not statistics_lag(checkpoint, decay):
        return []
    return [
        f"batch norm's moving statistics lag behind the weights: {checkpoint.global_step:,} steps "
        f"are too few for {'its' if decays else 'the usual'} decay of {decay:g}, which can cost "
        "much accuracy. For a recalibrated copy, start a new run of 0 steps from it."
    ]


def _classifier(checkpoint: Checkpoint, identity: nets.Identity, run: RunFile | None) -> Model:
    flags = run.flags if run else {}
    size, grounds = recognition.image_size(checkpoint, identity)
    if flags.get("train_image_size"):
        size, grounds = flags["train_image_size"], f"as {run_file.NAME} says"
    family = flags.get("preprocessing_name") or recognition.preprocessing_name(checkpoint, identity)
    return {
        "task": CLASSIFICATION,
        "model_name": identity.name,
        "model_options": dict(identity.options),
        "scope": identity.scope,
        "outer_scope": _outer_scope(identity),
        "num_classes": identity.num_classes,
        "class_names": run.class_names if run else None,
        "channels": identity.channels,
        "image_size": size,
        "image_size_grounds": grounds,
        "preprocessing_name": preprocessing.family(family),
        "head_scopes": list(identity.head_scopes),
        "fine_tune_command": _classifier_command(checkpoint, identity, size, family),
    }


def _outer_scope(identity: nets.Identity) -> str:
    """Returns the scopes that enclose the net's root scope."""
    own = nets.spec(identity.name).scope
    if f"/{identity.scope}".endswith(f"/{own}") or not own:
        return identity.scope.removesuffix(own).rstrip("/")
    return identity.scope.rpartition("/")[0]


def _classifier_command(
    checkpoint: Checkpoint, identity: nets.Identity, size: int, family: str
) -> str | None:
    """Returns the command that fine-tunes a classifier, or None if it takes no plain images."""
    if nets.spec(identity.name).frames or identity.channels not in (1, 3):
        return None
    path = os.path.abspath(checkpoint.path) if files.is_local(checkpoint.path) else checkpoint.path
    flags = recognition.flags_of(identity) | {
        "checkpoint_path": path,
        "checkpoint_exclude_scopes": ",".join(identity.head_scopes),
        "train_image_size": str(size),
        "preprocessing_name": family,
        "use_grayscale": "true" if identity.channels == 1 else "",
        "max_number_of_steps": "1000",
    }
    words = [f"--{name}={shlex.quote(value)}" for name, value in flags.items() if value]
    words += ['--dataset_dir="$DATASET_DIR"', '--train_dir="$TRAIN_DIR"']
    return " ".join(["slimtrain", "train_image_classifier", *words])


def _segmenter(checkpoint: Checkpoint, run: RunFile | None) -> Model | None:
    """Describes the checkpoint's segmentation model, or returns None if it holds none."""
    if run and run.task == SEGMENTATION:
        changed = {
            k: run.flags[k]
            for k, v in segmentation_model.Model().values().items()
            if run.flags.get(k, v) != v
        }
        flags = {"model_variant": run.flags.get("model_variant")} | changed
        num_classes, assumed = run.num_classes, []
    elif not run and (found := detection.detect(checkpoint.shapes)):
        flags = {name: as_written(value) for name, value in found.flags.items()}
        num_classes, assumed = found.num_classes, found.guesses
    else:
        return None
    variant = str(flags["model_variant"])
    return {
        "task": SEGMENTATION,
        "model_name": variant,
        "model_options": {name: value for name, value in flags.items() if name != "model_variant"},
        "assumed": assumed,
        "scope": nets.segmentation.variant(variant).scope,
        "num_classes": num_classes,
        "class_names": run.class_names if run else None,
        "fine_tune_command": _segmenter_command(checkpoint, flags),
    }


def _segmenter_decays(run: RunFile | None) -> list[float]:
    """Returns batch norm's decay in a list. Frozen statistics cannot lag, and count as 0."""
    flags = run.flags if run else {}
    decay = flags.get("batch_norm_decay", segmentation_model.Common.batch_norm_decay)
    return [decay if flags.get("fine_tune_batch_norm", True) else 0.0]


def _segmenter_command(checkpoint: Checkpoint, flags: dict[str, Any]) -> str:
    has_logits = not flags.get("decoder_output_is_logits")
    flags = flags | {
        "tf_initial_checkpoint": run_file.anchored(checkpoint.path),
        "initialize_last_layer": "false",
        "last_layers_contain_logits_only": str(has_logits).lower(),
        "training_number_of_steps": 1000,
    }
    words = [f"--{name}={shlex.quote(str(value))}" for name, value in flags.items()]
    words += ['--dataset_dir="$DATASET_DIR"', '--train_logdir="$TRAIN_DIR"']
    return " ".join(["slimtrain", "train_segmentation", *words])
