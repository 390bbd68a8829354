"""The programs on a net of old code, on a fork of slim, and on saved graphs."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
import yaml
from PIL import Image

import slimtrain
from slimtrain import (
    eval_image_classifier,
    export_inference_graph,
    inspect_checkpoint,
    predict,
    tasks,
    train_image_classifier,
)
from slimtrain.errors import UserError
from tests.legacy.support import FOLDER, IMAGES, assert_close, figures, write
from tests.support import assert_same_tensors, logged, refusal, saved, words

NET = """
def colours_arg_scope(weight_decay=0.0):
    with slim.arg_scope([slim.conv2d], normalizer_fn=slim.batch_norm,
                        weights_regularizer=slim.l2_regularizer(weight_decay)) as scope:
        return scope

def colours(images, num_classes=1000, is_training=False, depth=4):
    with slim.arg_scope([slim.batch_norm, slim.dropout], is_training=is_training):
        x = slim.conv2d(images, depth, 3, 2, scope="Net/conv")
        points = {"conv": x}
        x = slim.dropout(tf.reduce_mean(x, [1, 2]), 0.9)
    if is_training and depth == 6:
        points["AuxLogits"] = slim.fully_connected(x, num_classes, None, scope="Net/Aux")
    return slim.fully_connected(x, num_classes, None, scope="Net/logits"), points

colours.default_image_size = 8

def sizeless(images, num_classes, is_training):
    return images

def other(images, phase_train):
    return images
