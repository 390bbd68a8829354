"""The image size that a saved graph tells."""

import numpy as np
import pytest
import tensorflow as tf

from slimtrain import tasks
from slimtrain.errors import UserError
from slimtrain.legacy.graph_backbone import GraphBackbone
from slimtrain.legacy.graphs.saved import SavedGraph
from tests.legacy.support import FOLDER, write
from tests.legacy.test_programs import NET
from tests.tasks.classification.weights import save_net

v1 = tf.compat.v1


def conv(x, channels, padding="SAME", depth=4):
    kernel = np.random.default_rng(0).normal(size=(3, 3, channels, depth)).astype(np.float32)
    return tf.nn.conv2d(x, tf.constant(kernel, name="weights"), 2, padding)


def shapeless(path, pool, padding="SAME", channels=3):
    """Writes a frozen graph with a stride of 4, whose input has lost its shape."""
    with tf.Graph().as_default() as graph:
        x = conv(conv(v1.placeholder(tf.float32, name="input"), channels, padding), 4, padding)
        tf.nn.softmax(tf.squeeze(pool(x), [1, 2]), name="output")
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return path


def window(side):
    return lambda x: tf.nn.avg_pool2d(x, side, 2, "VALID")


@pytest.mark.parametrize(
    ("file", "sides", "flags", "expected"),
    [
        ("model.ckpt.meta", (96, 96), {}, (96, 96)),
        ("model.ckpt.meta", (96, 64), {"model_name": "mobilenet_v1_025"}, (96, 64)),
        ("model.ckpt.meta", (96, 64), {"image_size": 128}, (128, 128)),
        ("graph.pbtxt", (96, 96), {}, (96, 96)),
    ],
)
def test_a_known_net_takes_the_size_of_the_graph_beside_it(file, sides, flags, expected, tmp_path):
    save_net(tmp_path / "model.ckpt", "mobilenet_v1_025", 3)
    with tf.Graph().as_default() as graph:
        resized = tf.image.resize(v1.placeholder(tf.float32, [None, 200, 200, 3]), sides)
        conv(tf.pad(resized, [[0, 0], [1, 1], [1, 1], [0, 0]]), 3, "VALID")
        meta = v1.train.export_meta_graph().SerializeToString()
    is_text = file.endswith(".pbtxt")
    (tmp_path / file).write_bytes(str(graph.as_graph_def()).encode() if is_text else meta)
    task = tasks.load(checkpoint_path=tmp_path / "model.ckpt", **flags)
    assert str(task).startswith("mobilenet_v1_025")
    assert task.prepare(tf.zeros([9, 9, 3], tf.uint8), False, [0, 0]).shape[:2] == expected


def test_a_net_fn_takes_the_size_of_its_checkpoints_graph(tmp_path):
    file = write(tmp_path / "net.py", f"{NET}\ncolours.default_image_size = 224")
    task = tasks.load(net_fn=f"{file}:colours", checkpoint_path=FOLDER / "fed.ckpt")
    assert " 8 pixels" in str(task)


@pytest.mark.parametrize(
    ("side", "padding", "channels", "size"),
    [(4, "SAME", 3, 16), (7, "SAME", 1, 28), (8, "VALID", 3, 35), (74, "VALID", 3, 299)],
)
def test_the_pooling_window_tells_a_size_that_was_lost(side, padding, channels, size, tmp_path):
    path = shapeless(tmp_path / "graph.pb", window(side), padding, channels)
    net = GraphBackbone.between(SavedGraph.open(path))
    assert (net.image_size, net.channels, net.num_classes) == (size, channels, 4)


def test_the_queue_of_a_frozen_trainer_tells_the_size(tmp_path):
    with tf.Graph().as_default() as graph:
        queue = v1.FIFOQueue(2, [tf.int32, tf.float32], [[], [20, 12, 3]])
        tf.nn.softmax(tf.reduce_mean(conv(queue.dequeue_up_to(2)[1], 3), [1, 2]), name="output")
    (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    assert tasks.load(checkpoint_path=tmp_path / "graph.pb").model.input_shape[1:] == (20, 12, 3)


def test_a_graph_that_was_not_frozen_is_refused(tmp_path):
    meta = SavedGraph.open(FOLDER / "fed.ckpt.meta").meta
    (tmp_path / "graph.pb").write_bytes(meta.graph_def.SerializeToString())
    with pytest.raises(UserError, match="the graph in --graph"):
        tasks.load(checkpoint_path=tmp_path / "graph.pb", graph=tmp_path / "graph.pb")


def test_a_graph_that_tells_no_size_asks_for_one(tmp_path):
    path = shapeless(tmp_path / "graph.pb", lambda x: tf.reduce_mean(window(2)(x), [1, 2], True))
    with pytest.raises(UserError, match=r"Give --\w*image_size"):
        tasks.load(checkpoint_path=path)
    assert str(tasks.load(checkpoint_path=path, image_size=20)).startswith("graph, 4 classes, 20 ")


def test_a_wrong_size_is_refused_with_the_right_one(tmp_path):
    with pytest.raises(UserError, match="is for images of 16 x 16 x 3"):
        tasks.load(checkpoint_path=shapeless(tmp_path / "graph.pb", window(4)), image_size=224)
