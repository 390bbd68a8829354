"""The programs that use a finished run."""

import csv
import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import slimtrain
from slimtrain import (
    checkpoints,
    eval_segmentation,
    export_segmentation,
    inspect_checkpoint,
    layers,
    nets,
    predict,
    tasks,
    vis_segmentation,
)
from slimtrain.evaluation import colormaps
from slimtrain.flags.draft import Command
from slimtrain.flags.evaluate import Following
from slimtrain.tasks import Weights, follower, resolve
from slimtrain.tasks.run_file import RunFile
from slimtrain.tasks.segmentation.segmenter import Segmenter
from tests.export import client
from tests.support import refusal, words
from tests.tasks.segmentation.support import pixels


@pytest.fixture(scope="module")
def answer(run):
    """The run's labels for an image, by the library alone."""
    model = nets.build_segmentation("jitnet", 4, crop_size=None, filter_depth_multiplier=0.05)
    slimtrain.assign_from_checkpoint(run, model)

    def labels_of(image, **passes):
        height, width, _ = image.shape
        padded = np.pad(image, [(0, max(33 - height, 0)), (0, max(33 - width, 0)), (0, 0)])
        labels = nets.segmentation.predict(model, padded[None], **passes)[0]
        return labels[0, :height, :width].numpy()

    return labels_of


@pytest.fixture
def mixed(shapes, tmp_path):
    """The shapes, with one validation image that is smaller than the crop."""
    folder = shutil.copytree(shapes, tmp_path / "mixed")
    for path in folder.glob("*/val_002.png"):
        Image.open(path).crop((0, 0, 30, 20)).save(path)
    return folder


@pytest.mark.parametrize(
    ("changes", "passes"),
    [
        ({"eval_batch_size": 2, "num_clones": 2, "clone_on_cpu": True}, {}),
        ({"eval_scales": "0.5,1", "add_flipped_images": 1}, {"scales": (0.5, 1), "flip": True}),
    ],
)
def test_evaluation_scores_images_of_any_size(run, mixed, answer, changes, passes, tmp_path, capfd):
    folders = {"checkpoint_dir": run, "dataset_dir": mixed, "eval_logdir": tmp_path}
    eval_segmentation.main(words(folders | changes))
    expected = np.zeros((4, 4), int)
    for path in mixed.glob("images/val_*"):
        np.add.at(
            expected, (pixels(mixed / "masks" / path.name), answer(pixels(path), **passes)), 1
        )
    with open(tmp_path / "confusion_matrix.csv") as file:
        header, *rows = csv.reader(file)
    assert header[1:] == ["background", "disc", "square", "triangle"]
    np.testing.assert_array_equal(np.int64([row[1:] for row in rows]), expected)
    iou = expected.diagonal() / (expected.sum(0) + expected.sum(1) - expected.diagonal())
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert (metrics["global_step"], metrics["examples"]) == (6, 3)
    np.testing.assert_allclose([metrics["miou"], *metrics["class_iou"]], [iou.mean(), *iou])
    output = capfd.readouterr().out
    assert f"mIoU {iou.mean():.5f}" in output
    assert f"disc        {iou[1]:.4f}" in output


def test_pictures_need_no_labels(run, mixed, answer, tmp_path):
    folders = {"checkpoint_dir": run, "dataset_dir": mixed / "images", "vis_logdir": tmp_path}
    vis_segmentation.main(words(folders | {"also_save_raw_predictions": True}))
    image = pixels(mixed / "images/val_002.png")
    labels = pixels(tmp_path / "raw_segmentation_results/val_002.png")
    np.testing.assert_array_equal(labels, answer(image))
    drawn = {p.stem[7:]: pixels(p) for p in tmp_path.glob("segmentation_results/000010_*")}
    np.testing.assert_array_equal(drawn["image"], image)
    np.testing.assert_array_equal(drawn["prediction"], colormaps.colormap("pascal", 4)[labels])
    np.testing.assert_allclose(drawn["overlay"], image / 2 + drawn["prediction"] / 2, atol=1)


def test_pictures_have_the_size_of_the_image_after_resizing(run, shapes, tmp_path):
    folders = {"checkpoint_dir": run, "dataset_dir": shapes, "vis_logdir": tmp_path}
    vis_segmentation.main(words(folders | {"min_resize_value": 17, "max_resize_value": 25}))
    shapes = [pixels(path).shape for path in tmp_path.glob("segmentation_results/*")]
    assert shapes == [(41, 49, 3)] * 12


