"""The sources of a task's options, other than the user and the run that is resumed."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from slimtrain import datasets
from slimtrain.flags import Draft, Layer
from slimtrain.flags.draft import Values
from slimtrain.flags.train import Training
from slimtrain.nets.registry import is_hub_model
from slimtrain.tasks import splits
from slimtrain.tasks.replicas import Replicas
from slimtrain.tasks.weights import Weights

T = TypeVar("T")
# Each function returns values of its layer. It gets the draft so far, and what has been opened.
Sources = Sequence[tuple[Layer, Callable[[Draft[Any], T], Values]]]


@dataclasses.dataclass(frozen=True)
class Setting:
    """What a run has opened by the time that its options are completed.

    Attributes:
        dataset: Its data.
        weights: Those that it starts from or resumes from, if any.
        replicas: The clones and the workers that take each step.
        unlabeled: The images of `--unlabeled_dir`, if any.
    """

    dataset: datasets.Dataset
    weights: Weights | None
    replicas: Replicas
    unlabeled: datasets.Source | None = None

    def source(self, options: Training) -> datasets.Source:
        """Returns the examples that a run with these options trains on."""
        return splits.for_training(self.dataset, options, self.weights)

    def epoch_size(self, options: Training) -> int:
        """Returns how many examples an epoch has, with labels or without."""
        more = self.unlabeled.num_examples if self.unlabeled else 0
        return options.num_examples or self.source(options).num_examples + more


def inherited_flags(draft: Draft[Any], weights: Weights) -> Values:
    """Returns the flags that another verb takes from the run of some weights."""
    flags = weights.run.flags if weights.run else {}
    return {field: flags[d.key] for field, d in draft.inherited.items() if d.key in flags}


def jpeg_decoding(draft: Draft[Any], _: object) -> Values:
    """A hub's models have learned from Pillow's pixels, and answer otherwise on TensorFlow's."""
    name = draft.get("model_name") or draft.get("model_variant")
    return {"exact_jpeg": True} if name and is_hub_model(name) else {}


@dataclasses.dataclass(frozen=True)
class OptionSources:
    """Pairs of a `Layer` and a function from a `Draft`, and what is open by then, to values.

    They are called in this order, so that each sees the values of those before it. Which value wins
    depends only on the layer.

    Attributes:
        before_weights: For a new run. They get None, and may decide which weights it starts from.
        new_run: For a new run. They get the `Weights` that it starts from, or None.
        with_data: For a new or a resumed run. They get its `Setting`.
        trained: For the other verbs. They get the `Weights`.
    """

    before_weights: Sources[None] = ()
    new_run: Sources[Weights | None] = ()
    with_data: Sources[Setting] = ()
    trained: Sources[Weights] = dataclasses.field(
        default_factory=lambda: ((Layer.RUN, inherited_flags),)
    )
