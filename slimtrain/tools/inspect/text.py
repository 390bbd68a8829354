"""Formats the report on a checkpoint as text."""

from collections.abc import Sequence
from typing import Any

from slimtrain import console
from slimtrain.errors import counted, listing

_MOST_SCOPES = 40
_MOST_CLASS_NAMES = 8


def format_report(report: dict[str, Any], list_variables: bool) -> str:
    step = report["global_step"]
    head = [
        ("Checkpoint", report["path"]),
        ("Format", report["format"]),
        ("Step", "not recorded" if step is None else f"{step:,}"),
        ("Variables", f"{report['variables']:,}, with {counted(report['parameters'], 'value')}"),
        ("Optimizer", ", ".join(report["optimizers"]) or "no slots"),
        ("Moving averages", "yes" if report["moving_averages"] else "no"),
    ]
    scopes = [
        (scope, counted(counts["variables"], "variable"), counted(counts["parameters"], "value"))
        for scope, counts in report["scopes"].items()
    ]
    parts = [console.table(head), f"By scope:\n{_indented(scopes, _MOST_SCOPES)}"]
    if list_variables:
        tensors = [(name, str(t["shape"]), t["dtype"]) for name, t in report["tensors"].items()]
        parts.append(f"Tensors:\n{_indented(tensors, len(tensors))}")
    if report["graph"]:
        parts.append(_graph(report["graph"]))
    if not report["models"]:
        way = "The programs run its graph." if report["graph"] else "--import_module adds your own."
        parts.append(f"It is of none of the registered nets. {way}")
    elif len(report["models"]) > 1:
        parts.append(f"{len(report['models'])} nets fit it.")
    parts += map(_model, report["models"])
    parts += (f"warning: {warning}" for warning in report["warnings"])
    return "\n\n".join(parts)


def _graph(graph: dict[str, Any]) -> str:
    rows = [
        (title, port["name"], port["dtype"] or "", _shape(port["shape"]))
        for title, key in (("input", "inputs"), ("feed", "feeds"), ("output", "outputs"))
        for port in graph[key]
    ]
    return f"The likely inputs and outputs of {graph['path']}:\n{_indented(rows, len(rows))}"


def _shape(sides: Sequence[int | None] | None) -> str:
    return "" if sides is None else f"[{','.join('?' if x is None else str(x) for x in sides)}]"


def _model(model: dict[str, Any]) -> str:
    options = ", ".join(f"{name}={value}" for name, value in model["model_options"].items())
    outer = model.get("outer_scope")
    classes = str(model["num_classes"] or "none: it has no logits")
    if names := model["class_names"]:
        more = ["..."] * (len(names) > _MOST_CLASS_NAMES)
        classes += f" ({', '.join(map(str, names[:_MOST_CLASS_NAMES] + more))})"
    rows = [
        ("Net", model["model_name"] + (f" with {options}" if options else "")),
        ("Scope", (model["scope"] or "none") + (f" (outer scope {outer})" if outer else "")),
        ("Classes", classes),
    ]
    rows += (_classifier_rows if "image_size" in model else _segmenter_rows)(model)
    lines = [console.table(rows)]
    if command := model["fine_tune_command"]:
        lines += ["", "To fine-tune it, set DATASET_DIR and TRAIN_DIR, and run:", f"  {command}"]
    return "\n".join(lines)


def _classifier_rows(model: dict[str, Any]) -> list[tuple[str, str]]:
    return [
        ("Channels", str(model["channels"])),
        ("Image size", f"{model['image_size']}, {model['image_size_grounds']}"),
        ("Preprocessing", model["preprocessing_name"]),
    ]


def _segmenter_rows(model: dict[str, Any]) -> list[tuple[str, str]]:
    assumed = [("Assumed", f"{', '.join(model['assumed'])}, which no shape tells")]
    return [("Task", model["task"]), *(assumed if model["assumed"] else [])]


def _indented(rows: Sequence[Sequence[str]], limit: int) -> str:
    return listing(console.table(rows).splitlines(), limit)
