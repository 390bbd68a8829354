"""What all reports share, and the writing of the page."""

import dataclasses
import html
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

import jinja2

from slimtrain import __version__, datasets, errors
from slimtrain.checkpoints import Checkpoint
from slimtrain.report import charts, history
from slimtrain.report.confusion import ClassScores, Confusion
from slimtrain.storage import files

FILE_NAME = "report.html"
MOST_CLASSES = 1200
MOST_UNREADABLE = 20


@dataclasses.dataclass(frozen=True)
class Subject:
    """What was scored, and on what.

    Attributes:
        model: A few words, such as "lenet, 10 classes".
        name_of: Gives a label's name.
        averaged: Whether the weights were the moving averages.
        unseen: If the run trained on some of the images, `examples` and the figures of the rest.
    """

    model: str
    checkpoint: Checkpoint
    source: datasets.Source
    name_of: Callable[[int], str]
    averaged: bool = False
    quantized: bool = False
    unseen: Mapping[str, float] | None = None


def write(directory: str, template: str, subject: Subject, **values: Any) -> str:
    """Fills a template that extends `page.html`, and returns the page's path."""
    run = history.beside(subject.checkpoint.path)
    text = render(
        template,
        subject=subject,
        curves=charts.training_charts(run, subject.checkpoint.global_step),
        unreadable=sorted(subject.source.unreadable.items())[:MOST_UNREADABLE],
        **values,
    )
    path = os.path.join(directory, FILE_NAME)
    files.write(path, text)
    return path


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(**values)


def for_notebook(path: str) -> str:
    """Returns a written page in a frame, which keeps its styles and scripts from the notebook."""
    text = html.escape(files.read_bytes(path).decode(errors="replace"))
    style = "width: 100%; height: 40em; border: 0"
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{text}"></iframe>'


def write_figures(
    directory: str,
    subject: Subject,
    figures: Mapping[str, float],
    examples: int,
    intervals: Mapping[str, tuple[float, float]],
) -> str:
    """Writes the page of a task that has figures and no classes, and returns its path."""
    return write(
        directory, "figures.html", subject, scores=figures, examples=examples, intervals=intervals
    )


def class_tables(confusion: Confusion, rank: str) -> dict[str, Any]:
    """Returns what the templates show of classes, which the score `rank` orders, worst first."""

    def order(row: ClassScores) -> tuple[bool, float]:
        return not row.true, getattr(row, rank) or 0.0

    classes = sorted(confusion.by_class(), key=order)
    return {
        "classes": classes[:MOST_CLASSES],
        "num_occurring": len(classes),
        "grid": confusion.grid(),
        "pairs": confusion.commonest(),
    }


def _percent(share: float | None, decimals: int = 1) -> str:
    return "\N{EN DASH}" if share is None else f"{share:.{decimals}%}"


def shorten_path(text: str) -> str:
    """Shortens an absolute path at the end of a text to its last two parts.

    Reports get shared, and full paths would reveal details of the author's machine.
    """
    return re.sub(r"(?<!\S)(\w+:/)?/.*", lambda path: _tail(path[0].rstrip("/")), text)


def _tail(path: str) -> str:
    """Returns a file's name and that of its folder."""
    return "/".join(re.split(r"[/\\]", path)[-2:])


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("slimtrain.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(charts=charts, version=__version__)
_TEMPLATES.filters.update(
    counted=errors.counted,
    number="{:,}".format,
    percent=_percent,
    tail=_tail,
    shorten_path=shorten_path,
)