"""
FORK = {
    "nets/colours.py": NET,
    "nets/nets_factory.py": """
    from nets import colours
    networks_map = {"lenet": colours.colours}

    def get_network_fn(name, num_classes, weight_decay=0.0, is_training=False, width=1):
        def network_fn(images):
            with slim.arg_scope(colours.colours_arg_scope(weight_decay)):
                return networks_map[name](images, num_classes, is_training, depth=2 * width)
        network_fn.default_image_size = 8
        return network_fn
    """,
    "preprocessing/preprocessing_factory.py": """
    from tensorflow.python.ops import control_flow_ops as flow
    FLAGS = tf.app.flags.FLAGS

    def get_preprocessing(name, is_training=False):
        if name != "lenet":
            raise ValueError(name)

        def preprocess(image, height, width):
            x = tf.image.resize_images(image, [height, width]) / FLAGS.white
            if is_training:
                choice = tf.random_uniform([], maxval=3, dtype=tf.int32)
                sides = [flow.switch(x, tf.equal(choice, i))[1] + i / 99 for i in range(3)]
                x = flow.merge(sides)[0]
                for _ in range(2):
                    x = flow.merge([flow.switch(x, choice < 3)[1]])[0]
            return x
        return preprocess
    """,
    "datasets/dataset_factory.py": """
    datasets_map = {"paints": None}

    def get_dataset(name, split_name, dataset_dir):
        features = {"png": tf.FixedLenFeature((), tf.string),
                    "one_based": tf.FixedLenFeature((), tf.int64),
                    "image/format": tf.FixedLenFeature((), tf.string, "png")}
        decoding = slim.tfexample_decoder
        label = decoding.ItemHandlerCallback(["one_based"], lambda x: x["one_based"] - 1)
        handlers = {"image": decoding.Image("png"), "label": label}
        return slim.dataset.Dataset(
            "%s/%s.bin" % (dataset_dir, split_name), tf.TFRecordReader,
            decoding.TFExampleDecoder(features, handlers), {"train": 24, "val": 15}[split_name], {},
            num_classes=3, labels_to_names=dict(enumerate(["blue", "green", "red"])))
    """,
    "train_image_classifier.py": """
    tf.app.flags.DEFINE_integer("multiplier", 1, "")
    tf.app.flags.DEFINE_float("white", 255.0, "")
    tf.app.flags.DEFINE_boolean("focal_loss", False, "")
    tf.app.flags.DEFINE_float("label_smoothing", 0.05, "")
    raise SystemExit(nets_factory.get_network_fn(FLAGS.model_name, 3, width=FLAGS.multiplier))
    """,
}
TRAINING = {"batch_size": 8, "optimizer": "momentum", "learning_rate": 0.1, "seed": 1}


@pytest.fixture(scope="module")
def net_fn(tmp_path_factory):
    return f"{write(tmp_path_factory.mktemp('code') / 'net.py', NET)}:colours"


@pytest.fixture(scope="module")
def run(net_fn, photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    flags = {"dataset_dir": photos, "train_dir": folder, "max_number_of_steps": 30}
    tasks.train("classification", net_fn=net_fn, model_options={"depth": 6}, **TRAINING | flags)
    return folder


@pytest.fixture(scope="module")
def fork(photos, tmp_path_factory):
    """The flags of a fork, whose data is the photos as records of its own kind."""
    folder = tmp_path_factory.mktemp("fork")
    for name, code in FORK.items():
        write(folder / name, code)
    for split, source in (("train", "train"), ("val", "validation")):
        with tf.io.TFRecordWriter(str(folder / f"{split}.bin")) as writer:
            for label, colour in enumerate(sorted((photos / source).iterdir()), 1):
                for path in sorted(colour.iterdir()):
                    example = tf.train.Example()
                    example.features.feature["png"].bytes_list.value.append(path.read_bytes())
                    example.features.feature["one_based"].int64_list.value.append(label)
                    writer.write(example.SerializeToString())
    return {"slim_dir": folder, "dataset_name": "paints", "dataset_dir": folder}


@pytest.fixture(scope="module")
def picture(tmp_path_factory):
    """The first of the images of the figures, as a file."""
    path = tmp_path_factory.mktemp("picture") / "0.png"
    Image.fromarray(np.rint((IMAGES[0] + 1) * 127.5).astype(np.uint8)).save(path)
    return path


def test_a_net_fn_trains_with_its_arg_scope_and_auxiliary_head_and_scores(
    run, net_fn, photos, tmp_path
):
    tensors, last = saved(run / "model.ckpt-30"), logged(run)[-1]
    assert tensors["Net/conv/weights"].shape == (3, 3, 3, 6)
    assert "Net/conv/BatchNorm/moving_mean/Uncalibrated" in tensors
    assert last["total_loss"] > last["cross_entropy"] + last["aux_loss"]
    scores = tasks.evaluate(
        net_fn=net_fn, checkpoint_path=run, dataset_dir=photos, eval_dir=tmp_path
    )
    assert scores["Accuracy"] == 1


def test_code_runs_only_when_the_command_line_names_it(run, net_fn, picture, tmp_path, capfd):
    cure = "Add --net_fn=net.py:colours"
    assert cure in refusal(predict, [f"--checkpoint_path={run}", str(picture)], capfd)
    assert cure in refusal(train_image_classifier, {"train_dir": run}, capfd)
    again = {"config": run / "run.yaml", "train_dir": tmp_path / "again", "dry_run": True}
    assert cure in refusal(train_image_classifier, again, capfd)
    for name in ("net_fn", "slim_dir"):
        (tmp_path / "flags.yaml").write_text(yaml.safe_dump({name: net_fn}))
        message = refusal(train_image_classifier, {"config": tmp_path / "flags.yaml"}, capfd)
        assert "only the command line may" in message


def test_an_old_checkpoint_tells_a_net_fn_its_classes_and_gives_features(net_fn):
    flags = {"net_fn": net_fn, "checkpoint_path": FOLDER / "fed.ckpt"}
    probabilities = tasks.load(**flags).outputs(IMAGES)["probabilities"]
    assert_close(probabilities, figures("classifier/")["probabilities"])
    maps, pooled = (tasks.load(**flags, end_point=name) for name in ("conv", "features"))
    assert list(slimtrain.get_variables(maps.model))[-1] == "Net/conv/BatchNorm/moving_variance"
    means = np.reshape(maps.outputs(IMAGES)["features"], (4, 16, 4)).mean(1)
    assert_close(pooled.outputs(IMAGES)["features"], means)


def test_the_preset_finds_the_head_of_a_net_fn(run, net_fn, photos, tmp_path, capfd):
    shutil.copytree(
        photos / "validation", data := tmp_path / "data", ignore=shutil.ignore_patterns("red")
    )
    flags = {"net_fn": net_fn, "model_options": "depth=6", "checkpoint_path": run, "dry_run": True}
    flags |= {"dataset_dir": data, "train_dir": tmp_path / "run", "preset": "finetune"}
    train_image_classifier.main(words(flags))
    assert "--checkpoint_exclude_scopes=Net/logits,Net/Aux " in "".join(capfd.readouterr())


@pytest.mark.parametrize(
    ("function", "flags", "cure"),
    [
        ("colors", {}, "The nearest: colours"),
        ("other", {}, "must take the images, `num_classes` and `is_training`"),
        ("sizeless", {}, "which arg scope is sizeless built in?"),
        ("sizeless:colours_arg_scope", {}, "Give --train_image_size"),
        (
            "sizeless:colours_arg_scope",
            {"train_image_size": 8, "labels_offset": -1},
            "must return the logits",
        ),
        ("colours", {"model_name": "lenet"}, "Leave one of them out"),
        ("colours", {"quantize_delay": 0}, "cannot be quantised"),
        ("colours", {"num_classes": 3}, "The classes are counted"),
        ("colours", {"num_samples": 3}, "--num_examples"),
    ],
)
def test_a_mistake_with_a_net_fn_is_named(function, flags, cure, net_fn, photos, tmp_path, capfd):
    flags = flags | {"net_fn": net_fn.replace(":colours", f":{function}"), "dataset_dir": photos}
    assert cure in refusal(
        train_image_classifier, flags | {"train_dir": tmp_path, "dry_run": True}, capfd
    )


def test_a_forks_command_line_runs_with_its_net_preprocessing_data_and_flags(fork, tmp_path, capfd):
    own = {"model_name": "lenet", "multiplier": 3, "white": 128, "num_classes": 3}
    flags = TRAINING | fork | own | {"train_dir": tmp_path / "run", "max_number_of_steps": 30}
    train_image_classifier.main([*words(flags), "--nofocal_loss"])
    assert saved(tmp_path / "run/model.ckpt-30")["Net/conv/weights"].shape == (3, 3, 3, 6)
    record = yaml.safe_load((tmp_path / "run/run.yaml").read_text())
    assert (record["class_names"], record["flags"]["label_smoothing"]) == (
        ["blue", "green", "red"],
        0.05,
    )

    trained = {"checkpoint_path": tmp_path / "run", "eval_dir": tmp_path}
    eval_image_classifier.main(words(fork | trained))
    assert json.loads((tmp_path / "metrics.json").read_text())["Accuracy"] == 1
    task = tasks.load(slim_dir=fork["slim_dir"], checkpoint_path=tmp_path / "run")
    white = tf.fill([5, 5, 3], np.uint8(64))
    assert np.unique(task.prepare(white, False, tf.zeros(2, tf.int64))).tolist() == [0.5]
    shifts = [
        [float(task.prepare(white, True, tf.constant([n, 0]))[0, 0, 0]) for n in range(12)]
        for _ in "ab"
    ]
    assert shifts[0] == shifts[1]
    assert len(set(shifts[0])) == 3

    del (
        flags["slim_dir"],
        flags["dataset_name"],
        flags["multiplier"],
        flags["white"],
        flags["num_classes"],
    )
    assert "Add --slim_dir" in refusal(train_image_classifier, flags, capfd)
    assert "Add --slim_dir" in refusal(
        eval_image_classifier, trained | {"model_name": "lenet"}, capfd
    )


@pytest.mark.parametrize(
    ("flags", "cure"),
    [
        ({"focal_loss": True}, "only its own scripts read it"),
        ({"batch_sise": 3}, "The nearest: batch_size"),
        ({"multiplier": "many"}, "--multiplier=many"),
        ({"num_classes": 5}, "there are 3 classes"),
        ({"dataset_split_name": "dev"}, "dataset_factory.py:"),
        ({"dataset_dir": FOLDER}, "no such file is there"),
        ({"slim_dir": FOLDER}, "has no nets/nets_factory.py"),
    ],
)
def test_a_mistake_with_a_fork_is_named(flags, cure, fork, tmp_path, capfd):
    flags = fork | {"model_name": "lenet", "train_dir": tmp_path, "dry_run": True} | flags
    assert cure in refusal(train_image_classifier, flags, capfd)


def test_a_forks_net_exports_without_weights(fork, tmp_path):
    flags = fork | {"model_name": "lenet", "output_file": tmp_path / "graph.pb", "dataset_dir": ""}
    export_inference_graph.main(words(flags))
    graph = tf.compat.v1.GraphDef.FromString((tmp_path / "graph.pb").read_bytes())
    (biases,) = [node for node in graph.node if node.name == "Net/logits/biases"]
    assert biases.attr["shape"].shape.dim[0].size == 3


@pytest.mark.parametrize("file", ["one_row.pb", "queued.ckpt.meta"])
def test_the_programs_run_a_graph(file, capfd):
    task = tasks.load(checkpoint_path=FOLDER / file)
    assert "does not show how its pixels are scaled" in capfd.readouterr().err
    assert str(task) == "graph, 3 classes, 8 pixels, inception preprocessing"
    assert_close(task.outputs(IMAGES)["probabilities"], figures("classifier/")["probabilities"])


def test_a_graph_that_takes_pixels_gets_them_and_encodes_and_exports(picture, tmp_path):
    (answer,) = tasks.predict(images=picture, checkpoint_path=FOLDER / "pixels.pb")
    assert_close(
        answer.outputs["probabilities"], figures("classifier/")["probabilities"][0], tolerance=2e-3
    )
    assert slimtrain.create_encoder(None, FOLDER / "pixels.pb")([picture] * 3).shape == (3, 4)
    flags = {"checkpoint_path": FOLDER / "one_row.pb", "output_file": tmp_path / "net.tflite"}
    assert tasks.export(**flags, format="tflite").gap < 1e-5


def test_a_new_head_trains_on_a_graph_and_the_rest_stays(photos, tmp_path):
    graph = shutil.copy(FOLDER / "one_row.pb", tmp_path)
    flags = {"dataset_dir": photos, "train_dir": tmp_path / "run", "max_number_of_steps": 60}
    tasks.train(
        "classification", checkpoint_path=graph, trainable_scopes="new_head", **TRAINING | flags
    )
    stored, tensors = saved(FOLDER / "fed.ckpt"), saved(tmp_path / "run/model.ckpt-60")
    body = {name: value for name, value in tensors.items() if name.startswith("Net/")}
    assert_same_tensors(body, {name: stored[name] for name in body})
    assert len(body) == 4
    moved = shutil.move(graph, tmp_path / "moved.pb")
    scoring = {"checkpoint_path": tmp_path / "run", "dataset_dir": photos, "eval_dir": tmp_path}
    with pytest.raises(UserError, match="Name it in --graph"):
        tasks.evaluate(**scoring)
    tasks.train("classification", graph=moved, **TRAINING | flags | {"max_number_of_steps": 61})
    tasks.export(checkpoint_path=tmp_path / "run", output_file=tmp_path / "export.pb")
    assert bytes(tmp_path) not in (tmp_path / "export.pb").read_bytes()
    assert tasks.evaluate(**scoring | {"checkpoint_path": tmp_path / "export.pb"})["Accuracy"] == 1


def test_a_known_net_stands_for_a_graph_only_if_it_computes_the_same(tiny_run, tmp_path):
    flags = {"checkpoint_path": tiny_run, "output_file": tmp_path / "tiny.pb", "batch_size": 1}
    tasks.export(**flags)

    def extended(name, finish):
        with tf.Graph().as_default() as graph:
            exported = tf.compat.v1.GraphDef.FromString((tmp_path / "tiny.pb").read_bytes())
            tf.import_graph_def(exported, name="")
            tf.nn.softmax(finish(graph.get_tensor_by_name("Tiny/Logits:0")), name="final")
        kept = tf.compat.v1.graph_util.extract_sub_graph(graph.as_graph_def(), ["final"])
        (tmp_path / name).write_bytes(kept.SerializeToString())
        return tmp_path / name

    same = tasks.load(checkpoint_path=extended("same.pb", tf.identity))
    assert str(same).startswith("tiny, 3 classes, 10 pixels")
    assert str(tasks.load(checkpoint_path=extended("negated.pb", tf.negative))).startswith(
        "graph, 3 "
    )
    retrained = extended("retrained.pb", lambda x: x @ tf.ones([3, 6]))
    assert str(tasks.load(checkpoint_path=retrained)).startswith("graph, 6 classes, 10 pixels")
    with pytest.raises(UserError, match="leave out --model_name"):
        tasks.load(checkpoint_path=retrained, model_name="tiny")


def test_inspection_lists_a_graphs_inputs_and_outputs(capfd):
    inspect_checkpoint.main([f"--checkpoint_path={FOLDER / 'fed.ckpt'}", "--json"])
    graph = json.loads(capfd.readouterr().out)["graph"]
    assert graph["inputs"] == [{"name": "images", "dtype": "float32", "shape": [None, 8, 8, 3]}]
    assert [port["name"] for port in graph["feeds"]] == ["Placeholder_1"]
    assert [port["name"] for port in graph["outputs"]] == ["Net/Predictions/Reshape_1"]
    inspect_checkpoint.main([f"--checkpoint_path={FOLDER / 'queued.ckpt'}"])
    assert "input batch float32 [6,8,8,3]" in " ".join(capfd.readouterr().out.split())


def test_real_graphs_keep_their_own_head_and_size(real):
    graphs = real / "graphs"
    retrained = tasks.load(
        checkpoint_path=graphs / "retrained_graph.pb", labels_file=graphs / "retrained_labels.txt"
    )
    assert str(retrained) == "graph, 6 classes, 128 pixels, inception preprocessing"
    assert retrained.targets.names[0] == "61326 scratch mark"
    assert "mobilenet_v1_025, 1,001 classes, 128 pixels" in str(
        tasks.load(checkpoint_path=graphs / "frozen_graph.pb")
    )


def test_a_trainers_graph_with_batch_norm_and_dropout_predicts_by_its_statistics(picture, tmp_path):
    v1, kernel = tf.compat.v1, np.float32(np.eye(3).reshape(1, 1, 3, 3))
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.FIFOQueue(2, [tf.float32], [[4, 8, 8, 3]]).dequeue()
        x = tf.nn.conv2d(x, v1.Variable(kernel, name="weights"), 1, "SAME")
        x, *moments = v1.nn.fused_batch_norm(x, tf.ones(3), tf.zeros(3), epsilon=1.0)
        for value, start in zip(moments, ([1.0, 0, 0], [3.0] * 3), strict=True):
            moving = v1.Variable(start, trainable=False, use_resource=False)
            v1.add_to_collection("update_ops", v1.assign_sub(moving, (moving - value) * 0.01))
        x = v1.nn.dropout(tf.reduce_mean(x, [1, 2]), rate=0.5)
        tf.nn.softmax(x @ v1.Variable(kernel[0, 0], name="logits"))
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(tmp_path / "model.ckpt"))
    flags = {"checkpoint_path": tmp_path, "preprocessing_name": "unit"}
    (answer,) = tasks.predict(images=picture, **flags)
    means = np.mean(Image.open(picture), (0, 1)) / 255
    assert_close(answer.outputs["logits"], (means - [1, 0, 0]) / 2)
