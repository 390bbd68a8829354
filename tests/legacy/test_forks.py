"""What a fork's scripts define and pass on, which is read without running them."""

import numpy as np
import pytest
import tensorflow as tf
import yaml

from slimtrain import export_inference_graph, train_image_classifier
from slimtrain.errors import UserError
from slimtrain.legacy.code import graph_mode
from slimtrain.legacy.forks import Fork
from tests.legacy.support import write
from tests.support import refusal, saved, words

FACTORY = """
networks_map = {"small": None}
calls = []

def get_network_fn(name, num_classes, weight_decay=0.0, is_training=False, depth=4):
    def network_fn(images, rate=None):
        calls.append(dict(decay=weight_decay, training=is_training, depth=depth, rate=rate))
        with tf.variable_scope("Small"):
            x = tf.reduce_mean(slim.conv2d(images, depth, 3, scope="conv"), [1, 2])
            logits = slim.fully_connected(x, num_classes, None, scope="Logits")
            return logits, {"Predictions": slim.softmax(logits, scope="Predictions")}
    network_fn.default_image_size = 8
    return network_fn
"""
PREPROCESSING = """
def get_preprocessing(name, is_training=False, shift=0):
    return lambda image, height, width, scale=1: tf.fill([height, width, 3], shift + 1.0 * scale)
"""
CALL = "nets_factory.get_network_fn(FLAGS.model_name, data.num_classes, {})"
USUAL = {"decay": 0.5, "training": True, "depth": 4, "rate": None}


def fork_with(folder, trainer, **others):
    write(folder / "nets/nets_factory.py", FACTORY)
    write(folder / "preprocessing/preprocessing_factory.py", PREPROCESSING)
    for name, code in {"train_image_classifier": trainer, **others}.items():
        write(folder / f"{name}.py", code)
    return folder


def passed(folder, is_training=True, **flags):
    """What the fork's net gets."""
    fork = Fork(str(folder), flags)
    fork.check_flags(fork.given, ())
    net = fork.backbone("small").configured(2, 0.5, {})
    with graph_mode.tensorflow_1(graph_mode.new_graph()):
        net(tf.zeros([1, 8, 8, 3]), is_training)
    return fork.project.own(["nets", "nets_factory"]).calls[-1]


@pytest.mark.parametrize(
    ("before", "arguments", "flags", "expected"),
    [
        ("", "depth=8", {}, {"depth": 8}),
        ("", "0.25, True, 8", {}, {"decay": 0.25, "depth": 8}),
        ("", "is_training=False", {}, {"training": False}),
        ("BASE = 3\nDEPTH = 2 * BASE", "depth=DEPTH", {}, {"depth": 6}),
        ("import config", "depth=config.DEPTH", {}, {"depth": 7}),
        ("from config import DEPTH as D", "depth=D", {}, {"depth": 7}),
        ("from config import FLAGS", "depth=FLAGS.width", {}, {"depth": 9}),
        ("more = dict(depth=5)", "**more", {}, {"depth": 5}),
        (
            "N = 3\ntf.flags.DEFINE_integer('n', N, help)",
            "depth=FLAGS.n + 1",
            {"n": "5"},
            {"depth": 6},
        ),
        ("flags.DEFINE_integer(name='n', default=2, help='')", "depth=FLAGS.n", {}, {"depth": 2}),
        ("p.add_argument('--n', type=int, default=8)", "depth=FLAGS.n", {}, {"depth": 8}),
        ("p.add_argument('--n', type=int)\np.set_defaults(n=3)", "depth=args.n", {}, {"depth": 3}),
        (
            "p.add_argument('-d', '--net-depth', type=int)\nmine, _ = p.parse_known_args()",
            "depth=mine.net_depth",
            {"net-depth": "2"},
            {"depth": 2},
        ),
        (
            "p.add_argument('--thin', dest='wide', action='store_false')",
            "depth=16 if FLAGS.wide else 2",
            {"thin": True},
            {"depth": 2},
        ),
    ],
)
def test_flags_and_constants_reach_the_net(before, arguments, flags, expected, tmp_path):
    config = "DEPTH = 7\ntf.flags.DEFINE_integer('width', 9, '')"
    fork_with(tmp_path, f"{before}\n{CALL.format(arguments)}", config=config)
    assert passed(tmp_path, **flags) == USUAL | expected


