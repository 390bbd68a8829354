"""The flags of the optimizer and of its schedule."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from slimtrain.flags.declaring import Options, flag
from slimtrain.flags.effects import only_under

# For each optimizer, from its arguments to the flags that give them.
OPTIMIZER_FLAGS = {
    "adadelta": {"rho": "adadelta_rho", "epsilon": "opt_epsilon"},
    "adagrad": {"initial_accumulator_value": "adagrad_initial_accumulator_value"},
    "adam": {"beta1": "adam_beta1", "beta2": "adam_beta2", "epsilon": "opt_epsilon"},
    "adamw": {
        "beta1": "adam_beta1",
        "beta2": "adam_beta2",
        "epsilon": "opt_epsilon",
        "weight_decay": "weight_decay",
    },
    "ftrl": {
        "learning_rate_power": "ftrl_learning_rate_power",
        "initial_accumulator_value": "ftrl_initial_accumulator_value",
        "l1_regularization_strength": "ftrl_l1",
        "l2_regularization_strength": "ftrl_l2",
    },
    "momentum": {"momentum": "momentum"},
    "rmsprop": {"decay": "rmsprop_decay", "momentum": "rmsprop_momentum", "epsilon": "opt_epsilon"},
    "sgd": {},
}
# Slim's defaults would make AdamW a slow SGD with next to no decay.
ADAMW_DEFAULTS = {"weight_decay": 0.01, "opt_epsilon": 1e-8}


def _optimizer_flag(optimizers: str, default: float, help: str, **bounds: float) -> Any:
    """Declares a flag that only these optimizers take."""
    idle = only_under("optimizer", *optimizers.split())
    return flag(default, help, idle=idle, **(bounds or {"at_least": 0}))


_SHARE = {"at_least": 0, "at_most": 1}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Optimizer(Options):
    """Optimizer"""

    optimizer: str = flag("rmsprop", "The optimizer.", choices=OPTIMIZER_FLAGS)
    weight_decay: float = flag(
        4e-5,
        "The scale of the L2 regulariser on kernels. Under adamw it is the decoupled decay, "
        "and 0.01 if it is not given.",
        at_least=0,
    )
    moving_average_decay: float | None = flag(
        None, "Keeps moving averages of the weights.", **_SHARE
    )
    clip_gradient_norm: float = flag(0.0, "If above 0, each gradient's largest norm.", at_least=0)
    opt_epsilon: float = _optimizer_flag(
        "adadelta adam adamw rmsprop",
        1.0,
        "Epsilon of Adadelta, Adam and RMSProp. Adam's usual one, and AdamW's default, is 1e-8.",
    )
    adadelta_rho: float = _optimizer_flag(
        "adadelta", 0.95, "The decay of Adadelta's means.", **_SHARE
    )
    adagrad_initial_accumulator_value: float = _optimizer_flag(
        "adagrad", 0.1, "Where Adagrad's sum starts."
    )
    adam_beta1: float = _optimizer_flag(
        "adam adamw", 0.9, "The decay of Adam's first moment.", **_SHARE
    )
    adam_beta2: float = _optimizer_flag(
        "adam adamw", 0.999, "The decay of Adam's second moment.", **_SHARE
    )
    ftrl_learning_rate_power: float = _optimizer_flag(
        "ftrl", -0.5, "The power of FTRL's rate.", at_most=0
    )
    ftrl_initial_accumulator_value: float = _optimizer_flag("ftrl", 0.1, "Where FTRL's sum starts.")
    ftrl_l1: float = _optimizer_flag("ftrl", 0.0, "FTRL's L1 strength.")
    ftrl_l2: float = _optimizer_flag("ftrl", 0.0, "FTRL's L2 strength.")
    momentum: float = _optimizer_flag(
        "momentum", 0.9, "The momentum of --optimizer=momentum.", **_SHARE
    )
    rmsprop_decay: float = _optimizer_flag(
        "rmsprop", 0.9, "The decay of RMSProp's mean square.", **_SHARE
    )
    rmsprop_momentum: float = _optimizer_flag("rmsprop", 0.9, "The momentum of RMSProp.", **_SHARE)

    @classmethod
    def admissible(cls, stated: Mapping[str, Any], offered: dict[str, Any]) -> dict[str, Any]:
        """A decay or an epsilon that was meant for AdamW suits no other, nor the reverse."""
        pair = {stated.get("optimizer"), offered.get("optimizer")} - {None}
        if len(pair) == 2 and "adamw" in pair:
            offered = {name: x for name, x in offered.items() if name not in ADAMW_DEFAULTS}
        return super().admissible(stated, offered)


def _under(*kinds: str) -> dict[str, Any]:
    return {"at_least": 0, "idle": only_under("learning_rate_decay_type", *kinds)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Schedule(Options):
    """Learning rate"""

    learning_rate: float = flag(0.01, "The rate to start from.", at_least=0)
    learning_rate_decay_type: str = flag(
        "exponential",
        "How it falls. A cosine reaches 0 at the last step.",
        choices=("cosine", "exponential", "fixed", "polynomial"),
    )
    learning_rate_decay_factor: float = flag(
        0.94, "The factor of each decay.", **_under("exponential")
    )
    end_learning_rate: float = flag(0.0001, "Where polynomial decay ends.", **_under("polynomial"))
    num_epochs_per_decay: float = flag(
        2.0,
        "Epochs between exponential decays, or to the end of polynomial decay.",
        **_under("exponential", "polynomial"),
    )
    warmup_epochs: float = flag(0.0, "Epochs over which the rate rises from 0.", at_least=0)
