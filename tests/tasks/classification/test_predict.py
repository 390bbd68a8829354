import csv
import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import slimtrain
from slimtrain import eval_image_classifier, predict, train_image_classifier
from slimtrain.errors import UserError
from slimtrain.tasks import class_names
from tests.checkpoints.support import save
from tests.support import refusal, saved, words
from tests.tasks.classification.weights import JOB, shapes_of, under, weights_of

LOGITS = np.load(JOB / "eval_logits.npz")
COUNT = 6


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """The first images of the legacy job's validation split, whose logits are known."""
    folder = tmp_path_factory.mktemp("images")
    records = tf.data.TFRecordDataset(str(min(JOB.glob("data/*validation*"))))
    for i, record in enumerate(records.take(COUNT).as_numpy_iterator()):
        features = tf.train.Example.FromString(record).features.feature
        (folder / f"{i}.jpg").write_bytes(features["image/encoded"].bytes_list.value[0])
    return folder


@pytest.fixture(scope="module")
def run(tmp_path_factory, photos):
    folder = tmp_path_factory.mktemp("run")
    flags = {"model_name": "tiny", "dataset_dir": photos, "train_dir": folder, "seed": 1}
    flags |= {"optimizer": "sgd", "learning_rate": 0.5, "batch_size": 8, "max_number_of_steps": 40}
    train_image_classifier.main(words(flags))
    return folder


@pytest.fixture(scope="module")
def encoder():
    return slimtrain.create_encoder(None, JOB / "train_dir", batch_size=4, image_size=64)


