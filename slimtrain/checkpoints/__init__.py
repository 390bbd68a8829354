"""Finds, reads, selects, restores and writes name-based checkpoints."""

from slimtrain.checkpoints.checkpoint import Checkpoint
from slimtrain.checkpoints.mismatches import MissingVariablesError, ShapeMismatchError
from slimtrain.checkpoints.path_kinds import open_checkpoint
from slimtrain.checkpoints.restore import (
    RestoreReport,
    assign_from_checkpoint,
    assign_from_checkpoint_fn,
)
from slimtrain.checkpoints.run_folder import checkpoints_in, latest_checkpoint, step_in_name
from slimtrain.checkpoints.selection import (
    averaged,
    exclude_prefixes,
    filter_variables,
    get_model_variables,
    get_trainable_variables,
    get_variables,
    get_variables_by_name,
    get_variables_to_restore,
    select_scopes,
)
from slimtrain.checkpoints.writer import CheckpointWriter
from slimtrain.storage.locks import locked

__all__ = [
    "Checkpoint",
    "CheckpointWriter",
    "MissingVariablesError",
    "RestoreReport",
    "ShapeMismatchError",
    "assign_from_checkpoint",
    "assign_from_checkpoint_fn",
    "averaged",
    "checkpoints_in",
    "exclude_prefixes",
    "filter_variables",
    "get_model_variables",
    "get_trainable_variables",
    "get_variables",
    "get_variables_by_name",
    "get_variables_to_restore",
    "latest_checkpoint",
    "locked",
    "open_checkpoint",
    "select_scopes",
    "step_in_name",
]
