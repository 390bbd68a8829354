"""What went wrong for slim's users, by its issue tracker: a test for each kind of fault."""

import csv
import json
import re
import shlex
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from examples import make_shapes
from slimtrain import (
    checkpoints,
    eval_image_classifier,
    eval_segmentation,
    train_image_classifier,
    train_segmentation,
)
from slimtrain.learning.recalibration import PENDING, RAW_SUFFIX
from tests import tiny
from tests.checkpoints.support import save
from tests.datasets.support import encode, record, write_records
from tests.export.support import (
    exported,
    logits_of,
    read_graph,
    run_graph,
    run_tflite,
    tensor_types,
)
from tests.support import assert_same_tensors, logged, reference, refusal, saved, words
from tests.tasks.classification.weights import JOB, under
from tests.tasks.segmentation import support as segmenting

# Blue, green and red, as the `lenet` preprocessing of `tiny_run` gives them to the net.
PATCHES = np.float32([np.full((10, 10, 3), rgb) / 128 - 1 for rgb in tiny.COLOURS.values()])
AS_TRAINED = {"preprocessing_name": "lenet", "train_image_size": 10}


@pytest.fixture
def flags(tiny_flags, tmp_path):
    """Of a new run that stops once it has saved its first weights."""
    quick = {"max_number_of_steps": 0, "recalibrate_batch_norm": False}
    return tiny_flags | quick | {"train_dir": tmp_path / "run"}


@pytest.fixture
def train(flags, capfd):
    """Trains, and returns the log."""

    def train(**changes):
        capfd.readouterr()
        train_image_classifier.main(words(flags | changes))
        return capfd.readouterr().err

    return train


@pytest.fixture
def evaluate(photos, tmp_path):
    def evaluate(checkpoint, **changes):
        places = {"checkpoint_path": checkpoint, "dataset_dir": photos, "eval_dir": tmp_path}
        eval_image_classifier.main(words(places | changes))
        return json.loads((tmp_path / "metrics.json").read_text())

    return evaluate


def cure(message, name):
    """Returns the flag that a message tells the user to add."""
    return {name: shlex.split(re.search(rf"--{name}=(\S+?)\.?(\s|$)", message)[1])[0]}


def rows(path):
    return list(csv.reader(path.read_text().splitlines()))


