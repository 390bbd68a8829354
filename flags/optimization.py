"""The flags of the optimizer and of its schedule."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

from slimtrain.flags.declaring import Options, flag

# For each optimizer, from its arguments to the flags that give them.
OPTIMIZER_FLAGS = {
    "adadelta": {"rho": "adadelta_rho", "epsilon": "opt_epsilon"},
    "adagrad": {"initial_accumulator_value": "adagrad_initial_accumulator_value"},
    "adam": {"beta1": "adam_beta1", "beta2": "adam_beta2", "epsilon": "opt_epsilon"},
    "adamw": {"beta1": "adam_beta1", "beta2": "adam_beta2", "epsilon": "opt_epsilon"},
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
SCHEDULE_FLAGS = {
    "cosine": (),
    "exponential": ("learning_rate_decay_factor", "num_epochs_per_decay"),
    "fixed": (),
    "polynomial": ("end_learning_rate", "num_epochs_per_decay"),
}


def _share(default: float | None, help: str) -> float:
    return flag(default, help, at_least=0, at_most=1)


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
    moving_average_decay: float | None = _share(None, "Keeps moving averages of the weights.")
    clip_gradient_norm: float = flag(0.0, "If above 0, each gradient's largest norm.", at_least=0)
    opt_epsilon: float = flag(
        1.0,
        "Epsilon of Adadelta, Adam and RMSProp. Adam's usual one, and AdamW's default, is 1e-8.",
        at_least=0,
    )
    adadelta_rho: float = _share(0.95, "The decay of Adadelta's means.")
    adagrad_initial_accumulator_value: float = flag(0.1, "Where Adagrad's sum starts.", at_least=0)
    adam_beta1: float = _share(0.9, "The decay of Adam's first moment.")
    adam_beta2: float = _share(0.999, "The decay of Adam's second moment.")
    ftrl_learning_rate_power: float = flag(-0.5, "The power of FTRL's rate.", at_most=0)
    ftrl_initial_accumulator_value: float = flag(0.1, "Where FTRL's sum starts.", at_least=0)
    ftrl_l1: float = flag(0.0, "FTRL's L1 strength.", at_least=0)
    ftrl_l2: float = flag(0.0, "FTRL's L2 strength.", at_least=0)
    momentum: float = _share(0.9, "The momentum of --optimizer=momentum.")
    rmsprop_decay: float = _share(0.9, "The decay of RMSProp's mean square.")
    rmsprop_momentum: float = _share(0.9, "The momentum of RMSProp.")

    def falling_back_on(self, values: Mapping[str, Any], origin: str) -> Self:
        """A decay or an epsilon that was meant for AdamW suits no other, nor the reverse."""
        pair = {str(name) for name in (self.stated("optimizer"), values.get("optimizer")) if name}
        if len(pair) == 2 and "adamw" in pair:
            values = {name: x for name, x in values.items() if name not in ADAMW_DEFAULTS}
        return super().falling_back_on(values, origin)

    def with_optimizer_defaults(self) -> Self:
        return self.falling_back_on(ADAMW_DEFAULTS, "AdamW") if self.optimizer == "adamw" else self


@dataclasses.dataclass(frozen=True, kw_only=True)
class Schedule(Options):
    """Learning rate"""

    learning_rate: float = flag(0.01, "The rate to start from.", at_least=0)
    learning_rate_decay_type: str = flag(
        "exponential", "How it falls. A cosine reaches 0 at the last step.", choices=SCHEDULE_FLAGS
    )
    learning_rate_decay_factor: float = flag(0.94, "The factor of each decay.", at_least=0)
    end_learning_rate: float = flag(0.0001, "Where polynomial decay ends.", at_least=0)
    num_epochs_per_decay: float = flag(
        2.0, "Epochs between exponential decays, or to the end of polynomial decay.", at_least=0
    )
    warmup_epochs: float = flag(0.0, "Epochs over which the rate rises from 0.", at_least=0)
    num_examples: int | None = flag(
        None, "The size of an epoch, in place of the count or of slim's constant.", at_least=1
    )
