"""Computes the lines and the ticks of the report's charts, which the template draws."""

import dataclasses
import math
from collections.abc import Callable, Mapping

import numpy as np

from slimtrain.learning.gradients import WATCHED
from slimtrain.report.history import VALIDATION, History

WIDTH, HEIGHT = 360, 210
LEFT, RIGHT, TOP, BOTTOM = 52, 342, 10, 184
MOST_POINTS = 150
_LOSS, _TOP_FIVE = f"{VALIDATION}Loss", f"{VALIDATION}Recall_5"

Scale = Callable[[np.ndarray], np.ndarray]
Ticks = list[tuple[float, str]]


@dataclasses.dataclass(frozen=True)
class Line:
    """A curve. Where each point averages many values, `band` outlines their range."""

    name: str
    last: float | None
    points: list[tuple[float, float]]
    band: list[tuple[float, float]]


@dataclasses.dataclass(frozen=True)
class Chart:
    """A chart in the drawing's coordinates. `mark` is the x of the step that was scored."""

    title: str
    lines: list[Line]
    x_ticks: Ticks
    y_ticks: Ticks
    mark: float | None
    not_finite: int
    axes: str = ""


def training_charts(history: History, scored_step: int | None) -> list[Chart]:
    """Returns charts of the loss, the first few scores and the learning rate."""
    validated = [n for n in history if n.startswith(VALIDATION) and n not in (_LOSS, _TOP_FIVE)]
    watched = [name for name in history if name.startswith(WATCHED)]
    groups: dict[str, Mapping[str, np.ndarray | None]] = {
        "Loss": {"training": history.get("total_loss"), "validation": history.get(_LOSS)},
        "Scores": {
            name.replace("/", " "): history[name] for name in [*validated[:2], *watched[:1]]
        },
        "Learning rate": {"": history.get("learning_rate")},
    }
    return step_charts(groups, scored_step)


def step_charts(
    groups: Mapping[str, Mapping[str, np.ndarray | None]], scored_step: int | None = None
) -> list[Chart]:
    """Returns a chart for each title that has a finite value among its rows of (step, value)."""
    ends = (rows[-1, 0] for group in groups.values() for rows in group.values() if rows is not None)
    last_step = max(ends, default=0)
    charts = []
    for title, group in groups.items():
        series = {name: rows for name, rows in group.items() if rows is not None}
        if any(_is_finite(rows).any() for rows in series.values()):
            charts.append(_chart(title, series, max(last_step, scored_step or 1), scored_step))
    return charts


def fraction_chart(
    title: str,
    axes: str,
    lines: Mapping[str, np.ndarray],
    *,
    mark: float | None = None,
    zoom: bool = False,
) -> Chart:
    """Returns a chart whose axes run from 0 to 1. With `zoom`, the y axis may start higher."""
    low = min(min(rows[:, 1].min() for rows in lines.values()), 0.9) if zoom else 0
    x, (y, y_ticks), ticks = _scale(0, 1, LEFT, RIGHT), _linear(low, 1), np.linspace(0, 1, 6)
    drawn = [
        dataclasses.replace(_line(name, rows, x, y), last=None) for name, rows in lines.items()
    ]
    x_ticks = list(zip(x(ticks), (f"{tick:.2g}" for tick in ticks), strict=True))
    return Chart(title, drawn, x_ticks, y_ticks, mark and float(x(np.array(mark))), 0, axes)


def _is_finite(rows: np.ndarray) -> np.ndarray:
    return np.abs(rows[:, 1]) <= np.finfo(np.float32).max


def _chart(
    title: str, series: Mapping[str, np.ndarray], last_step: float, scored_step: int | None
) -> Chart:
    finite = {name: rows[_is_finite(rows)] for name, rows in series.items()}
    values = np.concatenate(list(finite.values()))[:, 1]
    x = _scale(0, last_step, LEFT, RIGHT)
    # One spike of the loss would flatten all the rest.
    is_wide = title == "Loss" and 0 < 50 * values.min() < values.max()
    low = (
        values.min() if is_wide or title not in ("Loss", "Learning rate") else min(values.min(), 0)
    )
    y, y_ticks = (_logarithmic if is_wide else _linear)(low, values.max())
    steps = np.arange(0, last_step + 1, max(_round_gap(last_step), 1))
    return Chart(
        title,
        [_line(name, rows, x, y) for name, rows in finite.items() if len(rows)],
        list(zip(x(steps), map(_short, steps), strict=True)),
        y_ticks,
        None if scored_step is None else float(x(np.array(scored_step))),
        sum(map(len, series.values())) - len(values),
    )


def _line(name: str, rows: np.ndarray, x: Scale, y: Scale) -> Line:
    bins = np.array_split(rows, min(len(rows), MOST_POINTS))
    steps = x(np.array([part[:, 0].mean() for part in bins]))

    def through(reduce: Callable[[np.ndarray], float]) -> list[tuple[float, float]]:
        return list(zip(steps, y(np.array([reduce(part[:, 1]) for part in bins])), strict=True))

    band = through(np.max) + through(np.min)[::-1] if len(rows) > MOST_POINTS else []
    return Line(name, rows[-1, 1], through(np.mean), band)


def _scale(low: float, high: float, start: float, end: float) -> Scale:
    return lambda values: np.round(start + (values - low) / (high - low) * (end - start), 1)


def _linear(low: float, high: float) -> tuple[Scale, Ticks]:
    if high - low <= 1e-3 * abs(high):
        low, high = min(low, 0), max(high, 0) if high else 1
    gap = _round_gap(high - low)
    ticks = gap * np.arange(math.floor(low / gap + 1e-6), math.ceil(high / gap - 1e-6) + 1)
    scale = _scale(ticks[0], ticks[-1], BOTTOM, TOP)
    return scale, list(zip(scale(ticks), (f"{tick:.5g}" for tick in ticks), strict=True))


def _logarithmic(low: float, high: float) -> tuple[Scale, Ticks]:
    first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
    power_scale = _scale(first, last, BOTTOM, TOP)
    powers = np.arange(first, last + 1, math.ceil((last - first) / 5))
    ticks = list(zip(power_scale(powers), (f"{10.0**power:g}" for power in powers), strict=True))
    return lambda values: power_scale(np.log10(values)), ticks


def _round_gap(span: float) -> float:
    """Returns 1, 2 or 5 times a power of ten, which parts the span into at most five."""
    power = 10.0 ** math.floor(math.log10(span / 5))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= span / 5)


def _short(step: float) -> str:
    size, suffix = (1e6, "M") if step >= 1e6 else (1e3, "k") if step >= 1e3 else (1, "")
    return f"{step / size:g}{suffix}"
