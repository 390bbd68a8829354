"""`Recipe`: a published method, with one program for training, evaluation and export."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any, ClassVar, TypeVar

from slimtrain import datasets, tasks
from slimtrain.errors import UserError
from slimtrain.flags import Draft, Layer
from slimtrain.flags.recipes import RecipeFlags

F = TypeVar("F", bound=RecipeFlags)

__all__ = ["Recipe"]


class Recipe(tasks.ClassTask[F]):
    """A method that writes `build`, `prepare` and `loss`. The rest default to a classifier's.

    Its other verbs take more from the run than those of other tasks do: the data, the batch size,
    and whether to use the moving averages.
    """

    flags: ClassVar[type[RecipeFlags]] = RecipeFlags
    model_flags: ClassVar[Sequence[str]] = ("model_name",)

    @classmethod
    def inherited_flags(cls) -> Collection[str]:
        own = cls.flags.declarations().keys() - RecipeFlags.declarations().keys()
        return own - {"pretrained"} | {"batch_size", "moving_average_decay"}

    @classmethod
    def option_sources(cls) -> tasks.OptionSources:
        usual = super().option_sources()
        return dataclasses.replace(
            usual, trained=((Layer.RUN, cls._data_of_the_run), *usual.trained)
        )

    @classmethod
    def _data_of_the_run(cls, draft: Draft[Any], weights: tasks.Weights) -> dict[str, Any]:
        run, is_evaluation = weights.run, draft.takes("eval_dir")
        if not run and cls.target_kind is datasets.Classes and not is_evaluation:
            raise UserError(
                f"{weights.checkpoint.path} has no run.yaml beside it to tell its classes. Name a "
                f"checkpoint in the folder of a run of {cls.name}."
            )
        if not (run and is_evaluation) or "dataset_dir" in draft:
            return {}
        data = run.values_of(cls.flags, ("dataset_dir", "dataset_name"))
        return data | {"dataset_split_name": run.flags.get("validation_split_name")}