def test_predict_writes_masks_and_shares(run, mixed, answer, tmp_path, capfd):
    path = mixed / "images/val_000.png"
    flags = {"checkpoint_path": run, "output_dir": tmp_path, "output_file": tmp_path / "a.csv"}
    predict.main([*words(flags), str(path), str(path)])
    labels = answer(pixels(path))
    for stem in ("val_000", "val_000_2"):
        np.testing.assert_array_equal(pixels(tmp_path / f"{stem}_mask.png"), labels)
    share = np.bincount(labels.ravel()).max() / labels.size
    assert f"{share:.2%}" in capfd.readouterr().out
    with open(tmp_path / "a.csv") as file:
        assert float(next(csv.DictReader(file))["share"]) == pytest.approx(share)
    assert "takes no --end_point" in refusal(
        predict, [*words(flags), "--end_point=x", str(path)], capfd
    )


def test_inspection_names_the_model_and_how_to_fine_tune_it(run, capfd):
    inspect_checkpoint.main([f"--checkpoint_path={run}"])
    output = capfd.readouterr().out
    assert "jitnet with filter_depth_multiplier=0.05" in output
    assert "4 (background, disc, square, triangle)" in output
    assert "train_segmentation --model_variant=jitnet --filter_depth_multiplier=0.05" in output


def run_graph(path, images):
    graph = tf.compat.v1.GraphDef.FromString(path.read_bytes())
    imported = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(graph, name=""), [])
    return imported.prune("ImageTensor:0", "SemanticPredictions:0")(tf.constant(images))


def run_saved_model(path, images):
    function = tf.saved_model.load(path).signatures["serving_default"]
    return function(ImageTensor=tf.constant(images))["SemanticPredictions"]


def test_a_graph_gives_the_models_labels_at_any_size(run, shapes, answer, tmp_path):
    flags = {"checkpoint_path": run, "export_path": tmp_path / "new/model"}
    export_segmentation.main(words(flags | {"save_inference_graph": True}))
    for height, width in [(20, 30), (41, 49)]:
        image = pixels(shapes / "images/val_000.png")[:height, :width].copy()
        np.testing.assert_array_equal(
            run_graph(flags["export_path"], image[None])[0], answer(image)
        )
    assert (tmp_path / "new/inference_graph.pbtxt").exists()


@pytest.mark.parametrize(
    ("format", "flags"),
    [
        ("tflite", {}),
        pytest.param("tflite", {"crop_size": 33, "quantize_delay_step": 0}, marks=pytest.mark.slow),
        ("onnx", {"min_resize_value": 36, "max_resize_value": 44, "resize_factor": 4}),
    ],
)
def test_the_metadata_says_how_to_fit_any_image(format, flags, run, shapes, tmp_path):
    path, photo = tmp_path / f"model.{format}", Image.open(shapes / "images/val_000.png")
    data = {"dataset_dir": shapes} if "quantize_delay_step" in flags else {}
    tasks.export(checkpoint_path=run, format=format, output_file=path, **flags, **data)
    images = [tmp_path / f"{number}.png" for number in range(3)]
    for image, size in zip(images, [(30, 20), (98, 82), (50, 90)], strict=True):
        photo.resize(size).save(image)
    for answer in tasks.predict(checkpoint_path=path, images=images):
        labels = answer.outputs["labels"]
        assert np.ptp(labels)
        # The export takes whole numbers, and some pixels lie halfway between two.
        assert (client.answer(path, Image.open(answer.file)) == labels).mean() > 0.98


