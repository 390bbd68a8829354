"""`DataSpec`: the declaration of how a dataset is read, and its form in YAML."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, Self

import yaml

from slimtrain import errors
from slimtrain.errors import UserError

# A spec in a file of this name, in the dataset's folder, takes the place of detection.
FILE_NAME = "data_spec.yaml"
# It stands before the name of a dataset of TensorFlow Datasets.
TFDS = "tfds:"
CLASSES, TAGS, VALUES, MASKS, NO_LABELS = TARGETS = "classes", "tags", "values", "masks", "none"
# As a label column, the first stands for the name of each image's folder, and the second for none.
FOLDER, NO_COLUMN = "folder", "none"
# As a column of `where`, it stands for the name of a split within each image's path.
SPLIT_IN_PATH = "split_in_path"
# What a file calls the one split of data that has no splits.
_WHOLE = "all"

Names = tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class SplitSpec:
    """Where the examples of one split lie. Paths start at the root, and may hold `*`.

    Attributes:
        path: Its folders of images, its table, its shards or its file of annotations.
        images: The folder that the names in a table or in annotations are paths from.
        masks: For each folder of images, that of the masks or of the outlines.
        weights: For each, that of the weight maps.
        listed_in: A table or a list. Only the images that it names are taken.
        where: A column, and the values of the rows that are taken.
        rest: Leaves out the images that other splits take.
        file_column: Takes the place of the dataset's for this split.
        label_column: So does this.
    """

    path: Names
    images: str | None = None
    masks: Names = ()
    weights: Names = ()
    listed_in: Names = ()
    where: Mapping[str, Names] = dataclasses.field(default_factory=dict)
    rest: bool = False
    file_column: str | None = None
    label_column: Names = ()


@dataclasses.dataclass(frozen=True)
class DataSpec:
    """How a dataset is read. Detection proposes one, a run stores it, and a user may write one.

    A column is named by its heading or key, or by its number from 1.

    Attributes:
        format: Such as "class_folders", "table", "mask_folders" or "parquet".
        splits: By name. Data without splits has one under None, which YAML calls `all`.
        targets: "classes", "tags" (multi-label), "values" (regression), "masks" or "none".
        root: The folder that the paths start at, from the dataset's or from the spec's own.
        file_column: The column of the images. By default, the one whose cells name them.
        label_column: The column of the labels, or one for each class, tag or value.
        mask_column: The column of the masks.
        group_column: The default of `--group_by`.
        joined: Files of `id value` lines, each of which adds a column of its name to the table.
        class_files: Files that may name the classes. The first that fits is taken.
        numbers_are_names: Makes a class of each different number.
        counts_from_one: Labels of 1, 2, ... then leave no empty class 0.
        dotted_keys: In WebDataset shards, a key ends at the last dot and not at the first.
        dataset: The published dataset that this is.
        use_published_sizes: Takes the numbers of classes and examples that slim states for it.
        detected_in: A hash of the folder as detection saw it. If that changes, it looks again.
    """

    format: str
    splits: Mapping[str | None, SplitSpec]
    targets: str = CLASSES
    root: str = "."
    file_column: str | None = None
    label_column: Names = ()
    mask_column: str | None = None
    group_column: str | None = None
    joined: Names = ()
    class_files: Names = ()
    numbers_are_names: bool = False
    counts_from_one: bool = False
    dotted_keys: bool = False
    dataset: str | None = None
    use_published_sizes: bool = False
    detected_in: str | None = None

    @classmethod
    def parse(cls, content: Mapping[str, Any], where: str) -> Self:
        """Returns the spec that a YAML file holds, or raises `UserError` naming the file."""
        if not (isinstance(splits := content.get("splits"), Mapping) and splits):
            raise UserError(f"{where} names no splits. Add one, as in `splits: {{train: a.csv}}`.")
        parsed: dict[str | None, SplitSpec] = {}
        for name, split in splits.items():
            fields = split if isinstance(split, Mapping) else {"path": split}
            key = None if list(splits) == [_WHOLE] else str(name)
            parsed[key] = SplitSpec(**_fields(SplitSpec, fields, f"split {name} of {where}"))
        spec = cls(splits=parsed, **_fields(cls, {**content, "splits": None}, where))
        if spec.targets not in TARGETS:
            raise errors.unknown(f"kind of targets in {where}:", spec.targets, TARGETS)
        return spec

    @property
    def content(self) -> dict[str, Any]:
        """The mapping that `parse` takes, without the fields that are at their defaults."""
        splits = {name or _WHOLE: _written(split) for name, split in self.splits.items()}
        splits = {name: x["path"] if len(x) == 1 else x for name, x in splits.items()}
        return (
            {"format": self.format, "targets": self.targets} | _written(self) | {"splits": splits}
        )

    def __str__(self) -> str:
        """One line of YAML."""
        content = dataclasses.replace(self, detected_in=None).content
        return yaml.safe_dump(
            content, default_flow_style=True, sort_keys=False, allow_unicode=True, width=1e9
        ).strip()

    def paths(self) -> Iterator[str]:
        """Yields every file and folder that it names."""
        yield from (*self.joined, *self.class_files)
        for split in self.splits.values():
            named = *split.path, split.images, *split.masks, *split.weights, *split.listed_in
            yield from filter(None, named)

    def label_columns(self, split: str | None) -> Names:
        """Returns the columns that hold a split's labels, if labels are wanted."""
        own = self.splits[split].label_column or self.label_column
        return () if self.targets == NO_LABELS or own == (NO_COLUMN,) else own


def _fields(kind: type, content: Mapping[str, Any], where: str) -> dict[str, Any]:
    fields = {field.name: field for field in dataclasses.fields(kind)}
    parsed: dict[str, Any] = {}
    for name, value in content.items():
        if name not in fields:
            raise errors.unknown(f"key in {where}:", str(name), fields)
        try:
            parsed |= {} if value is None else {name: _value(fields[name], value)}
        except (AttributeError, KeyError, ValueError):
            raise UserError(f"{where} sets {name} to {value!r}, which it cannot be.") from None
    for name in (name for name in ("path", "format") if name in fields and not parsed.get(name)):
        raise UserError(f"{where} has no `{name}`. Add it.")
    return parsed


def _value(field: dataclasses.Field[Any], value: Any) -> Any:
    if field.name == "where":
        return {str(column): _names(cells) for column, cells in value.items()}
    if field.type is bool:
        return {"true": True, "yes": True, "false": False, "no": False}[str(value).lower()]
    if field.type == Names:
        return _names(value)
    (name,) = _names(value)
    return name


def _names(value: Any) -> Names:
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, Mapping | list) for item in items):
        raise ValueError
    return tuple(map(str, items))


def _written(spec: Any) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: plain(item) for key, item in value.items()}
        return (value[0] if len(value) == 1 else list(value)) if isinstance(value, tuple) else value

    values = ((field, getattr(spec, field.name)) for field in dataclasses.fields(spec))
    return {field.name: plain(x) for field, x in values if x and x != field.default}