def table(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def predicted(folder, flags, *paths):
    predict.main([*words(flags | {"output_file": folder / "new" / "x.csv"}), *map(str, paths)])
    return table(folder / "new" / "x.csv")


def test_googles_mobilenet_gives_the_originals_top_five(real, tmp_path, capfd):
    expected = json.loads((real / "imagenet/expected/mobilenet_v1_0.25_128.json").read_text())
    flags = {"checkpoint_path": real / "checkpoints/mobilenet_v1_0.25_128"}
    rows = predicted(tmp_path, flags, real / "imagenet/images")
    photos = sorted(expected["per_photo"], key=lambda photo: photo["file"])
    assert [(row["file"], int(row["rank"]), int(row["label"])) for row in rows] == [
        (str(real / "imagenet/images" / photo["file"]), rank, label)
        for photo in photos
        for rank, label in enumerate(photo["top5"], start=1)
    ]
    probabilities = [p for photo in photos for p in photo["top5_probabilities"]]
    np.testing.assert_allclose([float(r["probability"]) for r in rows], probabilities, atol=1e-4)
    log = capfd.readouterr().err
    assert "128, as the file's name says" in log
    assert "--labels_file" in log


@pytest.mark.parametrize(("decay", "key"), [(0, "logits_plain"), (0.9, "logits_ema")])
def test_a_legacy_run_under_an_outer_scope_gives_its_logits(decay, key, images, tmp_path):
    path = save(tmp_path / "net.ckpt", under("tower", saved(JOB / "train_dir")))
    (tmp_path / "labels.txt").write_text("a\nb\nc\nd\ne\n")
    flags = {"checkpoint_path": path, "image_size": 64, "moving_average_decay": decay, "top_k": 9}
    rows = predicted(tmp_path, flags | {"batch_size": 4}, images)
    expected = tf.nn.top_k(tf.nn.softmax(LOGITS[key][:COUNT]), 5)
    assert [row["name"] for row in rows] == ["abcde"[i] for i in expected.indices.numpy().ravel()]
    actual = [float(row["probability"]) for row in rows]
    np.testing.assert_allclose(actual, expected.values.numpy().ravel(), atol=1e-4)


def test_our_own_run_needs_no_other_flag(run, photos, capfd):
    paths = [str(photos / "validation" / name / "0.png") for name in ("red", "blue")]
    predict.main([f"--checkpoint_path={run}", *paths])
    lines = capfd.readouterr().out.splitlines()
    assert len(lines) == 8
    assert lines[::4] == paths
    assert [line.split()[1] for line in lines[1::4]] == ["red", "blue"]


def test_unreadable_files_are_named_and_skipped(run, photos, tmp_path, capfd, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(photos / "validation/red/0.png", '=a,"é".png')
    (tmp_path / "cut.jpg").write_bytes(b"\xff\xd8\xff")
    (tmp_path / "names").write_text("0:b\n1:g\n2:=1+1\n")
    flags = {"checkpoint_path": run, "top_k": 1, "labels_file": "names"}
    with pytest.raises(SystemExit, match="1"):
        predicted(tmp_path, flags, "cut.jpg", '=a,"é".png', "absent.png")
    log = capfd.readouterr().err
    assert all(part in log for part in ("skipping cut.jpg", "skipping absent.png", "2 of 3"))
    (row,) = table(tmp_path / "new/x.csv")
    assert list(row) == ["file", "rank", "label", "name", "probability"]
    assert (row["file"], row["name"]) == ('\'=a,"é".png', "'=1+1")


@pytest.mark.parametrize("suffix", ["csv", "npy", "npz"])
def test_an_end_point_is_written(suffix, images, tmp_path, capfd):
    path = tmp_path / f"features.{suffix}"
    flags = {"checkpoint_path": JOB / "train_dir", "image_size": 64, "end_point": "Logits"}
    predict.main([*words(flags | {"output_file": path, "batch_size": 4}), str(images)])
    assert capfd.readouterr().out == ""
    if suffix == "npy":
        values = np.load(path)
    elif suffix == "npz":
        with np.load(path) as arrays:
            values = arrays["features"]
            assert arrays["files"][1] == str(images / "1.jpg")
    else:
        assert table(path)[1]["file"] == str(images / "1.jpg")
        values = [[float(row[str(i)]) for i in range(5)] for row in table(path)]
    np.testing.assert_allclose(values, LOGITS["logits_plain"][:COUNT], atol=1e-4)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"model_name": "mobilenet_v1"}, "It is of mobilenet_v1_025"),
        ({"model_name": "lenet"}, "It is of mobilenet_v1_025"),
        ({"checkpoint_scope": "tower"}, "no net whose root scope is tower"),
        ({"checkpoint_path": ""}, "Give --checkpoint_path"),
        ({"end_point": "Conv2d_99"}, "Conv2d_9_pointwise"),
        ({"end_point": "Logits", "top_k": 2}, "--top_k has no effect"),
        ({"output_file": "x.npz"}, "ends in .csv"),
        ({"labels_file": JOB / "job.json"}, "and the checkpoint has 5"),
        ({"use_grayscale": True}, "takes 3 channels, not 1"),
    ],
)
def test_a_wrong_flag_is_refused(flags, message, images, capfd):
    flags = {"checkpoint_path": JOB / "train_dir"} | flags
    assert message in refusal(predict, [*words(flags), str(images)], capfd)


def test_no_image_is_refused(run, tmp_path, capfd):
    assert "no image file" in refusal(predict, {"checkpoint_path": run}, capfd)
    assert "no images" in refusal(predict, [f"--checkpoint_path={run}", str(tmp_path)], capfd)


def test_a_checkpoint_that_cannot_classify_is_refused(images, tmp_path, capfd):
    def message(tensors, *flags):
        path = save(tmp_path / "net.ckpt", tensors)
        output = f"--output_file={tmp_path / 'x.csv'}"
        return refusal(predict, [f"--checkpoint_path={path}", output, *flags, str(images)], capfd)

    net = weights_of(shapes_of("cifarnet"))
    renamed = {name.replace("conv2", "conv_2"): value for name, value in net.items()}
    assert "none of the registered nets" in message(renamed)
    assert "nearest: CifarNet/conv_2/weights" in message(renamed, "--model_name=cifarnet")
    assert "without its logits" in message({n: v for n, v in net.items() if "logits" not in n})
    assert "--checkpoint_scope=b/CifarNet" in message(under("a", net) | under("b", net))
    assert "not finite" in message(net | {"CifarNet/logits/biases": np.float32([np.nan] * 11)})
    assert not list(tmp_path.glob("x.csv*"))