def test_a_saved_model_takes_batches_and_files_of_any_size(run, shapes, answer, tmp_path):
    flags = {"checkpoint_path": run, "export_path": tmp_path / "model", "format": "saved_model"}
    export_segmentation.main(words(flags))
    images = np.stack([pixels(path) for path in sorted(shapes.glob("images/val_*"))])
    labels = run_saved_model(tmp_path / "model", images)
    np.testing.assert_array_equal(labels, [answer(image) for image in images])

    segment = tf.saved_model.load(tmp_path / "model").signatures["predict_encoded"]
    large = images[2].repeat(2, 0).repeat(2, 1)
    files = [tf.io.encode_png(image) for image in (images[0], images[1, :40, :35], large)]
    found = {name: x.numpy() for name, x in segment(encoded=tf.stack(files)).items()}
    assert found["sizes"].tolist() == [[41, 49], [40, 35], [82, 98]]
    assert found["class_names"][2].tolist() == [b"background", b"disc", b"square", b"triangle"]
    expected = np.full((3, 82, 98), -1)
    expected[0, :41, :49], expected[1, :40, :35] = labels[0], answer(images[1, :40, :35])
    expected[2] = layers.resize_nearest(labels[2, ..., None], (82, 98))[..., 0]
    np.testing.assert_array_equal(found["labels"], expected)
    with pytest.raises(tf.errors.InvalidArgumentError, match="image 1 of the batch"):
        segment(encoded=tf.stack([files[0], b"no image"]))


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"checkpoint_dir": ""}, "--checkpoint_dir"),
        ({"checkpoint_dir": "/no/such/run"}, "/no/such/run"),
        ({"eval_logdir": ""}, "--eval_logdir"),
        ({"model_variant": "xception_65"}, "is of jitnet, and not of xception_65"),
        ({"filter_depth_multiplier": 0.5}, "as they were in its training"),
        ({"num_classes": 21}, "has 4 classes, against 21"),
        ({"eval_split": "test"}, "test"),
        ({"eval_scales": 0}, "above 0"),
        ({"eval_scales": 2, "quantize_delay_step": 0}, "takes one scale"),
    ],
)
def test_a_mistake_in_evaluation_is_named(run, shapes, changes, said, tmp_path, capfd):
    folders = {"checkpoint_dir": run, "dataset_dir": shapes, "eval_logdir": tmp_path}
    assert said in refusal(eval_segmentation, folders | changes, capfd)


def test_a_mistake_in_export_is_named(run, tmp_path, capfd):
    flags = {"checkpoint_path": run, "export_path": tmp_path / "model.pb"}
    assert "has 4 classes" in refusal(export_segmentation, flags | {"num_classes": 21}, capfd)
    itself = {"export_path": run / "model.ckpt-6.index"}
    assert "the checkpoint itself" in refusal(export_segmentation, flags | itself, capfd)


@pytest.mark.parametrize(
    ("given", "stride", "rates"),
    [
        ({}, 16, (6, 12)),
        ({"output_stride": 8}, 8, (12, 24)),
        ({"output_stride": 8, "atrous_rates": "1,2"}, 8, (1, 2)),
    ],
)
def test_inherited_atrous_rates_follow_the_output_stride(given, stride, rates):
    flags = {"model_variant": "xception_65", "output_stride": 16, "atrous_rates": "6,12"}
    draft = resolve.begin(Segmenter, Segmenter.export_flags, Command(given))
    run = RunFile("segmentation", flags, 2, ["sky", "road"], 3)
    draft, _ = resolve.for_trained(Segmenter, draft, Weights(None, run))
    options = draft.options
    assert (options.output_stride, options.atrous_rates) == (stride, rates)


def save(folder, step):
    with checkpoints.CheckpointWriter(folder) as writer:
        writer.save(step, {"global_step": tf.constant(step, tf.int64)})


def test_a_job_is_followed_until_it_ends(tmp_path):
    save(tmp_path, 1)
    with checkpoints.locked(tmp_path):
        save(tmp_path, 2)
        arrivals = follower.arrivals(Following(eval_interval_secs=0), tmp_path)
        assert next(arrivals).global_step == 2
        save(tmp_path, 3)
        assert next(arrivals).global_step == 3
        assert (
            len(
                list(
                    follower.arrivals(
                        Following(eval_interval_secs=0, max_number_of_evaluations=1), tmp_path
                    )
                )
            )
            == 1
        )
        save(tmp_path, 4)
    assert [checkpoint.global_step for checkpoint in arrivals] == [4]


def test_a_killed_job_is_not_waited_for(tmp_path):
    save(tmp_path, 1)
    (tmp_path / ".lock").write_text("pid 1 on another machine")
    assert len(list(follower.arrivals(Following(eval_interval_secs=300), tmp_path))) == 1