def test_slims_command_line_runs_unchanged(tmp_path):
    job = shutil.copytree(JOB, tmp_path / "job")
    case = reference(JOB / "job.json")["evals"][0]
    command = [sys.executable, "-m", "slimtrain.eval_image_classifier", "--alsologtostderr"]
    result = subprocess.run(command + words(case["flags"]), cwd=job, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert f"({case['correct']} of {case['examples']} right)" in result.stdout


def test_another_class_count_names_the_variables_both_counts_and_the_flag(
    tiny_run, flags, train, tmp_path, capfd
):
    two = tiny.write_photos(tmp_path / "two", colours={"dark": (9, 9, 9), "light": (240,) * 3})
    changes = {"dataset_dir": two, "checkpoint_path": tiny_run}
    message = refusal(train_image_classifier, flags | changes, capfd)
    assert "Tiny/Logits/weights  checkpoint [6,3]  model [6,2]" in message
    assert re.search(r"has 3 classes and the \w+ has 2", message)
    train(**changes, **cure(message, "checkpoint_exclude_scopes"))
    assert saved(flags["train_dir"])["Tiny/Logits/biases"].shape == (2,)


def test_a_short_run_is_recalibrated_and_lagging_statistics_get_a_warning(
    train, evaluate, tmp_path, capfd
):
    changes = {"model_options": "batch_norm_decay=0.9997", "preprocessing_name": "vgg"}
    changes |= {"train_image_size": 16, "max_number_of_steps": 30}
    assert "Recalibrating" in train(**changes, recalibrate_batch_norm=True)
    assert evaluate(tmp_path / "run")["Accuracy"] == 1
    assert "statistics lag" not in capfd.readouterr().err

    assert "Recalibrating" not in train(**changes, train_dir=tmp_path / "legacy")
    (tmp_path / "legacy" / "run.yaml").unlink()
    changes = {"model_name": "tiny", "eval_image_size": 16, "preprocessing_name": "vgg"}
    changes["model_options"] = "batch_norm_decay=0.9997"
    assert evaluate(tmp_path / "legacy", **changes)["Accuracy"] < 1
    warning = capfd.readouterr().err
    assert "statistics lag" in warning

    advised = cure(warning, "checkpoint_path") | cure(warning, "max_number_of_steps")
    changes["train_image_size"] = changes.pop("eval_image_size")
    train(**changes, **advised, train_dir=tmp_path / "copy", recalibrate_batch_norm=True)
    assert evaluate(tmp_path / "copy")["Accuracy"] == 1


def test_a_checkpoint_from_the_middle_of_a_run_scores_as_it_validated(
    flags, train, evaluate, photos, tmp_path, capfd
):
    changes = {"model_options": "batch_norm_decay=0.9997", "preprocessing_name": "vgg"}
    changes |= {"train_image_size": 16, "recalibrate_batch_norm": True}
    train(**changes, max_number_of_steps=31, eval_every_n_steps=30, save_interval_steps=30)
    folder = flags["train_dir"]
    validated = next(line for line in logged(folder) if "validation/Accuracy" in line)
    assert evaluate(folder / "model.ckpt-30")["Accuracy"] == validated["validation/Accuracy"] == 1

    # What a kill leaves between a signal's save and its recalibration.
    whole = saved(folder)
    raw = {n: whole.get(n + RAW_SUFFIX, whole[n]) for n in whole if not n.endswith(RAW_SUFFIX)}
    with checkpoints.CheckpointWriter(folder) as writer:
        writer.save(31, raw | {PENDING: True})
    places = {"checkpoint_path": folder, "dataset_dir": photos, "eval_dir": tmp_path}
    message = refusal(eval_image_classifier, places, capfd)
    train(**changes, **cure(message, "max_number_of_steps"))
    assert_same_tensors(saved(folder), whole)


def test_each_form_of_a_checkpoints_path_is_accepted_after_a_move(tiny_run, evaluate, tmp_path):
    moved = shutil.copytree(tiny_run, tmp_path / "moved")
    (moved / "checkpoint").write_text('model_checkpoint_path: "/was/here/model.ckpt-40"\n')
    (moved / "model.ckpt-40.meta").touch()
    suffixes = (".index", ".meta", ".data-00000-of-00001")
    for path in (moved, *(moved / f"model.ckpt-40{suffix}" for suffix in suffixes)):
        metrics = evaluate(path)
        assert (metrics["checkpoint"], metrics["Accuracy"]) == (f"{moved}/model.ckpt-40", 1)


def test_another_scope_or_net_shows_the_nearest_names_and_the_renaming(
    tiny_run, flags, train, tmp_path, capfd
):
    path = save(tmp_path / "theirs.ckpt", under("teacher", saved(tiny_run)))
    message = refusal(train_image_classifier, flags | {"checkpoint_path": path}, capfd)
    assert "teacher/Tiny/conv1/weights" in message
    train(checkpoint_path=path, **cure(message, "checkpoint_scope"))
    name = "Tiny/conv1/weights"
    np.testing.assert_array_equal(saved(flags["train_dir"])[name], saved(tiny_run)[name])

    other = {"checkpoint_path": tiny_run, "model_name": "lenet", "train_dir": tmp_path / "other"}
    message = refusal(train_image_classifier, flags | other, capfd)
    assert "LeNet/conv1/weights" in message
    assert "--model_name=tiny" in message


def test_a_used_train_dir_resumes_and_says_so(tiny_run, flags, train):
    folder = shutil.copytree(tiny_run, flags["train_dir"])
    log = train(checkpoint_path=JOB / "pretrained", max_number_of_steps=41)
    assert "Ignoring --checkpoint_path" in log
    assert f"Resuming from {folder}/model.ckpt-40" in log
    assert saved(folder)["global_step"] == 41


def test_1000_classes_on_1001_labels_names_the_offset(tiny_run, flags, evaluate, tmp_path, capfd):
    weights = {n: v for n, v in saved(tiny_run).items() if not re.search("Momentum|Expon", n)}
    weights["Tiny/Logits/weights"] = np.pad(weights["Tiny/Logits/weights"], [(0, 0), (997, 0)])
    weights["Tiny/Logits/biases"] = np.pad(weights["Tiny/Logits/biases"] + 99, (997, 0))
    path, data = save(tmp_path / "vgg_like.ckpt", weights), tmp_path / "imagenet"
    data.mkdir()
    images = [encode(np.full((9, 9, 3), rgb, np.uint8)) for rgb in tiny.COLOURS.values()]
    for split in ("train", "validation"):
        write_records(data / f"{split}-00000-of-00001", map(record, (998, 999, 1000), images))
    shared = {"dataset_dir": data, "dataset_name": "imagenet", "preprocessing_name": "lenet"}
    training = flags | shared | {"checkpoint_path": path}
    assert "--labels_offset=1" in refusal(train_image_classifier, training, capfd)
    scoring = shared | {"checkpoint_path": path, "eval_dir": tmp_path}
    message = refusal(eval_image_classifier, scoring, capfd)
    assert evaluate(path, **shared, **cure(message, "labels_offset"))["Accuracy"] == 1


def test_the_preprocessing_comes_from_the_run_and_another_gets_a_warning(tiny_run, evaluate, capfd):
    evaluate(tiny_run)
    log = capfd.readouterr().err
    assert "lenet preprocessing" in log
    assert "warning" not in log
    evaluate(tiny_run, preprocessing_name="inception")
    assert "trained with --preprocessing_name=lenet" in capfd.readouterr().err


def test_evaluation_and_export_take_the_flags_of_training(flags, train, evaluate, tmp_path, capfd):
    train(train_image_size=11, use_grayscale=True, preprocessing_name="cifarnet")
    evaluate(flags["train_dir"])
    exported(tmp_path, checkpoint_path=flags["train_dir"])
    output, log = capfd.readouterr()
    assert log.count("tiny, 3 classes, 11 pixels, cifarnet preprocessing") == 2
    assert "[?,11,11,1]" in output


def test_plain_or_averaged_weights_are_named_scored_and_exported(
    tiny_run, evaluate, tmp_path, capfd
):
    tensors, answers = saved(tiny_run), []
    # Averages that can only say blue.
    tensors["Tiny/Logits/biases/ExponentialMovingAverage"] = np.float32([99, 0, 0])
    path = save(shutil.copytree(tiny_run, tmp_path / "run") / "model.ckpt-40", tensors)
    for decay, said in ((0, "the plain weights"), (0.9, "the moving averages")):
        accuracy = evaluate(path, moving_average_decay=decay)["Accuracy"]
        graph = exported(tmp_path, checkpoint_path=path, moving_average_decay=decay)
        assert capfd.readouterr().err.count(said) == 2
        answers.append((accuracy, logits_of(graph, PATCHES).argmax(1).tolist()))
    assert answers == [(1, [0, 1, 2]), (1 / 3, [0, 0, 0])]


def test_validation_while_training_keeps_the_best_checkpoint(flags, train, evaluate):
    train(max_number_of_steps=30, eval_every_n_steps=3, max_to_keep=1, **AS_TRAINED)
    lines = [line for line in logged(flags["train_dir"]) if "validation/Accuracy" in line]
    best = max(lines, key=lambda line: line["validation/Accuracy"])
    assert (len(lines), best["step"] < 30) == (10, True)
    scored = evaluate(flags["train_dir"] / "best")
    assert scored["global_step"] == best["step"]
    assert scored["Accuracy"] == best["validation/Accuracy"]


def test_each_images_answer_and_a_confusion_matrix_are_written(
    tiny_run, photos, evaluate, tmp_path
):
    data = shutil.copytree(photos / "validation", tmp_path / "data")
    odd = shutil.move(data / "blue" / "0.png", data / "green" / "odd.png")
    evaluate(tiny_run, dataset_dir=data)
    answers = {row[0]: (row[2], row[4]) for row in rows(tmp_path / "predictions.csv")[1:]}
    assert (len(answers), answers[str(odd)]) == (15, ("green", "blue"))
    counts = [row[1:] for row in rows(tmp_path / "confusion_matrix.csv")[1:]]
    assert np.int64(counts).tolist() == [[4, 0, 0], [1, 5, 0], [0, 0, 5]]


@pytest.mark.parametrize("kind", ["folders", "list", "records"])
def test_their_own_data_is_read_as_it_is_and_counted(kind, photos, train, tmp_path):
    data, files = tmp_path / "data", sorted(photos.glob("train/*/*.png"))
    if kind == "folders":
        shutil.copytree(photos / "train", data)
    elif kind == "list":
        data.mkdir()
        (data / "train.csv").write_text("".join(f"{f},{f.parent.name}\n" for f in files))
    else:
        data.mkdir()
        records = [record(n // 8, file.read_bytes()) for n, file in enumerate(files)]
        write_records(data / "mine_train_00000-of-00001.tfrecord", records)
    log = train(dataset_dir=data, max_number_of_steps=1)
    assert "24 images" in log
    assert "3 classes" in log


def test_odd_image_files_are_read_and_a_cut_off_one_is_named(
    tiny_run, photos, train, evaluate, tmp_path
):
    data = shutil.copytree(photos / "train", tmp_path / "data")
    red = Image.open(data / "red" / "0.png")
    red.save(data / "red" / "a png.jpg", "PNG")
    red.convert("CMYK").save(data / "red" / "cmyk.jpg")
    (cut := data / "red" / "cut.jpg").write_bytes(encode(red, "JPEG")[:-40])
    log = train(dataset_dir=data, max_number_of_steps=4)
    assert log.count(str(cut)) == 1
    assert "skipped 1 unreadable image" in log
    with pytest.raises(SystemExit):
        evaluate(tiny_run, dataset_dir=data, dataset_split_name="train")
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert (metrics["examples"], metrics["unreadable"], metrics["Accuracy"]) == (26, 1, 1)


def test_grey_images_are_read_and_the_first_kernel_is_adapted_on_request(
    tiny_run, photos, flags, train, tmp_path, capfd
):
    data = shutil.copytree(photos, tmp_path / "data")
    for file in data.rglob("*.png"):
        Image.open(file).convert("L").save(file)
    changes = {"dataset_dir": data, "checkpoint_path": tiny_run, **AS_TRAINED}
    assert "unreadable" not in train(**changes, train_dir=tmp_path / "rgb", max_number_of_steps=3)
    changes["use_grayscale"] = True
    assert "--adapt_input_channels" in refusal(train_image_classifier, flags | changes, capfd)
    train(**changes, adapt_input_channels=True)
    summed = saved(tiny_run)["Tiny/conv1/weights"].sum(axis=2, keepdims=True)
    np.testing.assert_allclose(saved(flags["train_dir"])["Tiny/conv1/weights"], summed, atol=1e-6)


def test_imagenet_without_labels_txt_needs_no_network(flags, train, tmp_path, monkeypatch):
    for owner, name in ((socket, "getaddrinfo"), (socket.socket, "connect")):
        monkeypatch.setattr(owner, name, lambda *_, **__: pytest.fail("it went to the network"))
    write_records(tmp_path / "train-00000-of-00001", [record(label) for label in range(1, 9)])
    train(dataset_dir=tmp_path, dataset_name="imagenet", max_number_of_steps=1)
    assert saved(flags["train_dir"])["Tiny/Logits/biases"].shape == (1001,)


def test_more_clones_print_the_global_batch_and_the_decay_steps(train):
    log = train(num_clones=2, clone_on_cpu=True, batch_size=4)
    assert "Global batch: 8" in log
    # As in slim, clones do not shorten the schedule: two epochs of 24 images, in batches of 4.
    assert "every 12 steps" in log


def test_an_export_prints_its_nodes_and_is_checked_against_the_model(tiny_run, tmp_path, capfd):
    graph = read_graph(exported(tmp_path, checkpoint_path=tiny_run))
    output = capfd.readouterr().out
    source, *_, last = re.findall(r"(\S+) +float32 \[", output)
    probabilities = run_graph(graph, PATCHES, last, source)
    assert probabilities.argmax(1).tolist() == [0, 1, 2]
    assert "gap" in output


def test_quantize_delay_trains_with_fake_quantisation_and_exports_int8(flags, train, tmp_path):
    train(quantize_delay=10, max_number_of_steps=40, recalibrate_batch_norm=True, **AS_TRAINED)
    assert any(name.startswith("quantization/") for name in saved(flags["train_dir"]))
    path = exported(tmp_path, "tflite", checkpoint_path=flags["train_dir"], quantize=True)
    assert tensor_types(path) == {np.int8, np.int32}
    assert run_tflite(path, PATCHES).argmax(1).tolist() == [0, 1, 2]


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    """Images of 41 rows and 49 columns, which is more than the crop of `deeplab_flags`."""
    return make_shapes.write(tmp_path_factory.mktemp("shapes"), 4, 3, (49, 41))


def deeplab_flags(data, folder):
    quick = {"training_number_of_steps": 0, "recalibrate_batch_norm": False}
    return segmenting.tiny_flags(data, folder) | quick


@pytest.fixture(scope="module")
def deeplab_evaluation(shapes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("deeplab")
    train_segmentation.main(words(deeplab_flags(shapes, folder)))
    return {"dataset_dir": shapes, "checkpoint_dir": folder, "eval_logdir": folder}


def test_deeplab_evaluates_images_larger_than_the_crop(deeplab_evaluation, tmp_path):
    eval_segmentation.main(words(deeplab_evaluation | {"eval_logdir": tmp_path}))
    assert [row[1] for row in rows(tmp_path / "predictions.csv")[1:]] == [str(41 * 49)] * 3


@pytest.mark.parametrize(
    ("mode", "values"), [("P", None), ("RGB", "#c80000"), ("L", "255")], ids=["P", "RGB", "0/255"]
)
def test_palette_masks_are_read_and_others_get_a_mapping(mode, values, shapes, tmp_path, capfd):
    data = shutil.copytree(shapes, tmp_path / "data", ignore=shutil.ignore_patterns("labels.txt"))
    for file in data.glob("masks/*"):
        mask = Image.fromarray(segmenting.pixels(file).clip(0, 1))
        mask.putpalette([0, 0, 0, *((255, 255, 255) if mode == "L" else (200, 0, 0))])
        mask.convert(mode).save(file)
    flags = deeplab_flags(data, tmp_path)
    if values:
        message = refusal(train_segmentation, flags, capfd)
        assert values in message
        flags |= cure(message, "label_map")
    train_segmentation.main(words(flags))
    assert saved(tmp_path)["ressep/logits/weights"].shape[-1] == 2


def test_a_batch_of_1_gets_a_warning_and_nan_keeps_the_last_good_checkpoint(
    shapes, tmp_path, capfd
):
    flags = deeplab_flags(shapes, tmp_path) | {"train_batch_size": 1, "training_number_of_steps": 6}
    flags |= {"slow_start_step": 2, "base_learning_rate": 1e30, "save_interval_steps": 2}
    with pytest.raises(SystemExit, match="1"):
        train_segmentation.main(words(flags))
    log = capfd.readouterr().err
    assert "warning: batch norm sees 1 image at a time" in log
    assert f"last good checkpoint is {tmp_path}/model.ckpt-" in log
    assert all(np.isfinite(value).all() for value in saved(tmp_path).values())


def test_deeplabs_evaluation_prints_the_miou_overall_and_by_class(deeplab_evaluation, capfd):
    eval_segmentation.main(words(deeplab_evaluation))
    metrics = json.loads((deeplab_evaluation["eval_logdir"] / "metrics.json").read_text())
    _, *classes, overall, intervals, _ = capfd.readouterr().out.splitlines()
    assert intervals.startswith("95% intervals")
    assert "-0." not in intervals
    assert overall.startswith(f"mIoU {metrics['miou']:.5f}")
    expected = zip(make_shapes.CLASSES, metrics["class_iou"], strict=True)
    assert [line.split()[:2] for line in classes] == [[name, f"{x:.4f}"] for name, x in expected]
