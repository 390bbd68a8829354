"""Translates the names of variables by a table of patterns."""

import copy
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from slimtrain.checkpoints.checkpoint import Checkpoint

# Patterns and their replacements, as `re.sub` takes them. All apply, in order.
Table: TypeAlias = Sequence[tuple[str, str]]


def renamed(name: str, table: Table) -> str:
    r"""Returns a name after each row of a table. A replacement may count: `<\1+1>`, `<\1-1>`."""
    for pattern, replacement in table:
        name = re.sub(pattern, replacement, name)
        name = re.sub(r"<(\d+)([+-]\d+)>", lambda sum: str(int(sum[1]) + int(sum[2])), name)
    return name


def renamed_view(
    checkpoint: Checkpoint, stored: Mapping[str, str], shapes: Mapping[str, tuple[int, ...]]
) -> Checkpoint:
    """Returns the checkpoint with other names and shapes. `stored` has each one's own name."""

    def read(names: list[str]) -> list[np.ndarray]:
        values = checkpoint.read(stored[name] for name in names)
        return [values[stored[name]].reshape(shapes[name]) for name in names]

    view: Any = copy.copy(checkpoint)  # An export stays one.
    view.shapes, view._read = dict(shapes), read
    view.dtypes = {name: checkpoint.dtypes[own] for name, own in stored.items()}
    return view
