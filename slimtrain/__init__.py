"""The TF-Slim training stack on TensorFlow 2 and Keras 3.

Importing this package loads no TensorFlow. It sets the defaults that TensorFlow reads as it loads,
so import it first.
"""

import importlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
os.environ.setdefault("KERAS_BACKEND", "tensorflow")

# In a checkout, flags/, nets/, datasets/ and preprocessing/ lie beside this folder, not in it.
_ROOT = Path(__file__).resolve().parent.parent
if (_ROOT / "setup.py").is_file() and (_ROOT / "nets").is_dir():
    __path__.append(str(_ROOT))

if TYPE_CHECKING:
    from slimtrain.checkpoints import (
        assign_from_checkpoint,
        assign_from_checkpoint_fn,
        filter_variables,
        get_model_variables,
        get_trainable_variables,
        get_variables,
        get_variables_by_name,
        get_variables_to_restore,
        latest_checkpoint,
    )
    from slimtrain.model_deploy.devices import full_float32
    from slimtrain.tasks.classification.encoder import create_encoder

__all__ = [
    "assign_from_checkpoint",
    "assign_from_checkpoint_fn",
    "create_encoder",
    "filter_variables",
    "full_float32",
    "get_model_variables",
    "get_trainable_variables",
    "get_variables",
    "get_variables_by_name",
    "get_variables_to_restore",
    "latest_checkpoint",
]

_HOMES = dict.fromkeys(__all__, "checkpoints") | {
    "create_encoder": "tasks.classification.encoder",
    "full_float32": "model_deploy.devices",
}
_MODULES = (
    "checkpoints",
    "datasets",
    "errors",
    "evaluation",
    "export",
    "layers",
    "learning",
    "legacy",
    "losses",
    "model_deploy",
    "nets",
    "optimizers",
    "preprocessing",
    "quantization",
    "schedules",
    "tasks",
)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*globals(), *_MODULES, *_HOMES])
