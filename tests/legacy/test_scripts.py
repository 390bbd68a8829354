"""`slimtrain run`, on whole scripts of TensorFlow 1. Each has a process to itself."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from slimtrain import __main__, tasks
from tests.legacy.support import FOLDER, write
from tests.support import ROOT, refusal


def run(*argv, cwd):
    command = [sys.executable, "-m", "slimtrain", "run", *map(str, argv)]
    variables = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """The folder that the recorded trainer has written, and its log."""
    folder = tmp_path_factory.mktemp("job")
    done = run(FOLDER / "old_trainer.py", "--out", "out", "--alsologtostderr", cwd=folder)
    assert done.returncode == 0, done.stderr
    return folder / "out", done.stderr


@pytest.mark.parametrize("part", ["in_a_session", "monitored", "by_slim", "evaluated", "frozen"])
def test_a_script_computes_what_tensorflow_1_did(part, job):
    found = json.loads((job[0] / "figures.json").read_text())
    expected = json.loads((FOLDER / "old_trainer.json").read_text())
    np.testing.assert_allclose(found[part], expected[part], rtol=0, atol=1e-5, strict=True)


def test_the_log_has_the_scripts_lines_and_no_noise(job):
    assert "global step 5: loss = 1.1163" in job[1]
    noise = ("warning", "deprecated", "cancelled", "traceback")
    assert [word for word in noise if word in job[1].lower()] == []


@pytest.mark.parametrize("path", ["frozen.pb", "train"])
def test_what_a_script_saved_runs_in_the_programs(path, job):
    pixels = np.random.RandomState(0).randint(0, 256, (24, 8, 8, 3))[:2].astype(np.float32)
    task = tasks.load(checkpoint_path=job[0] / path)
    assert str(task) == "graph, 3 classes, 8 pixels, raw preprocessing"
    expected = json.loads((FOLDER / "old_trainer.json").read_text())["frozen"]
    np.testing.assert_allclose(np.ravel(task.outputs(pixels)["probabilities"]), expected, atol=1e-5)


def test_the_arguments_folder_modules_and_status_are_the_scripts(tmp_path):
    write(tmp_path / "code/nets/__init__.py", "")
    write(tmp_path / "code/nets/beside.py", "class Settings: depth = cmp(2, 1)")
    write(tmp_path / "code/nets/small.py", "from beside import Settings")
    write(
        tmp_path / "code/train.py",
        """
        import cPickle, json, os, sys
        import numpy as np
        from tensorflow.contrib import quantize, tfprof
        from tensorflow.contrib.tensorboard.plugins import projector
        from nets import small

        pickled = cPickle.dumps(small.Settings())
        with tfprof.ProfileContext(enabled=False, profile_dir=None), tf.Session() as session:
            slim.variable("weights", [2, 3], partitioner=tf.fixed_size_partitioner(2))
            queue = tf.train.range_input_producer(3, num_epochs=1, shuffle=False).dequeue_many(3)
            session.run(tf.local_variables_initializer())
            tf.train.start_queue_runners(session)
            seen = {
                "argv": sys.argv,
                "name": __name__,
                "ragged": str(np.array([[1], [2, 3]]).dtype),
                "folders": [os.getcwd(), sys.path[0]],
                "pickled": [small.Settings.__module__, cPickle.loads(pickled).depth],
                "variables": [variable.op.type for variable in tf.global_variables()],
                "count": tfprof.model_analyzer.print_model_analysis(session.graph).total_parameters,
                "queue": session.run(queue).tolist(),
            }
        with open("seen.json", "w") as file:
            json.dump(seen, file)
        sys.exit(7)
        """,
    )
    argv = ["code/train.py", "--help", "--verbosity=x", "--", "other.py"]
    done = run(*argv, cwd=tmp_path)
    assert done.returncode == 7, done.stderr
    assert "warning" not in done.stderr.lower()
    assert json.loads((tmp_path / "seen.json").read_text()) == {
        "argv": argv,
        "name": "__main__",
        "ragged": "object",
        "folders": [str(tmp_path), str(tmp_path / "code")],
        "pickled": ["nets.beside", 1],
        "variables": ["VariableV2"] * 2,
        "count": 6,
        "queue": [0, 1, 2],
    }


def test_feeds_variables_and_closing_queues_are_as_in_tensorflow_1(tmp_path):
    code = """
    from tensorflow.python.ops import variables

    variables.Variable(0, collections=[tf.GraphKeys.LOCAL_VARIABLES])
    assert len(tf.local_variables()) == 1
    assert isinstance(tf.get_variable("a", [], use_resource=True), tf.Variable)

    fed = tf.image.random_saturation(tf.placeholder(tf.float32, [1, 4, 4, 3]), 0.5, 1.5)
    train = tf.train.MomentumOptimizer(0.1, 0.9).minimize(tf.reduce_sum(slim.conv2d(fed, 2, 3)))
    batch = tf.train.batch([tf.zeros([])], 2)
    tf.train.batch([tf.check_numerics(tf.log(0.0), "a real fault")], 2)
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        session.run(train, {fed: [[[[1, 2, 3]] * 4] * 4]})
        filling, failing = tf.train.start_queue_runners(session)
        session.run(batch)
        failing.join()
    filling.join()
    """
    done = run(write(tmp_path / "a.py", code), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("Exception in thread") == 1 and "a real fault" in done.stderr
    assert "cancelled" not in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_script_as_it_ends_python(number, tmp_path):
    code = f"from signal import *\nsignal(2, default_int_handler)\nraise_signal({number})"
    assert run(write(tmp_path / "a.py", code), cwd=tmp_path).returncode == -number


@pytest.mark.parametrize(
    ("code", "cure"),
    [
        ("tf.contrib.quantize.create_training_graph()", "slimtrain's own programs"),
        pytest.param("{}.iteritems()", "Python 2", marks=pytest.mark.slow),
        pytest.param("print 'a'", "2to3", marks=pytest.mark.slow),
        pytest.param("tf.estimator.Estimator(None)", "--net_fn", marks=pytest.mark.slow),
        pytest.param("tf.merge_all_summaries()", "as TensorFlow 1.15", marks=pytest.mark.slow),
    ],
)
def test_what_cannot_run_gets_its_line_and_the_cure(code, cure, tmp_path):
    done = run(path := write(tmp_path / "a.py", code), cwd=tmp_path)
    _, found, message = done.stderr.partition(f"error: {path}:3: {code}\n")
    assert (done.returncode, bool(found)) == (1, True), done.stderr
    assert cure in message


@pytest.mark.slow
def test_a_scripts_own_failure_has_its_own_traceback(tmp_path):
    done = run(path := write(tmp_path / "a.py", "raise KeyError(5)"), cwd=tmp_path)
    assert (done.returncode, done.stderr.splitlines()[1]) == (
        1,
        f'  File "{path}", line 3, in <module>',
    )
    assert done.stderr.endswith("KeyError: 5\n")


@pytest.mark.parametrize(
    ("argv", "cure"),
    [
        (["run"], "name a script first"),
        (["run", "train_image_classifier"], "name a script first"),
        (["run", "absent.py"], "there is no file absent.py"),
        (["train.py"], "`slimtrain run train.py`"),
    ],
)
def test_a_command_without_a_script_is_refused(argv, cure, capfd):
    assert cure in refusal(__main__, argv, capfd)
