"""Reads PyTorch's tensors from a model's safetensors, and lays them out as our variables are."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from slimtrain.checkpoints.renaming import Table, renamed
from slimtrain.errors import DamagedFileError, UserError, listing
from slimtrain.nets.hub.repository import extra

# These follow a family's own table, which ends a name with `_` to keep it from them.
_LAST = (
    (r"/(\w*weights|gamma)$", "/weight"),
    (r"/(biases|beta)$", "/bias"),
    (r"/moving_mean$", "/running_mean"),
    (r"/moving_variance$", "/running_var"),
    (r"_$", ""),
    (r"/", "."),
)
# With a head, transformers puts the body below its `model_type`.
_ROOT = r"^(vit|deit|dinov2(_with_registers)?|resnet|convnext(v2)?)\."
# What only pre-training used.
_UNUSED = r"num_batches_tracked$|mask_token$|^pooler\.|^decoder\."
# A distilled DeiT answers with the mean of two heads, each on a token of its own.
_TWO_HEADS = (("cls_classifier", "distillation_classifier"), ("head", "head_dist"))
_THIRDS = ("query", "key", "value")


def read(paths: Sequence[str], name: str) -> dict[str, np.ndarray]:
    """Returns all tensors in float32, by their names in a model that has no head."""
    safetensors, tensors = extra("safetensors"), dict[str, np.ndarray]()
    for path in paths:
        try:
            with safetensors.safe_open(path, framework="np") as file:
                keys = [key for key in list(file.keys()) if not re.search(_UNUSED, key)]
                tensors |= {re.sub(_ROOT, "", key): file.get_tensor(key) for key in keys}
        except safetensors.SafetensorError as error:
            raise DamagedFileError(
                f"the weights of {name} are damaged: {error}. Download them again."
            ) from error
    return {key: x.astype(np.float32, copy=False) for key, x in tensors.items()}


def take_head(tensors: dict[str, np.ndarray], table: Table) -> dict[str, np.ndarray]:
    """Takes the classifier out of the tensors, and returns its variables, if there is one."""
    single = renamed("logits/biases", [*table, *_LAST]).removesuffix(".bias")
    for keys in (*_TWO_HEADS, (single,)):
        if all(f"{key}.{part}" in tensors for key in keys for part in ("weight", "bias")):
            kernels = [tensors.pop(f"{key}.weight") for key in keys]
            kernel = np.vstack([x.reshape(len(x), -1).T for x in kernels]) / len(keys)
            biases = np.mean([tensors.pop(f"{key}.bias") for key in keys], 0)
            return {"logits/weights": kernel, "logits/biases": biases}
    return {}


def fitted(
    tensors: Mapping[str, np.ndarray],
    shapes: Mapping[str, tuple[int, ...]],
    table: Table,
    name: str,
) -> dict[str, np.ndarray]:
    """Returns a value for each variable of `shapes`. Every tensor has to find its place."""
    keys = {variable: renamed(variable, [*table, *_LAST]) for variable in shapes}
    values = {x: _laid_out(x, key, tensors[key]) for x, key in keys.items() if key in tensors}
    faults = [f"{key} is missing" for key in keys.values() if key not in tensors]
    faults += [f"{key} has no place" for key in sorted(tensors.keys() - keys.values())]
    faults += [
        f"{keys[variable]} has another shape"
        for variable, x in values.items()
        if x.squeeze().shape != tuple(size for size in shapes[variable] if size != 1)
    ]
    if faults:
        raise UserError(
            f"the weights of {name} are not those of the net that its config.json names:\n"
            f"{listing(faults)}\nTake another model."
        )
    return {variable: x.reshape(shapes[variable]) for variable, x in values.items()}


def _laid_out(variable: str, key: str, x: np.ndarray) -> np.ndarray:
    if ".qkv." in key:
        x = np.array_split(x, 3)[_THIRDS.index(variable.split("/")[-2])]
    # PyTorch's kernels are [outputs, inputs, ...].
    is_kernel = variable.endswith("weights") and x.ndim > 1
    return x.transpose(*range(2, x.ndim), 1, 0) if is_kernel else x
