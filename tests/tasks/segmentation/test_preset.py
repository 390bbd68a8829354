"""The preset, and the losses and the augmentation that it draws on."""

import shutil

import numpy as np
import pytest
import tensorflow as tf

from examples import make_shapes
from slimtrain import datasets, layers, nets, tasks
from slimtrain.errors import UserError
from slimtrain.preprocessing import deeplab
from slimtrain.tasks.segmentation.segmenter import Segmenter
from tests.export.support import write_checkpoint
from tests.support import logged, saved
from tests.tasks.segmentation.support import pixels


def chosen(tmp_path, **flags):
    flags = {"preset": "finetune", "train_logdir": tmp_path / "new", "dry_run": True} | flags
    return tasks.train("segmentation", **flags).options


def test_it_trains_validates_and_resumes(run, shapes, tmp_path, caplog):
    renamed = shutil.copytree(shapes, tmp_path / "data")
    (renamed / "labels.txt").write_text("sky\nsun\nhouse\nroof\n")
    flags = {"dataset_dir": renamed, "train_logdir": tmp_path / "run", "preset": "finetune"}
    flags |= {"tf_initial_checkpoint": run, "seed": 0, "recalibrate_batch_norm": False}
    trained = tasks.train("segmentation", **flags, training_number_of_steps=2, log_steps=1)
    options = trained.options
    assert (options.model_variant, options.filter_depth_multiplier) == ("jitnet", 0.05)
    assert (options.optimizer, options.initialize_last_layer) == ("adamw", False)
    assert "Starting afresh: ressep/logits" in caplog.text
    assert "--dice_weight=1" in caplog.text
    line = logged(tmp_path / "run")[0]
    assert line["total_loss"] == pytest.approx(line["cross_entropy"] + line["dice"], rel=1e-5)
    assert saved(trained.best)
    again = chosen(tmp_path, **flags, training_number_of_steps=4)
    kept = ("learning_rate", "crop_size", "dice_weight", "largest_side", "head_rate_multiplier")
    assert again.pick(kept) == options.pick(kept)


def test_it_keeps_logits_that_suit_and_gives_way_to_the_user(run, shapes, tmp_path):
    flags = {"dataset_dir": shapes, "tf_initial_checkpoint": run}
    options = chosen(tmp_path, **flags, optimizer="momentum", train_batch_size=2, num_epochs=3)
    assert options.initialize_last_layer
    assert (options.optimizer, options.max_number_of_steps) == ("momentum", 12)
    assert options.freeze_batch_norm


@pytest.mark.slow
def test_it_starts_from_a_classifier_and_holds_images_back(tmp_path):
    data = make_shapes.write(tmp_path / "data", 12, 1, (97, 65))
    for path in (data / "val.txt", *data.glob("*/val_*")):
        path.unlink()
    checkpoint = write_checkpoint(tmp_path / "net", nets.build("mobilenet_v2_035", 3))
    options = chosen(tmp_path, dataset_dir=data, tf_initial_checkpoint=checkpoint)
    assert (options.model_variant, options.depth_multiplier) == ("mobilenet_v2", 0.35)
    assert not options.initialize_last_layer
    assert not options.last_layers_contain_logits_only
    assert (options.crop_size, options.validation_fraction) == ((65, 97), 0.15)


def test_it_needs_weights_and_a_new_run(run, shapes, tmp_path):
    with pytest.raises(UserError, match="--tf_initial_checkpoint"):
        chosen(tmp_path, dataset_dir=shapes)
    with pytest.raises(UserError, match="began without --preset"):
        chosen(tmp_path, dataset_dir=shapes, train_logdir=run)


def test_balanced_weights_follow_the_pixels_and_reach_the_focal_loss(flags, shapes):
    counts = np.bincount(np.ravel([pixels(path) for path in shapes.glob("masks/train_*")]))
    flags |= {"training_number_of_steps": 1, "recalibrate_batch_norm": False, "focal_gamma": 2}
    del flags["top_k_percent_pixels"], flags["hard_example_mining_step"]
    options = tasks.train("segmentation", **flags, class_weights="balanced", dry_run=True).options
    np.testing.assert_allclose(options.loss_weights, counts.sum() / 4 / counts)
    with pytest.raises(UserError, match="Drop one"):
        tasks.train("segmentation", **flags, class_weights="disc=2", label_weights=[1, 1, 1, 2])
    options = tasks.train("segmentation", **flags, class_weights="disc=3", dry_run=True).options

    task = Segmenter(options, datasets.Masks(4))
    batch = {"image": tf.random.stateless_uniform([2, 17, 17, 3], [0, 0], 0, 255)}
    terms = task.loss(batch | {"label": tf.ones([2, 17, 17], tf.int64)})
    logits = layers.resize_bilinear(task.model(batch["image"], training=True)[0], (17, 17))
    right = tf.nn.softmax(logits).numpy()[..., 1]
    assert terms.keys() == {"focal"}
    assert float(terms["focal"]) == pytest.approx(
        np.mean(-3 * (1 - right) ** 2 * np.log(right)), rel=1e-4
    )


def test_colours_vary_by_the_seed_and_leave_the_mask_and_the_padding():
    image = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
    example = {"image": tf.constant(image), "label": tf.constant(image[..., 0] % 4, tf.int32)}
    fixed = {"is_training": True, "crop_size": (9, 9), "pad_value": 127.5, "ignore_label": 255}

    def drawn(seed, jitter):
        return deeplab.preprocess(example, tf.constant([seed, 0]), color_jitter=jitter, **fixed)

    means = set()
    for seed in range(4):
        plain, varied = drawn(seed, 0.0), drawn(seed, 1.0)
        np.testing.assert_array_equal(varied["label"], plain["label"])
        np.testing.assert_array_equal(varied["image"], drawn(seed, 1.0)["image"])
        np.testing.assert_allclose(drawn(seed, 1e-4)["image"], plain["image"], atol=0.1)
        colours = varied["image"].numpy()
        assert (colours[plain["label"] == 255] == 127.5).all()
        assert 0 <= colours.min() <= colours.max() <= 255
        assert np.abs(colours - plain["image"]).max() > 10
        means.add(round(colours.mean()))
    assert len(means) > 2
