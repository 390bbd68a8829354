"""The surveys and the problems, as text for a terminal."""

import collections
from collections.abc import Iterator, Sequence

import numpy as np

from slimtrain import console, errors
from slimtrain.datasets import ValueSource
from slimtrain.tools.check_data import survey
from slimtrain.tools.check_data.survey import Problem, Survey

_MOST_CLASSES = 40
_HEADINGS = {
    survey.UNREADABLE: "Unreadable, and skipped by every program",
    survey.LEAKED: "In two splits, which flatters the scores",
    survey.NEARLY_LEAKED: "Near-duplicates in two splits, which flatter the scores",
    survey.DIVIDED: "Groups in two splits, which flatter the scores",
    survey.CONTRADICTED: "The same image under two labels",
    survey.REPEATED: "Repeated within a class, which does little harm",
    survey.NEAR: "Near-duplicates within a split, which are held back together",
}


def text(surveys: Sequence[Survey], problems: Sequence[Problem]) -> str:
    parts = [_classes(surveys), "\n".join(_gaps(surveys)), _values(surveys), _sizes(surveys)]
    for kind, heading in _HEADINGS.items():
        if lines := [f"{one.file}: {one.detail}" for one in problems if one.kind == kind]:
            parts.append(f"{heading}: {len(lines):,}\n{errors.listing(lines, 10)}")
    if not problems:
        parts.append("No image is unreadable, and none is there twice.")
    return "\n\n".join(filter(None, parts))


def class_rows(surveys: Sequence[Survey]) -> list[tuple]:
    """Returns each class's label, name, and number of images in each split."""
    widest = max(surveys, key=lambda one: len(one.class_counts))
    count = len(widest.class_counts)
    columns = [np.pad(one.class_counts, (0, count - len(one.class_counts))) for one in surveys]
    names = [survey.class_name(widest.source, label) for label in range(count)]
    return list(zip(range(count), names, *(column.tolist() for column in columns), strict=True))


def _classes(surveys: Sequence[Survey]) -> str:
    rows, half = class_rows(surveys), _MOST_CLASSES // 2
    if is_long := len(rows) > _MOST_CLASSES:
        by_size = sorted(rows, key=lambda row: -sum(row[2:]))
        rows = by_size[:half] + by_size[-half:]
    lines = [
        [
            *(_cell(one, label, n) for one, n in zip(surveys, counts, strict=True)),
            survey.numbered(label, name),
        ]
        for label, name, *counts in rows
    ]
    if is_long:
        lines.insert(half, [*([""] * len(surveys)), "... classes.csv has those between"])
    totals = [f"{len(one.images):,}" for one in surveys]
    has_masks = any(one.class_pixels.any() for one in surveys)
    heading = "class: the images that show it, and its share of pixels" if has_masks else "class"
    header = [*(one.split for one in surveys), heading]
    return console.table([*lines, [*totals, "all images"]], header=header, align=">" * len(surveys))


def _cell(one: Survey, label: int, count: int) -> str:
    if not (count and one.class_pixels.any()):
        return f"{count:,}"
    return f"{count:,} {one.class_pixels[label] / one.class_pixels.sum():6.1%}"


def _gaps(surveys: Sequence[Survey]) -> Iterator[str]:
    rows = [row for row in class_rows(surveys) if any(row[2:])]
    for column, one in enumerate(surveys, start=2):
        if one.class_counts.any() and (absent := [row[1] for row in rows if not row[column]]):
            count = errors.counted(len(absent), "class", "classes")
            yield f"{one.split} has no image of {count}:\n{errors.listing(absent)}"


def _values(surveys: Sequence[Survey]) -> str:
    lines = [
        [*(f"{x:g}" for x in np.quantile(column, [0, 0.5, 1])), f"{name} in {one.split}"]
        for one in surveys
        if isinstance(source := one.source, ValueSource)
        for label, column in enumerate(source.labels.T)
        for name in [survey.class_name(source, label)]
    ]
    header = ["least", "median", "greatest", "value"]
    return console.table(lines, header=header, align=">>>") if lines else ""


def _sizes(surveys: Sequence[Survey]) -> str:
    header = ["smallest", "median", "largest", "commonest", "width x height"]
    lines = []
    for one in (one for one in surveys if len(one.images)):
        sizes = sorted(one.images[["width", "height"]].tolist(), key=lambda s: s[0] * s[1])
        ((commonest, count),) = collections.Counter(sizes).most_common(1)
        cells = [f"{w}x{h}" for w, h in (sizes[0], sizes[len(sizes) // 2], sizes[-1], commonest)]
        lines.append([*cells[:3], f"{cells[3]} ({count / len(sizes):.0%})", one.split])
    return console.table(lines, header=header, align=">>>>")
