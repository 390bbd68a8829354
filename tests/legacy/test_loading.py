"""`load`: old files import as they did, apart from all else, and say what cannot run."""

import sys

import numpy as np
import pytest
import tensorflow as tf
from absl import flags

from slimtrain import legacy
from slimtrain.errors import UserError
from slimtrain.legacy.code import importer
from tests.legacy.support import HEAD, IMAGES, net_of, write


@pytest.mark.parametrize(
    "line",
    [
        "from tensorflow.contrib.slim import conv2d as it",
        "from tensorflow.contrib import slim; it = slim.layers.conv2d",
        "import tensorflow.contrib.slim as s; it = s.conv2d",
        "import tensorflow.contrib.layers; it = tensorflow.contrib.layers.conv2d",
        "from tensorflow.contrib.layers import *; it = convolution2d",
        "from tensorflow.contrib.layers.python.layers import layers; it = layers.conv2d",
        "from tensorflow.contrib.layers.python.layers.layers import conv2d as it",
        "from tensorflow.contrib.slim.nets import vgg; it = vgg.layers.conv2d",
        "from tensorflow.contrib.slim.python.slim.nets.vgg import layers; it = layers.conv2d",
        "from tensorflow.contrib.framework.python.ops.arg_scope import arg_scope as a\n"
        "it = a is slim.arg_scope and slim.conv2d",
        "import tensorflow.compat.v1 as v1; v1.disable_v2_behavior(); it = v1.contrib.slim.conv2d",
        "import tf_slim; it = tf_slim.conv2d",
    ],
)
def test_each_path_to_slim_leads_to_the_same_layers(line, tmp_path):
    module = legacy.load(write(tmp_path / "net.py", line))
    assert module.it is module.slim.conv2d


@pytest.mark.parametrize(
    ("file", "neighbour", "line"),
    [
        ("net.py", "datasets.py", "import datasets as it"),
        ("net.py", "nets/deep/utils.py", "import nets.deep.utils; it = nets.deep.utils"),
        ("nets/net.py", "nets/utils.py", "from nets import utils as it"),
        ("nets/net.py", "nets/utils.py", "from . import utils as it"),
        ("nets/net.py", "config.py", "import config as it"),
        ("a/net.py", "b/x.py", "import sys; sys.path.append('../b'); import x as it"),
        ("net.py", "nets/x.py", "import importlib; it = importlib.import_module('nets.x')"),
    ],
)
@pytest.mark.parametrize("has_packages", [False, True])
def test_neighbours_are_found_and_are_old_code_too(file, neighbour, line, has_packages, tmp_path):
    for path in (write(tmp_path / file, line), write(tmp_path / neighbour, "")):
        if has_packages and path.parent != tmp_path:
            (path.parent / "__init__.py").touch()
    module = legacy.load(tmp_path / file)
    assert (module.it.__file__, module.it.slim) == (str(tmp_path / neighbour), module.slim)


def test_a_folder_that_anyone_can_write_to_is_not_searched(tmp_path):
    write(tmp_path / "planted.py", "raise SystemExit")
    tmp_path.chmod(0o1777)
    write(tmp_path / "mine" / "__init__.py", "")
    assert "No module" in repr(
        legacy.load(write(tmp_path / "mine/net.py", "import planted")).planted
    )


def test_the_names_of_the_time_are_there(tmp_path):
    code = """
    import collections, numpy as np
    tf.app.flags.DEFINE_integer("depth", 1, "")
    tf.flags.DEFINE_float("rate", 0.5, "")
    from absl.flags import FLAGS
    found = [np.int(2.5), np.product([2, 3]), list(xrange(2)), tf.__version__[:4],
             isinstance([], collections.Iterable), FLAGS.depth, FLAGS.rate, FLAGS.of_the_trainer]
    found += [tf.get_variable("half", [4 / 2]).shape[0].value]
    """
    module = legacy.load(write(tmp_path / "a.py", code), flags={"depth": "3", "of_the_trainer": 4})
    assert module.found == [2, 6, [0, 1], "1.15", True, 3, 0.5, 4, 2]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (
            "from tensorflow.python.framework import graph_util as g\n"
            "it = g.convert_variables_to_constants is tf.graph_util.convert_variables_to_constants",
            True,
        ),
        ("from tensorflow.python.util import nest; it = nest.is_sequence([])", True),
        ("it = slim.metrics.confusion_matrix is tf.confusion_matrix", True),
        ("it = tf.estimator.EstimatorSpec('eval', loss=2, eval_metric_ops={}).loss", 2),
        # The figures are those of SciPy 1.2.1.
        ("from scipy import misc; it = misc.imresize(a, (1, 2))", [[60, 130]]),
        (
            "from scipy import misc; it = [misc.imresize(a, x).shape for x in (2.0, 50)]",
            [(4, 6), (1, 1)],
        ),
        ("import scipy.misc; it = scipy.misc.imrotate(a, 180)", [[255, 128, 96], [64, 32, 0]]),
        (
            "from scipy.misc import *; imsave(png, a); it = imread(png)",
            [[0, 32, 64], [96, 128, 255]],
        ),
        ("from scipy.spatial.distance import cityblock; it = cityblock(*a)", 12),
    ],
)
def test_what_libraries_have_moved_or_dropped_is_there(code, expected, tmp_path):
    head = f"{HEAD}a, png = [[0.0, 1, 2], [3, 4, 8]], __file__ + '.png'\n"
    assert np.array_equal(legacy.load(write(tmp_path / "a.py", code, head)).it, expected)


