"""Makes a graph for inference or for training out of one that serves both, or training alone."""

import re

import tensorflow as tf

from slimtrain.internals import NodeDef
from slimtrain.legacy.graphs import kernels, state
from slimtrain.legacy.graphs.draws import DRAWS
from slimtrain.legacy.graphs.editor import INPUT, Editor, node_of


def unfed_placeholders(editor: Editor) -> list[NodeDef]:
    """Returns the placeholders that are needed besides the input."""
    return [
        n for n in editor.needed() if n.op in ("Placeholder", "PlaceholderV2") and n.name != INPUT
    ]


def feed_training_flags(editor: Editor, training: bool) -> None:
    """Sets each boolean placeholder that tells training from inference, such as `is_training`."""
    for node in unfed_placeholders(editor):
        if (
            node.attr["dtype"].type == tf.bool
            and (value := _training_value(editor, node.name)) is not None
        ):
            editor.feed(node.name, value == training)
    editor.fold_constant_branches()


def _training_value(editor: Editor, name: str) -> bool | None:
    """Returns the value of a boolean placeholder that means training, or None if unknown.

    It is the value under which more training ops run. In a tie, the placeholder's name decides.
    """

    def training_ops(value: bool) -> int:
        trial = editor.copy()
        trial.feed(name, value)
        trial.fold_constant_branches()
        return sum(map(_is_training_op, trial.needed(trial.roots.outputs)))

    if gain := training_ops(True) - training_ops(False):
        return gain > 0
    return True if re.search(r"train", name.rpartition("/")[2], re.IGNORECASE) else None


def _is_training_op(node: NodeDef) -> bool:
    if node.op in kernels.FUSED_NORMS:
        return "is_training" not in node.attr or node.attr["is_training"].b
    return node.op in DRAWS or node.op in state.ASSIGNMENTS or node.op in ("Mean", "Sum")


def remove_dropout(editor: Editor) -> None:
    """Bypasses each `tf.nn.dropout`: in every release, a scaled input and a mask made by a draw."""
    nodes, bypasses = editor.nodes, {}

    def is_drawn(name: str, steps: int) -> bool:
        node = nodes[node_of(name)]
        return node.op == "RandomUniform" or (
            steps > 0 and any(is_drawn(x, steps - 1) for x in node.input if not x.startswith("^"))
        )

    for node in editor.needed():
        if node.op in ("Mul", "SelectV2") and "dropout" in node.name.lower():
            first, second = (nodes[node_of(name)] for name in node.input[:2])
            scaled, mask = (first, second) if node.op == "Mul" else (second, first)
            is_mask = mask.op in ("Floor", "Cast", "GreaterEqual") and is_drawn(mask.name, 4)
            if is_mask and scaled.op in ("Div", "RealDiv", "Mul"):
                bypasses[f"{node.name}:0"] = scaled.input[0]
    editor.reroute(bypasses)
