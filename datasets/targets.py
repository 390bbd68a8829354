"""What a model is to tell from an image: nothing, classes, people, tags, values or masks."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

from slimtrain.datasets import spec
from slimtrain.datasets.segmentation.masked_images import SegmentationSource
from slimtrain.datasets.source import Source
from slimtrain.datasets.vector_sources import TagSource, ValueSource, VectorSource
from slimtrain.errors import UserError


@dataclasses.dataclass(frozen=True)
class Targets:
    """What a task takes from the data besides the images. This base takes nothing.

    Attributes:
        count: The number of classes, tags or values, or 0.
        names: The name of each, if that is known.
    """

    count: int = 0
    names: Sequence[str] | None = None
    spec_name: ClassVar[str] = spec.NO_LABELS
    singular: ClassVar[str] = "class"
    plural: ClassVar[str] = "classes"

    @classmethod
    def of(cls, source: Source) -> Self:
        """Returns the targets of the data that a run trains on."""
        return cls()

    @classmethod
    def recorded(cls, count: int, names: Sequence[str] | None, flags: Mapping[str, Any]) -> Self:
        """Returns the targets that a run's record holds."""
        return cls(count, names)

    @property
    def flags(self) -> dict[str, Any]:
        """The flags under which a run's record keeps the rest of them."""
        return {}

    @property
    def shared_names(self) -> Sequence[str] | None:
        """The names by which other data has to number its classes."""
        return None

    def name_of(self, label: int) -> str:
        """Returns a class's name, or else its number."""
        return self.names[label] if self.names else str(label)

    def check_scorable(self, source: Source) -> None:
        """Raises `UserError` if a model with these targets cannot be scored on the source."""

    def in_words(self, label: Any) -> str:
        """Returns what an example's label, or an answer of the same form, says."""
        return self.name_of(label)

    def contrast(self, now: Self) -> str | None:
        """Says how a run with these targets differs from one with `now`, if it does."""
        if self.count != now.count:
            return f"with {self.count} {self.plural}, and the data has {now.count}"
        for label, (old, new) in enumerate(zip(self.names or (), now.names or (), strict=False)):
            if old != new:
                return (
                    f"with other {self.plural}: its label {label} is {old!r}, and the data's "
                    f"{new!r}"
                )
        return None


@dataclasses.dataclass(frozen=True)
class Identities(Targets):
    """Who or what each image shows. Those in held-out data may all be new."""

    spec_name = spec.CLASSES

    @classmethod
    def of(cls, source: Source) -> Self:
        return cls(_count(source), source.class_names)

    def check_scorable(self, source: Source) -> None:
        _count(source)


@dataclasses.dataclass(frozen=True)
class Classes(Targets):
    """One class for each image."""

    spec_name = spec.CLASSES

    @classmethod
    def of(cls, source: Source) -> Self:
        return cls(_count(source), source.class_names)

    @property
    def shared_names(self) -> Sequence[str] | None:
        return self.names

    def check_scorable(self, source: Source) -> None:
        count = _count(source)
        # Records with no list of classes may simply lack the last of them.
        if count == self.count or (
            count < self.count and (source.is_numbered or not source.class_names)
        ):
            return
        cure = "Use data with the classes that it was trained on."
        if count == self.count + 1:
            cure = "If the data has a background class and the net has none, add --labels_offset=1."
        raise _other_count(self, source, cure)


@dataclasses.dataclass(frozen=True)
class _Vectors(Targets):
    """A row of `count` numbers for each image."""

    source_kind: ClassVar[type[VectorSource]]

    @classmethod
    def of(cls, source: Source) -> Self:
        if not isinstance(source, cls.source_kind):
            raise UserError(f"{source.description} has no {cls.plural}. Give a table of them.")
        return cls(source.num_classes or 0, source.class_names)

    @property
    def shared_names(self) -> Sequence[str] | None:
        return self.names

    def check_scorable(self, source: Source) -> None:
        if self.of(source).count != self.count:
            raise _other_count(self, source, "Check --label_column.")


@dataclasses.dataclass(frozen=True)
class Tags(_Vectors):
    """Multi-label targets. An image's label is float32, with 1 for each tag that it has."""

    spec_name = spec.TAGS
    singular, plural, source_kind = "tag", "tags", TagSource

    def in_words(self, label: Any) -> str:
        return ", ".join(self.name_of(tag) for tag, has in enumerate(label) if has) or "no tag"


@dataclasses.dataclass(frozen=True)
class Values(_Vectors):
    """Regression targets. An image's label is its measurements in float32, in the data's units.

    Attributes:
        digits: How many of a value's are shown.
    """

    spec_name = spec.VALUES
    singular, plural, source_kind = "value", "values", ValueSource
    digits: int = 6

    def in_words(self, label: Any) -> str:
        names = [f"{name} " for name in self.names] if self.names else [""] * len(label)
        return ", ".join(f"{names[i]}{x:.{self.digits}g}" for i, x in enumerate(label))


@dataclasses.dataclass(frozen=True)
class Masks(Targets):
    """A class for each pixel.

    Attributes:
        ignore_label: The label of the pixels that do not count, if that is known.
        label_map: The table from the masks' values to the labels, as `--label_map` takes it.
        dataset: The name that training was given for its data.
        colormap_type: The colours that suit the classes.
    """

    spec_name = spec.MASKS

    ignore_label: int | None = None
    label_map: str | None = None
    dataset: str | None = None
    colormap_type: str = "pascal"

    @classmethod
    def of(cls, source: Source) -> Self:
        assert isinstance(source, SegmentationSource)
        reading = source.ignore_label, source.label_map, source.dataset_name, source.colormap_type
        return cls(source.num_classes or 0, source.class_names, *reading)

    @classmethod
    def recorded(cls, count: int, names: Sequence[str] | None, flags: Mapping[str, Any]) -> Self:
        return cls(
            count, names, flags.get("ignore_label"), flags.get("label_map"), flags.get("dataset")
        )

    @property
    def flags(self) -> dict[str, Any]:
        return {"ignore_label": self.ignore_label, "label_map": self.label_map}

    @property
    def shared_names(self) -> Sequence[str] | None:
        return self.names

    def check_scorable(self, source: Source) -> None:
        if source.num_classes != self.count:
            raise _other_count(self, source, "Check --dataset and --num_classes.")


def _count(source: Source) -> int:
    if isinstance(source, VectorSource):
        raise UserError(f"{source.description} has tags or values, and no classes. Set --targets.")
    if not source.num_classes:
        raise UserError("the data has no labels. Give a folder for each class, a list or records.")
    return source.num_classes


def _other_count(targets: Targets, source: Source, cure: str) -> UserError:
    return UserError(
        f"the checkpoint has {targets.count} {targets.plural}, against {source.num_classes} in "
        f"{source.description}. {cure}"
    )