@pytest.mark.parametrize(
    ("first", "count", "expected"), [(0, 1000, ["1", "2"]), (1, 1001, ["background", "1"])]
)
def test_imagenets_names_fit_with_or_without_a_background(first, count, expected, tmp_path):
    (tmp_path / "names").write_text("\n".join(map(str, range(first, 1001))))
    names = class_names.read(tmp_path / "names", count)
    assert (len(names), names[:2]) == (count, expected)


def test_evaluation_recognises_a_legacy_run(tmp_path):
    flags = {"checkpoint_path": JOB / "train_dir", "dataset_dir": JOB / "data"}
    eval_image_classifier.main(words(flags | {"eval_dir": tmp_path, "eval_image_size": 64}))
    assert json.loads((tmp_path / "metrics.json").read_text())["Accuracy"] == 228 / 350


def test_the_encoder_gives_what_the_logits_are_made_from(encoder, images):
    paths = sorted(images.iterdir())
    tensors, head = saved(JOB / "train_dir"), "MobilenetV1/Logits/Conv2d_1c_1x1"
    features = encoder(paths)
    assert (features.shape, features.dtype) == ((COUNT, 256), np.float32)
    logits = features @ tensors[f"{head}/weights"][0, 0] + tensors[f"{head}/biases"]
    np.testing.assert_allclose(logits, LOGITS["logits_plain"][:COUNT], atol=1e-4)
    pixels = [tf.io.decode_image(path.read_bytes(), 3).numpy() for path in paths]
    np.testing.assert_allclose(encoder(pixels), features, atol=1e-5)


def test_the_encoder_takes_any_count_and_size(encoder, tmp_path):
    batch = np.random.RandomState(0).randint(0, 256, (5, 30, 40, 3), np.uint8)
    grey = batch[0, :20, :, 0]
    Image.fromarray(grey).save(tmp_path / "grey.png")
    mixed = encoder([batch[4], grey])
    np.testing.assert_allclose(mixed[0], encoder(batch)[4], atol=1e-5)
    np.testing.assert_allclose(mixed[1], encoder([str(tmp_path / "grey.png")])[0], atol=1e-5)
    assert encoder([]).shape == encoder(batch[:0]).shape == (0, 256)


def test_the_encoder_needs_no_head_and_can_normalise(images, tmp_path):
    net = {n: v for n, v in weights_of(shapes_of("cifarnet")).items() if "logits" not in n}
    path = save(tmp_path / "net.ckpt", net)
    encode = slimtrain.create_encoder("cifarnet", path, end_point="pool2", l2_normalize=True)
    features = encode([images / "0.jpg"])
    assert features.shape == (1, 8 * 8 * 64)
    np.testing.assert_allclose(np.linalg.norm(features), 1, rtol=1e-5)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("one.jpg", r"Pass \[image\]"),
        (np.zeros((8, 8, 3), np.uint8), r"Pass \[image\]"),
        (np.zeros((1, 8, 8, 3)), "image 0 is float64"),
        (["absent.jpg"], "cannot be read:\n  absent.jpg"),
    ],
)
def test_the_encoder_refuses_what_has_no_row(encoder, argument, message):
    with pytest.raises(UserError, match=message):
        encoder(argument)


def test_a_deeper_net_is_not_taken_for_the_named_one(tmp_path):
    zeros = {name: np.zeros(shape, np.int8) for name, shape in shapes_of("resnet_v1_101").items()}
    with pytest.raises(UserError, match="It is of resnet_v1_101"):
        slimtrain.create_encoder("resnet_v1_50", save(tmp_path / "net.ckpt", zeros))