def test_training_follows_the_trainer_and_inference_the_evaluator(tmp_path):
    trainer = """
    validate = nets_factory.get_network_fn(name, 2, is_training=False)
    build = nets_factory.get_network_fn(name, 2, is_training=True, depth=8)
    build(images, 0.5)
    prepare = preprocessing_factory.get_preprocessing(name, is_training=True, shift=10)
    prepare(image, size, size, scale=2)
    """
    evaluator = """
    network_fn(images, 1.0)
    image_preprocessing_fn = preprocessing_factory.get_preprocessing(name, is_training=False)
    image_preprocessing_fn(image, size, size)
    """
    fork_with(tmp_path, trainer, eval_image_classifier=evaluator)
    assert passed(tmp_path) == USUAL | {"depth": 8, "rate": 0.5}
    assert passed(tmp_path, False) == USUAL | {"training": False, "depth": 8, "rate": 1.0}
    for is_training, value in ((True, 12), (False, 1)):
        prepare = Fork(str(tmp_path), {}).preprocessing("small", is_training, False)
        assert np.unique(prepare(tf.zeros([4, 4, 3]), 2, 2, seed=[0, 0])) == [value]


@pytest.mark.parametrize(
    ("before", "arguments"),
    [
        ("", "depth=depth_for(data)"),
        ("", "depth=data.num_classes"),
        ("depth = 4\nif wide: depth = 8", "depth=depth"),
        ("more = {}\nmore['depth'] = 8", "**more"),
        ("flags.DEFINE_integer('n', 2, '')\nif wide: FLAGS.n = 8", "depth=FLAGS.n"),
        ("flags.DEFINE_integer('n', os.cpu_count(), '')", "depth=FLAGS.n"),
        (CALL.format("depth=2"), "depth=8"),
    ],
)
def test_what_only_the_script_could_tell_is_refused_with_its_line(before, arguments, tmp_path):
    fork_with(tmp_path, f"{before}\n{CALL.format(arguments)}")
    with pytest.raises(UserError, match=r"(?s)train_image_classifier.py:\d: .*`slimtrain run "):
        passed(tmp_path)


def test_the_defaults_of_argparse_apply_and_the_graph_has_the_codes_names(photos, tmp_path, capfd):
    trainer = """
    parser.add_argument("--optimizer", default="adam")
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--learning_rate", type=float, default=scaled(0.1))
    parser.add_argument("--depth", type=int, default=8)
    """
    fork = fork_with(tmp_path / "fork", trainer + CALL.format("depth=FLAGS.depth"))
    flags = {"slim_dir": fork, "model_name": "small", "dataset_dir": photos, "batch-size": 4}
    train_image_classifier.main(words(flags | {"train_dir": tmp_path, "max_number_of_steps": 1}))
    assert "computes the defaults of --learning_rate" in capfd.readouterr().err
    recorded = yaml.safe_load((tmp_path / "run.yaml").read_text())["flags"]
    assert (recorded["optimizer"], recorded["batch_size"]) == ("adam", 4)
    assert saved(tmp_path / "model.ckpt-1")["Small/conv/weights"].shape == (3, 3, 3, 8)

    flags = {"slim_dir": fork, "checkpoint_path": tmp_path, "output_file": tmp_path / "graph.pb"}
    export_inference_graph.main(words(flags))
    graph = tf.compat.v1.GraphDef.FromString((tmp_path / "graph.pb").read_bytes())
    names = [node.name for node in graph.node]
    assert names.count("Small/Logits/BiasAdd") == names.count("Small/Predictions/Reshape_1") == 1


def test_a_forks_detection_data_gets_its_line_and_the_cure(tmp_path, capfd):
    factory = """
    datasets_map = {"voc": None}

    def get_dataset(name, split_name, dataset_dir):
        items = {key: slim.tfexample_decoder.Tensor(key) for key in ("image", "object/bbox")}
        decoder = slim.tfexample_decoder.TFExampleDecoder({}, items)
        return slim.dataset.Dataset(__file__, tf.TFRecordReader, decoder, 1, {}, num_classes=2)
    """
    write(fork_with(tmp_path, "") / "datasets/dataset_factory.py", factory)
    flags = {"slim_dir": tmp_path, "model_name": "small", "dataset_name": "voc"}
    flags |= {"dataset_dir": tmp_path, "train_dir": tmp_path / "run"}
    message = refusal(train_image_classifier, flags, capfd)
    assert "dataset_factory.py:5: def get_dataset" in message
    assert "gives image, object/bbox, and no `label`" in message
    assert "`slimtrain run`" in message
