"""Paths and small helpers that many tests use."""

import contextlib
import json
import os
import resource
from pathlib import Path

import numpy as np
import psutil
import pytest
import tensorflow as tf

ROOT = Path(__file__).resolve().parent.parent
REFERENCE = ROOT / "tests" / "reference"
REAL = Path(os.environ.get("SLIMTRAIN_REAL_DATA", ROOT.parent / "shared" / "real"))


def reference(name):
    """Reads a JSON file of figures that were measured on the original."""
    return json.loads((REFERENCE / name).read_text(encoding="utf-8"))


def relative_error(actual, expected):
    """The largest gap, relative to the rms of what was expected."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    return np.abs(actual - expected).max() / np.sqrt(np.square(expected).mean())


def words(flags):
    """Turns a dict of flags into a command line."""
    return [f"--{name}={value}" for name, value in flags.items()]


def saved(path):
    """Reads every tensor of a checkpoint, with TensorFlow's own reader."""
    reader = tf.train.load_checkpoint(str(path))
    return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}


def assert_same_tensors(actual, expected, tolerance=0.0):
    assert sorted(actual) == sorted(expected)
    for name, value in expected.items():
        np.testing.assert_allclose(actual[name], value, rtol=0, atol=tolerance, err_msg=name)


def logged(train_dir):
    """Reads a run's metrics.jsonl."""
    return [json.loads(line) for line in Path(train_dir, "metrics.jsonl").read_text().splitlines()]


@contextlib.contextmanager
def within_a_further_gib():
    """Makes an allocation fail that would take this process more than 1 GiB above its size."""
    before = resource.getrlimit(resource.RLIMIT_DATA)
    most = psutil.Process().memory_info().data + (1 << 30)
    resource.setrlimit(resource.RLIMIT_DATA, (most, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def refusal(program, flags, capfd, status=1):
    """Runs a program that must fail as a user's mistake does, and returns its message."""
    capfd.readouterr()
    with pytest.raises(SystemExit) as stop:
        program.main(words(flags) if isinstance(flags, dict) else flags)
    output = capfd.readouterr().err
    assert stop.value.code == status
    assert "Traceback" not in output
    message = output[output.index("error: ") :]
    assert len(message.splitlines()) <= 12
    return message
