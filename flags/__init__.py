"""The programs' flags, as frozen dataclasses. Nothing here loads TensorFlow."""

from slimtrain.flags.command_line import Program, parse
from slimtrain.flags.declaring import Layer, Options, flag, redefault
from slimtrain.flags.draft import Completed, Draft
from slimtrain.flags.effects import always, only_under, when, without
from slimtrain.flags.train import TaskFlags

__all__ = [
    "Completed",
    "Draft",
    "Layer",
    "Options",
    "Program",
    "TaskFlags",
    "always",
    "flag",
    "only_under",
    "parse",
    "redefault",
    "when",
    "without",
]
