"""Which net a checkpoint is of, for a user who named one or none."""

import contextlib
import functools
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from slimtrain import errors, nets
from slimtrain.checkpoints import Checkpoint, MissingVariablesError, input_file
from slimtrain.checkpoints.checkpoint import InMemory
from slimtrain.errors import UserError
from slimtrain.flags.classification import ClassifierTraining
from slimtrain.flags.declaring import as_typed
from slimtrain.legacy.graph_backbone import GraphBackbone
from slimtrain.legacy.graphs import input_size
from slimtrain.legacy.graphs.saved import SavedGraph, graph_of
from slimtrain.nets import Identity
from slimtrain.storage import files
from slimtrain.tasks.weights import Misfit

ASSUMED = "assumed, as the net's default"
# As in mobilenet_v1_0.25_128.ckpt: the depth multiplier, and then the image size.
_SIZE_IN_NAME = re.compile(r"_\d\.\d+_(\d{2,3})(?!\d)")


def recognize(
    checkpoint: Checkpoint,
    name: str | None = None,
    options: Mapping[str, Any] | None = None,
    scope: str | None = None,
) -> Identity | None:
    """Returns the one net that fits, or None. Several, or another than `name`, are an error."""
    found = _under(nets.identify(checkpoint.shapes, name, options), scope)
    if name and not (found and all(_is_exact(identity, options) for identity in found)):
        # The named net may be a part, or a thinned form, of the one that this really is.
        likelier = _under(nets.identify(checkpoint.shapes), scope)
        fewest = min((len(identity.unused) for identity in found), default=float("inf"))
        likelier = [identity for identity in likelier if len(identity.unused) <= fewest]
        if likelier and name not in {identity.name for identity in likelier}:
            raise UserError(f"{checkpoint.path} does not fit {name}. {advice(likelier)}")
    found = [identity for identity in found if not identity.is_renamed] or found
    if len(found) > 1:
        raise UserError(f"several nets fit {checkpoint.path}. {advice(found)}")
    return found[0] if found else None


def _under(found: list[Identity], scope: str | None) -> list[Identity]:
    if scope is None:
        return found
    chosen = [identity for identity in found if identity.scope == scope.strip("/")]
    if found and not chosen:
        raise UserError(f"the checkpoint has no net whose root scope is {scope}. {advice(found)}")
    return chosen


def _is_exact(identity: Identity, options: Mapping[str, Any] | None) -> bool:
    return not identity.unused and identity.options == (options or {})


def advice(found: Sequence[Identity]) -> str:
    """Names the flags under which a checkpoint loads."""
    lines = [" ".join(f"--{k}={v}" for k, v in flags_of(identity).items()) for identity in found]
    if len(found) == 1:
        return f"It is of {found[0].name}: use {lines[0]}"
    return f"Choose one:\n{errors.listing(lines)}"


def advice_for_other_net(options: ClassifierTraining, checkpoint: Checkpoint) -> str | None:
    """Names the flags of the net that a checkpoint holds, unless that is what the options say."""
    found = nets.identify(checkpoint.shapes)
    scope = options.checkpoint_scope or nets.spec(options.model_name).scope
    is_named = any(
        (identity.name, identity.scope) == (options.model_name, scope.strip("/"))
        and identity.options.items() <= (options.model_options or {}).items()
        for identity in found
    )
    return advice(found) if found and not is_named else None


def advice_for_misfit(misfit: Misfit) -> str:
    """Says which flags to check when trained weights do not fit the model."""
    check = "Check --model_name, --model_options and the image size against those of training."
    if isinstance(misfit, MissingVariablesError):
        if not misfit.renaming:
            return check
        ours, theirs = (prefix or "no scope" for prefix in misfit.renaming)
        return f"The checkpoint has {theirs} where the model has {ours}. {check}"
    if misfit.channels:
        return "It takes {} channels, not {}. Check --use_grayscale.".format(*misfit.channels)
    if misfit.classes:
        return "The checkpoint has {} classes and the model has {}.".format(*misfit.classes)
    return check


def flags_of(identity: Identity) -> dict[str, str]:
    flags = {"model_name": identity.name}
    if identity.options:
        flags["model_options"] = as_typed(identity.options)
    if identity.is_renamed:
        flags["checkpoint_scope"] = identity.scope or "/"
    return flags


def published_as(checkpoint: Checkpoint, identity: Identity) -> nets.Published | None:
    """Returns the net's published row, if the checkpoint has its file name and its classes."""
    published = nets.spec(identity.name).published
    is_named = os.path.basename(checkpoint.path) == f"{identity.name}.ckpt"
    if published and is_named and identity.num_classes == 1001 - published.labels_offset:
        return published
    return None


def image_size(checkpoint: Checkpoint, identity: Identity) -> tuple[int, str]:
    """Returns the likeliest size of the training images, and the grounds for it."""
    if sides := sides_in_graph(checkpoint):
        return sides[0], "as its graph says"
    if identity.image_size:
        return identity.image_size, "as the shapes call for"
    if size := input_file.image_size(checkpoint.path):
        return size, "as its run recorded"
    if match := _SIZE_IN_NAME.search(os.path.basename(checkpoint.path)):
        return int(match[1]), "as the file's name says"
    if published := published_as(checkpoint, identity):
        return published.image_size, "as for the published checkpoint of this name"
    return nets.spec(identity.name).image_size, ASSUMED


def sides_in_graph(checkpoint: Checkpoint) -> tuple[int, int] | None:
    """Returns the input's height and width in the graph that was saved with a checkpoint."""
    if isinstance(checkpoint, InMemory):
        return None
    # slim's trainer writes this, also where the `.meta` files are turned off or thrown away.
    path = graph_of(checkpoint) or os.path.join(os.path.dirname(checkpoint.path), "graph.pbtxt")
    return _sides_in(path, repr(files.version(path))) if tf.io.gfile.exists(path) else None


@functools.lru_cache(2)
def _sides_in(path: str, _: str) -> tuple[int, int] | None:
    with contextlib.suppress(UserError):
        saved = SavedGraph.open(path)
        if sides := input_size.at_first_layer(saved):
            return sides
        if size := GraphBackbone.between(saved).image_size:
            return size, size
    return None


def preprocessing_name(checkpoint: Checkpoint, identity: Identity) -> str:
    return (published_as(checkpoint, identity) or nets.spec(identity.name)).preprocessing
