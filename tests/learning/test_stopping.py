"""What is left of a run when something stops it."""

import contextlib
import itertools
import math
import os
import resource
import shutil
import signal
import sys
import time

import pytest
import tensorflow as tf

from slimtrain import checkpoints, learning, optimizers
from slimtrain.errors import UserError
from tests.learning.test_loop import ONES, counter, steps_saved
from tests.support import logged, saved


def at(step, function):
    return [learning.Hook(lambda run: function() if run.global_step == step else None, 1)]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextlib.contextmanager
def handled_by(number, handler):
    before = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, before)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU"])
def test_a_signal_saves_first(name, tmp_path):
    def send():
        assert signal.getsignal(number) != signal.SIG_DFL
        signal.raise_signal(number)

    number = signal.Signals[name]
    with handled_by(number, signal.SIG_DFL):
        with pytest.raises(KeyboardInterrupt if name == "SIGINT" else SystemExit):
            learning.train(counter(), ONES, tmp_path, hooks=at(3, send))
        assert signal.getsignal(number) == signal.SIG_DFL
    assert steps_saved(tmp_path) == [3]


def test_under_nohup_a_closed_terminal_stops_nothing(tmp_path):
    hooks = at(3, lambda: signal.raise_signal(signal.SIGHUP))
    with handled_by(signal.SIGHUP, signal.SIG_IGN):
        learning.train(counter(), ONES, tmp_path, number_of_steps=5, hooks=hooks)
    assert steps_saved(tmp_path) == [5]


def test_a_signals_save_does_not_wait_for_a_validation(tmp_path):
    def validate(run):
        signal.raise_signal(signal.SIGTERM)
        wait_until(lambda: steps_saved(tmp_path) == [3])
        run.record({"validation/score": 1})

    with pytest.raises(SystemExit):
        learning.train(counter(), ONES, tmp_path, hooks=[learning.Hook(validate, 3)])
    assert logged(tmp_path)[-1] == {"step": 3, "validation/score": 1}
    assert saved(tmp_path)["w"] == -3


