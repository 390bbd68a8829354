"""What the presets of all tasks share."""

import importlib.util
import shlex
from typing import Any

import numpy as np

from slimtrain import checkpoints, errors
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.flags import Draft
from slimtrain.flags.declaring import as_typed
from slimtrain.flags.net_choice import NetChoice
from slimtrain.flags.train import Training
from slimtrain.model_deploy import DeploymentConfig, devices
from slimtrain.tasks import splits
from slimtrain.tasks.option_sources import Setting
from slimtrain.tasks.run_file import RunFile

HUB_NET, ZOO_NET = "hf://facebook/dinov2-small", "mobilenet_v2"
# Adam moves each weight by about the rate, whatever its size, and nets differ tenfold in that size.
RATE_OVER_WEIGHT = 0.015
ADAPTIVE = ("adam", "adamw", "rmsprop")
# Batch norm that trains takes out what a step does to a layer's mean and scale. Without it those
# changes pile up through the net, and a batch of so many bears only these shares of the rate.
_USUAL_BATCH, _SHARE_IF_ADAPTIVE, _SHARE_OTHERWISE = 32, 0.07, 0.004


def choose_net(draft: Draft[Any], _: None, field: str = "model_name") -> dict[str, str]:
    """Picks the net for `--pretrained`, if the user has named none."""
    if not (draft.options.preset and draft.options.pretrained) or field in draft:
        return {}
    if all(map(importlib.util.find_spec, ("huggingface_hub", "safetensors"))):
        name, cause = HUB_NET, "its features tell photos apart well even before any training"
    else:
        name = ZOO_NET
        cause = (
            f"it trains quickly. With the extra `hub`, the preset takes {HUB_NET}, which is better"
        )
    log.info("The preset takes %s, since %s.", name, cause)
    return {field: name}


def check_resumed(options: Training, run: RunFile | None) -> None:
    """Refuses `--preset` for a run that began without it."""
    had_it = run and (run.flags.get("preset") or "preset" in (run.origins or {}).values())
    if options.view(NetChoice).preset and not had_it:
        raise UserError(
            f"the run in {options.train_dir} began without --preset, which chooses for a whole "
            f"run. Leave it out, or start a new {options.spelling('train_dir')} from this one's "
            "checkpoint."
        )


def held_back(draft: Draft[Any], setting: Setting) -> dict[str, Any]:
    """Holds a part of the data back if it has no split to validate on, and can spare one."""
    options, source = draft.options, setting.source(draft.options)
    declined = "eval_every_n_steps" in draft and not options.eval_every_n_steps
    can_spare = len(np.unique(source.strata)) < source.num_examples
    if declined or not can_spare or splits.can_validate(setting.dataset, options):
        return {}
    return {"validation_fraction": splits.share_to_hold_back(source)}


def precision(config: DeploymentConfig, options: Training) -> dict[str, str]:
    """Takes bfloat16 if every worker's GPUs have it, unless the run simulates 8 bits."""
    recent = devices.are_recent(config.gpus)
    is_possible = all(config.exchange(bool(recent) and all(recent))) and not options.simulates_int8
    return {"precision": "mixed_bfloat16"} if is_possible else {}


def share_of_the_rate(options: Training, batch: int, trains_batch_norm: bool) -> float:
    """Returns how much of the usual rate trained layers bear. `batch` is that of all replicas."""
    if trains_batch_norm:
        return 1.0
    share = _SHARE_IF_ADAPTIVE if options.optimizer in ADAPTIVE else _SHARE_OTHERWISE
    return share * min(batch / _USUAL_BATCH, 1) ** 0.5


def adaptive_rate(options: Training, checkpoint: checkpoints.Checkpoint) -> float:
    """Returns the rate at which Adam, AdamW or RMSProp is to fine-tune these weights."""
    # RMSProp's momentum sums the steps, where Adam's averages them.
    scale = 1 - options.rmsprop_momentum if options.optimizer == "rmsprop" else 1
    return RATE_OVER_WEIGHT * scale * _typical_weight(checkpoint)


def announce(options: Training) -> None:
    """Prints what was chosen or detected, as flags that can be pasted."""
    chosen = [
        shlex.quote(f"--{d.spelling}={as_typed(value)}")
        for d in options.declarations().values()
        if not options.is_users(d.field)
        if (value := getattr(options, d.field)) != d.unset
    ]
    log.info("The preset chose: %s", " ".join(chosen) or "nothing, since every flag is set.")


def duration(seconds: float) -> str:
    if seconds < 45:
        return "under a minute"
    is_long = seconds > 5400
    return "about " + errors.counted(
        round(seconds / (3600 if is_long else 60)), "hour" if is_long else "minute"
    )


def rounded(value: float) -> float:
    return float(f"{value:.2g}")


def _typical_weight(checkpoint: checkpoints.Checkpoint) -> float:
    """Returns the median over the kernels of their root mean square."""
    names = [
        name
        for name, shape in checkpoint.shapes.items()
        if len(shape) > 1 and name.endswith(("weights", "kernel")) and "depthwise" not in name
    ]
    sizes = [np.sqrt(np.mean(np.square(checkpoint.read([n])[n], dtype=np.float64))) for n in names]
    if not sizes or not (typical := float(np.median(sizes))) > 0:
        raise UserError(f"{checkpoint.path} has no trained kernels. Name another checkpoint.")
    return typical
