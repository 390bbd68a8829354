"""The page of the labels that `check_data` suspects are wrong."""

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from slimtrain import datasets
from slimtrain.report import page, thumbnails
from slimtrain.storage import files

MOST_SHOWN = 96


class SuspectLabel(NamedTuple):
    """An example, its label and the likeliest one, each with its probability."""

    example: int
    label: int
    probability: float
    likeliest: int
    highest: float


def write(
    path: str,
    doubts: Sequence[SuspectLabel],
    source: datasets.Source,
    name_of: Callable[[int], str],
    root: str,
    model: str,
) -> None:
    """Shows the first that look like another class, each with its whole path from `root`."""
    suspects = [doubt for doubt in doubts if doubt.label != doubt.likeliest]
    shown = [
        (
            doubt,
            source.name_of(doubt.example).removeprefix(os.path.join(root, "")),
            thumbnails.from_example(source, doubt.example),
        )
        for doubt in suspects[:MOST_SHOWN]
    ]
    counts = {"suspects": len(suspects), "judged": len(doubts)}
    values = {"shown": shown, "source": source, "name_of": name_of, "model": model}
    files.write(path, page.render("doubts.html", **values, **counts))
