"""Which of the flags in a `run.yaml` carry over to a later command.

Its `origins` has the layer of each flag that is not at its default. A record of 0.1.0 has none, so
all of its flags carry over.
"""

from collections.abc import Mapping
from typing import Any

from slimtrain.flags.declaring import Layer, Options

Origins = Mapping[str, str] | None

# What is derived from other flags is not among them: it is derived again.
_CHOSEN = (Layer.RUN, Layer.FORK, Layer.CHECKPOINT, Layer.DATA, Layer.PRESET)
_STATED = (Layer.COMMAND, Layer.CONFIG, Layer.RUN)
_TUNED = ("num_preprocessing_threads", "num_readers")


def origins(options: Options, before: Origins) -> dict[str, str]:
    """Returns the origins to record. What a resumed run has inherited keeps that from `before`."""
    found = {}
    for field, d in options.declarations().items():
        layer = options.origins.get(field)
        if layer is Layer.RUN and before is not None:
            found[d.key] = before.get(d.key)
        elif layer and d.rules.from_files:
            found[d.key] = layer.name.lower()
    return {key: origin for key, origin in found.items() if origin}


def everything(flags: Mapping[str, Any], origins: Origins) -> dict[str, Any]:
    """Returns all of them. Without origins, slim's 4 threads stand for a tuned number."""
    unset = () if origins is not None else [key for key in _TUNED if str(flags.get(key)) == "4"]
    return {key: value for key, value in flags.items() if key not in unset}


def chosen(flags: Mapping[str, Any], origins: Origins) -> dict[str, Any]:
    """Returns those that slimtrain chose by itself, and the seed."""
    return _from(_CHOSEN, flags, origins)


def repeated(flags: Mapping[str, Any], origins: Origins) -> dict[str, Any]:
    """Returns those that repeat the run: the user's and the seed. The rest is chosen again."""
    return _from(_STATED, flags, origins)


def _from(layers: tuple[Layer, ...], flags: Mapping[str, Any], origins: Origins) -> dict[str, Any]:
    if not isinstance(origins, Mapping):
        return everything(flags, None)
    names = [layer.name.lower() for layer in layers]
    return {key: x for key, x in flags.items() if key == "seed" or origins.get(key) in names}
