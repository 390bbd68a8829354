"""The table from the values in masks to the labels that a model learns."""

import dataclasses
import re
import shlex
from collections.abc import Mapping, Sequence

import tensorflow as tf

from slimtrain.datasets.segmentation import masks
from slimtrain.errors import UserError
from slimtrain.storage import files

_VALUE = r"#[0-9a-fA-F]{6}|-?[0-9]{1,7}|\*"
_PAIR = re.compile(rf"({_VALUE})(?:\s*[:=,;]\s*|\s+)(-?[0-9]{{1,7}})")
_COMMENT = re.compile(r"(^|\s)#(?![0-9a-fA-F]{6}\b).*")
_HEADER = re.compile(r"[^\d#*]+")
_REVERSED = re.compile(r"(label|class|train)\w*\W+(value|colou?r|pixel|mask)\w*", re.IGNORECASE)
_FORM = "Write pairs of a mask's value and its label, as in 0:0,255:1 or #804080:3"


@dataclasses.dataclass(frozen=True)
class LabelMap:
    """From the values in masks to labels.

    Attributes:
        others: The label of the values that `labels` lacks. Without it they stay as they are.
        origin: The file of colours that it was made from, which must then have every value.
    """

    labels: Mapping[int, int] = dataclasses.field(default_factory=dict)
    others: int | None = None
    origin: str | None = None

    def __call__(self, value: int) -> int:
        return self.labels.get(value, value if self.others is None else self.others)

    def __str__(self) -> str:
        as_colour = any(value >= masks.COLOUR for value in self.labels)
        pairs = [f"{masks.spelled(v, as_colour=as_colour)}:{n}" for v, n in self.labels.items()]
        return ",".join(pairs if self.others is None else [*pairs, f"*:{self.others}"])

    def as_flag(self) -> str:
        return f"--label_map={shlex.quote(str(self))}"


def numbering(values: Sequence[int]) -> LabelMap:
    return LabelMap({value: label for label, value in enumerate(sorted(values))})


def parse(text: str) -> LabelMap:
    """Reads pairs with commas between them, or the file that `text` names."""
    if re.match(rf"\s*({_VALUE})\s*:", text):
        entries = [("--label_map", pair) for pair in text.split(",") if pair.strip()]
    else:
        entries = _entries_in(files.normalize(text))
    labels: dict[int | None, int] = {}
    for place, entry in entries:
        if not (pair := _PAIR.fullmatch(entry.strip())):
            raise UserError(f"{place} has {entry.strip()[:60]!r}. {_FORM}")
        value, label = _value(pair[1]), int(pair[2])
        if labels.setdefault(value, label) != label:
            raise UserError(f"{place} gives {pair[1]} a second label. Keep one of them.")
    return LabelMap({v: label for v, label in labels.items() if v is not None}, labels.get(None))


def _value(text: str) -> int | None:
    if text == "*":
        return None
    return masks.colour_value(int(text[1:], 16)) if text.startswith("#") else int(text)


def _entries_in(path: str) -> list[tuple[str, str]]:
    if files.is_local(path) and not tf.io.gfile.exists(path):
        raise UserError(f"--label_map is {path!r}, which is no file and no table. {_FORM}")
    entries: list[tuple[str, str]] = []
    for number, line in enumerate(files.read_text(path).split("\n"), start=1):
        line = _COMMENT.sub("", re.sub("[\"']", "", line)).strip().strip(",;").strip()
        if _REVERSED.fullmatch(line):
            raise UserError(f"line {number} of {path} puts the labels first. {_FORM}")
        if line and (entries or not _HEADER.fullmatch(line)):
            pairs = line.split(",") if line.count(":") > 1 else [line]
            entries += [(f"line {number} of {path}", pair) for pair in pairs]
    if not entries:
        raise UserError(f"{path} holds no table. {_FORM}")
    return entries
