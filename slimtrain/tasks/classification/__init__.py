"""Image classification: options in; model, data and loss out."""

from slimtrain.tasks.classification.evaluating import evaluate
from slimtrain.tasks.classification.optimizing import loss_fn
from slimtrain.tasks.classification.training import train

__all__ = ["evaluate", "loss_fn", "train"]
