"""What a run logged, read back from its `metrics.jsonl`."""

import collections
import json
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.learning.log_files import METRICS_FILE
from slimtrain.storage import files

VALIDATION = "validation/"
# A longer log is sampled, so that it is read in a moment. Every validation is kept.
MOST_LINES = 20_000

# For each name, rows of (step, value) with rising steps.
History = dict[str, np.ndarray]


def beside(checkpoint_path: str) -> History:
    """Returns the log of the run that wrote a checkpoint, or nothing if there is none."""
    directory, name = os.path.split(checkpoint_path)
    if os.path.basename(directory) == "best":
        directory = os.path.dirname(directory)
    path = os.path.join(directory, METRICS_FILE)
    if "model.ckpt-" not in name or not tf.io.gfile.exists(path):
        return {}
    try:
        return parse(files.read_bytes(path))
    except UserError as error:
        log.warning("the report has no curves: %s", error)
        return {}


def parse(data: bytes) -> History:
    """Parses `metrics.jsonl`, skipping damaged lines. If steps repeat, the later lines count."""
    records: list[dict[str, Any]] = []
    for record in _records(data):
        while records and records[-1]["step"] > record["step"]:
            records.pop()
        records.append(record)
    series: dict[str, dict[float, float]] = collections.defaultdict(dict)
    for record in records:
        step = record.pop("step")
        for name, value in record.items():
            if isinstance(value, float):
                series[name][step] = value
    return {name: np.array(list(values.items())) for name, values in series.items()}


def _records(data: bytes) -> Iterator[dict[str, Any]]:
    lines, mark = data.splitlines(), VALIDATION.encode()
    stride = len(lines) // MOST_LINES + 1
    for number, line in enumerate(lines):
        if number % stride and number != len(lines) - 1 and mark not in line:
            continue
        try:
            record = json.loads(line, parse_int=float)
            if 0 <= record["step"] < 2**63:
                yield record
        except (ValueError, KeyError, TypeError):
            continue