@pytest.mark.parametrize("broken", [2, 3])
def test_a_hook_that_broke_off_is_called_when_the_run_resumes(broken, tmp_path):
    calls = []

    def train(hook):
        learning.train(counter(), ONES, tmp_path, number_of_steps=3, hooks=[learning.Hook(hook, 2)])

    with pytest.raises(ZeroDivisionError):
        train(lambda run: calls.append(run.global_step + 0 // (run.global_step - broken)))
    assert steps_saved(tmp_path) == [broken]
    for _ in range(2):
        train(lambda run: calls.append(run.global_step))
    assert calls == [2, 3]


def steps_and_fails(step, batches, global_step):
    step(1.0), step(1.0)
    return 1 / 0


@pytest.mark.parametrize(
    ("arguments", "raised"),
    [
        ({"data": (1 / i for i in (1, 1, 0))}, ZeroDivisionError),
        ({"hooks": [learning.Hook(lambda run: 1 / 0, 2)]}, ZeroDivisionError),
        ({"hooks": at(2, sys.exit)}, SystemExit),
        ({"train_step_fn": steps_and_fails}, ZeroDivisionError),
        ({"data": [1.0, 1.0, "text"]}, TypeError),
    ],
    ids=["input", "validation", "exit", "train_step_fn", "step"],
)
def test_a_failure_saves_what_was_learned(arguments, raised, tmp_path):
    with pytest.raises(raised):
        learning.train(counter(), logdir=tmp_path, **{"data": ONES} | arguments)
    assert saved(tmp_path) == {"w": -2, "global_step": 2}


@contextlib.contextmanager
def files_of_at_most(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_events_that_fill_the_disk_are_reported_plainly_after_a_save(tmp_path):
    def summarize(run):
        tf.summary.text("much", "x" * 2**23)

    with files_of_at_most(2**24), pytest.raises(UserError, match=r"cannot write .*free space"):
        learning.train(
            counter(), ONES, tmp_path, number_of_steps=50, hooks=[learning.Hook(summarize, 2)]
        )
    assert 4 <= saved(tmp_path)["global_step"] < 50
    assert not tf.summary.scalar("for no writer", 1, step=0)


def test_a_failed_save_stops_the_run_before_the_next_is_due(tmp_path):
    def save_once(run):
        if run.global_step == 1:
            run.save()
        time.sleep(0.01)

    step, large = counter(), {"large": tf.Variable(tf.zeros(2**23))}
    arguments = {"extra_state": large, "hooks": [learning.Hook(save_once, 1)]}
    with files_of_at_most(2**24), pytest.raises(UserError, match=r"cannot write .*ckpt-1:"):
        learning.train(step, ONES, tmp_path, number_of_steps=1000, **arguments)
    assert step.steps_taken < 1000


@pytest.mark.parametrize("is_taken", [False, True])
@pytest.mark.parametrize("limit", [3, 9])
def test_a_run_whose_folder_was_deleted_stops_and_saves_beside_it(tmp_path, is_taken, limit):
    def delete():
        shutil.rmtree(folder)
        if is_taken:
            folder.mkdir()
            (folder / ".lock").write_text("pid 1 on elsewhere")

    folder = tmp_path / "run"
    with pytest.raises(UserError, match="Nothing more is written there"):
        learning.train(counter(), ONES, folder, number_of_steps=limit, hooks=at(2, delete))
    assert os.listdir(folder) == [".lock"] if is_taken else not folder.exists()
    (beside,) = tmp_path.glob("run-displaced-*")
    assert saved(beside) == {"w": -3, "global_step": 3}


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(bad, tmp_path):
    with pytest.raises(learning.DivergedError, match=r"step 4.*model.ckpt-2"):
        learning.train(counter(), [1.0, 1.0, 1.0, bad, 1.0], tmp_path, save_interval_steps=2)
    assert steps_saved(tmp_path) == [2]


def test_ruined_weights_are_not_saved_though_the_loss_was_finite(tmp_path):
    w = tf.Variable(0.0)
    update = learning.Update(optimizers.GradientDescent(1.0))
    step = learning.create_train_step({"w": w}, lambda x: tf.sqrt(w), update)
    with pytest.raises(learning.DivergedError, match="w is not finite"):
        learning.train(step, ONES, tmp_path, number_of_steps=1)
    assert steps_saved(tmp_path) == []


def regression():
    """A step that moves `w` to the batch's target, at the batch's rate."""
    w = tf.Variable(0.0)

    def loss(batch):
        target, rate = batch
        hastened = tf.stop_gradient(w) + rate * (w - tf.stop_gradient(w))
        return tf.abs(hastened - target) ** tf.where(rate > 1e20, 1.0, 2.0)

    return learning.create_train_step(
        {"w": w}, loss, learning.Update(optimizers.GradientDescent(1))
    )


@pytest.mark.parametrize("rate", [30.0, 1e3, 1e15, 4e33])
@pytest.mark.parametrize("limit", [3, 9], ids=["last step", "midway"])
def test_a_step_that_blows_up_leaves_the_healthy_checkpoint(tmp_path, rate, limit):
    sound, arguments = (1.0, 0.1), {"save_interval_steps": 1, "max_to_keep": 1}
    data = itertools.chain([sound, sound, (1.0, rate)], itertools.repeat(sound))
    with pytest.raises(learning.DivergedError, match=r"at step 3.*good checkpoint is .*ckpt-2\."):
        learning.train(regression(), data, tmp_path, number_of_steps=limit, **arguments)
    assert steps_saved(tmp_path) == [2]
    assert learning.train(regression(), [sound] * 20, tmp_path) < 1e-3


@pytest.mark.parametrize(
    "data",
    [[(1e7, 0.4)] * 9, [(1.0, 0.1), (40.0, 0.1)]],
    ids=["large weights that fit", "a loss that grows"],
)
def test_growth_alone_is_no_divergence(tmp_path, data):
    learning.train(regression(), data, tmp_path)
    assert steps_saved(tmp_path) == [len(data)]


DAMAGE = {
    "index cut off": lambda index, data: index.write_bytes(index.read_bytes()[:-9]),
    "data empty": lambda index, data: data.write_bytes(b""),
    "data zeroed": lambda index, data: data.write_bytes(bytes(data.stat().st_size)),
    "data missing": lambda index, data: data.unlink(),
}


def damage(folder, step, how):
    DAMAGE[how](*(folder / f"model.ckpt-{step}.{x}" for x in ("index", "data-00000-of-00001")))


@pytest.mark.parametrize("how", DAMAGE)
def test_a_run_resumes_from_before_its_damaged_checkpoints(tmp_path, how, capsys):
    learning.train(counter(), ONES, tmp_path, number_of_steps=6, save_interval_steps=2)
    for step in (4, 6):
        damage(tmp_path, step, how)
    learning.train(counter(), ONES, tmp_path, number_of_steps=6)
    assert f"Resuming from {tmp_path}/model.ckpt-2 " in capsys.readouterr().err
    assert saved(tmp_path) == {"w": -6, "global_step": 6}
    assert [line["step"] for line in logged(tmp_path)] == [1, 2, 3, 4, 5, 6]


def test_only_resuming_goes_back_and_never_to_nothing(tmp_path):
    learning.train(counter(), ONES, tmp_path, number_of_steps=2, save_interval_steps=1)
    damage(tmp_path, 2, "data empty")
    with pytest.raises(UserError, match=r"name the one before it: .*ckpt-1$"):
        checkpoints.open_checkpoint(tmp_path)
    damage(tmp_path, 1, "data empty")
    with pytest.raises(UserError, match="no whole checkpoint"):
        learning.train(counter(), ONES, tmp_path, number_of_steps=3)
