"""The JSON that describes a dense prediction cell."""

import json
import os
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from slimtrain.errors import UserError
from slimtrain.nets.options import check_choice, positive_ints
from slimtrain.storage import files

# `input` is the index of an earlier branch, or -1 for the backbone.
Branch = dict[str, Any]

CITYSCAPES_FILE = "dense_prediction_cell_branch5_top1_cityscapes.json"
CITYSCAPES = [
    {"op": "conv", "input": source, "kernel": 3, "rate": rate}
    for source, rate in [(-1, [1, 6]), (0, [18, 15]), (1, [6, 3]), (0, [1, 1]), (0, [6, 21])]
]


def load(source: Any) -> tuple[Branch, ...]:
    """Returns the checked branches of a JSON file or a list. An empty source gives none."""
    if not source:
        return ()
    branches = _read(files.normalize(source)) if isinstance(source, str | os.PathLike) else source
    is_list = isinstance(branches, list | tuple) and all(isinstance(b, Mapping) for b in branches)
    if not (is_list and branches):
        raise UserError(
            f"dense_prediction_cell_json is no list of branches. Give one like {CITYSCAPES[:1]}."
        )
    return tuple(_checked(i, branch) for i, branch in enumerate(branches))


def _read(path: str) -> Any:
    if os.path.basename(path) == CITYSCAPES_FILE and not tf.io.gfile.exists(path):
        return CITYSCAPES
    try:
        return json.loads(files.read_text(path))
    except json.JSONDecodeError as error:
        raise UserError(f"{path} is not JSON: {error}. Mend that line.") from error


def _checked(index: int, branch: Mapping[str, Any]) -> Branch:
    def named(key: str) -> str:
        return f"the {key} of the dense prediction cell's branch {index}"

    def pair(key: str) -> list[int]:
        sides = positive_ints(named(key), branch.get(key))
        if len(sides) not in (1, 2):
            raise UserError(f"{named(key)} is {branch.get(key)}. Give one number or two.")
        return [sides[0], sides[-1]]

    check_choice(named("op"), branch.get("op"), ("conv", "pyramid_pooling"))
    check_choice(named("input"), branch.get("input"), range(-1, index))
    common = {"op": branch["op"], "input": int(branch["input"])}
    if branch["op"] == "pyramid_pooling":
        return common | {"grid_size": pair("grid_size")}
    kernel = pair("kernel")
    return common | {"kernel": kernel, "rate": [1, 1] if kernel == [1, 1] else pair("rate")}
