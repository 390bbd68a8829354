"""What a model says of one image, and how `predict` shows and writes that."""

import abc
import dataclasses
import functools
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from slimtrain import datasets
from slimtrain.layers.verdict import UNKNOWN


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Answer(abc.ABC):
    """What a model says of one image. `str` gives what `predict` prints.

    Attributes:
        file: The image: its path, or its place in the call, such as `images[0]`.
        outputs: The task's outputs for it, by name.
        targets: The model's classes, if it has any.
        top_k: The most classes to give.
        flags: Which of `top_k`, `labels_file` and `output_dir` this kind of answer has a use for.
        suffixes: The kinds of file that can hold it.
        is_for_reading: Whether `predict` prints it even though a file gets it.
    """

    file: str
    outputs: Mapping[str, np.ndarray]
    targets: datasets.Targets = dataclasses.field(default_factory=datasets.Targets)
    top_k: int = 5

    flags: ClassVar[Sequence[str]] = ()
    suffixes: ClassVar[tuple[str, ...]] = (".csv",)
    is_for_reading: ClassVar[bool] = True

    def __str__(self) -> str:
        lines = (" ".join(f"{name}={x}" for name, x in row.items()) for row in self.rows())
        return "\n  ".join([self.file, *lines])

    def __repr__(self) -> str:
        lines = filter(None, map(str.strip, str(self).removeprefix(self.file).splitlines()))
        said = textwrap.shorten(", ".join(lines), 160, placeholder=" ...")
        return f"<{type(self).__name__} of {self.file}: {said}>"

    @abc.abstractmethod
    def rows(self) -> Sequence[Mapping[str, Any]]:
        """Returns its lines in a CSV file, as values by column, without the file's name."""

    def pictures(self) -> Mapping[str, np.ndarray]:
        """Returns the pixels that go to `<output_dir>/<image>_<name>.png`, by that name."""
        return {}


class Values(Answer):
    """The outputs as they are, such as features or a measurement."""

    suffixes = (".csv", ".npy", ".npz")
    is_for_reading = False

    @functools.cached_property
    def vector(self) -> np.ndarray:
        """All the outputs in one row."""
        return np.concatenate([np.ravel(values) for values in self.outputs.values()])

    def __str__(self) -> str:
        return f"{self.file}\t{' '.join(map(str, self.vector))}"

    def rows(self) -> Sequence[Mapping[str, Any]]:
        columns: list[str] = []
        for name, values in self.outputs.items():
            prefix = f"{name}_" if len(self.outputs) > 1 else ""
            columns += [f"{prefix}{i}" for i in range(values.size)] if values.ndim else [name]
        return [dict(zip(columns, self.vector, strict=True))]


class Ranked(NamedTuple):
    label: int
    name: str
    probability: float | None


class Ranking(Answer):
    """The likeliest classes, from the output `logits`."""

    flags: ClassVar[Sequence[str]] = ("top_k", "labels_file")

    @functools.cached_property
    def classes(self) -> Sequence[tuple[int, str, float | None]]:
        """The `label`, the `name` and the `probability` of each, the answer first.

        That is the likeliest, unless the output `label` names another, or -1 for "unknown".
        """
        logits = self.outputs["logits"]
        weights = np.exp(logits - logits.max())
        probabilities = weights / weights.sum()
        likeliest = np.argsort(-logits, kind="stable")[: self.top_k].tolist()
        labels = [*dict.fromkeys([int(self.outputs.get("label", likeliest[0])), *likeliest])]
        unknown = Ranked(UNKNOWN, "unknown", None)
        ranked = [
            Ranked(i, self.targets.name_of(i), probabilities[i]) if i != UNKNOWN else unknown
            for i in labels
        ]
        return ranked[: self.top_k]

    def __str__(self) -> str:
        shares = (("" if x is None else f"{x:.2%}", name) for _, name, x in self.classes)
        return "\n".join([self.file, *(f"  {share:>7}  {name}" for share, name in shares)])

    def rows(self) -> Sequence[Mapping[str, Any]]:
        ranked: Any = enumerate(self.classes, start=1)
        return [{"rank": rank, **one._asdict()} for rank, one in ranked]


class Explained(Ranking):
    """A ranking with the output `heat`, a picture of where the model found its answer."""

    flags = (*Ranking.flags, "output_dir")

    def pictures(self) -> Mapping[str, np.ndarray]:
        return {"why": self.outputs["heat"]}