@pytest.mark.parametrize(
    ("code", "cure"),
    [
        ("tf.control_dependencies([(tf.no_op(), tf.no_op())])", "tf.nest.flatten"),
        ("import scipy; scipy.interpolate.interp1d([0, 0, 1], [0, 1, 2], 'slinear')", '"linear"'),
    ],
)
def test_what_libraries_now_refuse_gets_the_cure(code, cure, tmp_path):
    with pytest.raises(UserError, match=cure):
        legacy.load(write(tmp_path / "a.py", code))


def test_nothing_leaks_even_when_the_code_fails(tmp_path):
    code = """
    import sys, utils, numpy as np
    sys.path.append("elsewhere")
    tf.disable_v2_behavior()
    tf.flags.DEFINE_string("leaked", "", "")
    tf.leaked = np.leaked = 1
    def net(images, is_training):
        with slim.arg_scope([slim.conv2d], stride=2):
            raise RuntimeError("late")
    """
    write(tmp_path / "utils.py", "")
    path, argv = list(sys.path), list(sys.argv)
    with pytest.raises(UserError, match="RuntimeError: late"):
        net_of(tmp_path, code)
    assert (sys.path, sys.argv) == (path, argv)
    assert not {"utils", "tf_slim", "tf_keras", "tensorflow.contrib"} & sys.modules.keys()
    assert not any(
        hasattr(m, n) for m in (tf, tf.compat.v1, np) for n in ("leaked", "contrib", "int")
    )
    assert "leaked" not in flags.FLAGS
    assert tf.executing_eagerly()
    assert tf.compat.v1.control_flow_v2_enabled()
    assert type(tf.TensorShape([1])[0]) is int
    assert (
        net_of(tmp_path / "b", "def net(x, _): return slim.conv2d(x, 1, 1)")(IMAGES).shape[1] == 8
    )


def test_what_is_missing_may_be_imported_if_the_net_does_without(tmp_path):
    code = """
    import no_such_library.part as part
    from os import no_such_name
    from tensorflow.contrib import seq2seq
    try:
        from tensorflow.contrib.no_such_part import sign
    except ImportError:
        sign = -1

    class Unused(seq2seq.Decoder):
        pass

    def net(images, is_training, method=part.LINEAR):
        return sign * images
    """
    np.testing.assert_array_equal(net_of(tmp_path, code)(IMAGES), -IMAGES)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("tf.Session().run(x)", "`Session` starts a session"),
        ("slim.learning.train(tf.no_op(), None)", "`Supervisor` starts a session"),
        ("tf.train.shuffle_batch([x], 2, 9, 1)", "queue runner"),
        ("tf.train.start_queue_runners()", "queue runner"),
        ("x += tf.FIFOQueue(1, [tf.float32]).dequeue()", "only a session keeps"),
        ("tf.contrib.seq2seq.dynamic_decode(x)", "`tf.contrib.seq2seq` is not among"),
        ("tf.contrib.layers.sparse_column_with_keys(x)", "is not among"),
        ("import no_such_library; no_such_library.f()", "Install it"),
        ("x += tf.placeholder(tf.float32)", "needs this placeholder"),
        ("x += tf.get_variable('a' if is_training else 'b', [])", "could never learn"),
        ("x += tf.get_variable('a', [], constraint=lambda a: a * x)", "of it alone"),
        ("slim.conv2d(x)", "TypeError: "),
        ("print 'hello'", "2to3"),
    ],
)
def test_what_cannot_run_gets_its_file_its_line_and_the_page(line, reason, tmp_path):
    with pytest.raises(UserError) as refusal:
        net_of(tmp_path, f"def net(x, is_training):\n    {line}\n    return x")
    place, message = str(refusal.value).split("\n")
    assert place == f"{tmp_path / 'net.py'}:4: {line}"
    assert reason in message
    assert message.endswith("See docs/legacy.md#what-cannot-run.")


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(importer, "_slim", importer._slim.__wrapped__)
    monkeypatch.setitem(sys.modules, "tf_slim", None)
    with pytest.raises(UserError, match=r'(?s)net.py:2: .*pip install "\.\[legacy\]"'):
        legacy.load(write(tmp_path / "net.py", ""))
