"""The page of `compare`."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from slimtrain import datasets
from slimtrain.report import charts, page, thumbnails
from slimtrain.report.history import VALIDATION, History
from slimtrain.storage import files

MOST_CHANGES = 48


@dataclasses.dataclass(frozen=True)
class Row:
    """One run, with its score, its interval and the result of its paired test, as printed."""

    name: str
    score: str
    interval: str
    significance: str
    flags: Sequence[str]
    figures: Mapping[str, float]
    history: History


@dataclasses.dataclass(frozen=True)
class Change:
    """An example of the source, its truth, and what each run said."""

    index: int
    truth: str
    answers: Sequence[str]


def write(
    path: str,
    rows: Sequence[Row],
    metric: str,
    tested: str | None,
    source: datasets.Source,
    changes: Sequence[Change],
) -> None:
    """Writes the page. The rows are ranked by `metric`, and their gaps are tested in `tested`."""
    titles = {"Loss": "total_loss", f"Validation {metric}": VALIDATION + metric}
    groups = {
        title: {page.shorten_path(row.name): row.history.get(key) for row in rows}
        for title, key in (titles | {"Learning rate": "learning_rate"}).items()
    }
    shown = [
        (change, thumbnails.from_example(source, change.index)) for change in changes[:MOST_CHANGES]
    ]
    values: dict[str, Any] = {"rows": rows, "metric": metric, "tested": tested, "source": source}
    values |= {"curves": charts.step_charts(groups), "shown": shown, "changes": changes}
    files.write(path, page.render("comparison.html", **values))


def is_page(path: str) -> bool:
    return b"<title>Comparison of " in files.peek(path, 0, 1000)
