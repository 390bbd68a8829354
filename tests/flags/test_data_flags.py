"""The flags that say how to read the data, from training to the other programs, and the limits."""

import types

import numpy as np
import pytest
import tensorflow as tf
import yaml

from slimtrain import eval_image_classifier, tasks, train_image_classifier
from slimtrain.errors import UserError
from slimtrain.tasks import memory
from slimtrain.tasks.classification.classifier import Classifier
from tests.datasets.support import encode, write_files, write_lines
from tests.support import refusal

SHORT = {"model_name": "tiny", "batch_size": 4, "max_number_of_steps": 1, "seed": 0}


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    """A run on scans of 12 bits, whose table has two columns that could be the labels."""
    root, random = tmp_path_factory.mktemp("scans"), np.random.default_rng(0)
    for n in range(8):
        values = random.integers(0, 4096 >> n % 4, (12, 12)).astype(np.uint16)
        eight_bits = np.minimum(values * (256 / 4095), 255).astype(np.uint8)
        write_files(
            root, {f"data/in/{n}.png": encode(values), f"plain/{n}.png": encode(eight_bits)}
        )
    rows = [f"in/{n}.png,{'mf'[n % 2]},{2019 + n % 3},{n > 5}" for n in range(8)]
    write_lines(root, "data/all.csv", ["file,sex,year,is_valid", *rows])
    flags = {"label_column": "year", "numbers_are_names": True, "recalibrate_batch_norm": False}
    tasks.train(
        "classification", dataset_dir=root / "data", train_dir=root / "run", **SHORT, **flags
    )
    return root


def probabilities(run, *images):
    answers = tasks.predict(checkpoint_path=run, images=images)
    return [[one.probability for one in sorted(x.classes, key=lambda c: c.name)] for x in answers]


def test_evaluation_reads_the_table_as_training_did(scans, tmp_path):
    result = tasks.evaluate(
        checkpoint_path=scans / "run", dataset_dir=scans / "data", eval_dir=tmp_path
    )
    assert result["examples"] == 2
    assert "in/7.png,1,2020," in (tmp_path / "predictions.csv").read_text()


def test_a_dim_scan_keeps_the_runs_range_in_every_program(scans, tmp_path):
    deep, plain = scans / "data/in/3.png", scans / "plain/3.png"
    found, expected = probabilities(scans / "run", deep, plain)
    assert found == expected
    tasks.export(checkpoint_path=scans / "run", format="saved_model", output_file=tmp_path / "m")
    served = tf.saved_model.load(str(tmp_path / "m")).signatures["classify_encoded"]
    answer = served(encoded=tf.constant([deep.read_bytes()]))["probabilities"][0]
    np.testing.assert_allclose(
        [answer, *probabilities(tmp_path / "m", deep)], [found] * 2, atol=1e-6
    )


def test_a_run_of_the_first_release_keeps_its_pixels(scans, tmp_path):
    run = write_files(
        tmp_path, {p.name: p.read_bytes() for p in (scans / "run").iterdir() if p.is_file()}
    )
    content = yaml.safe_load((run / "run.yaml").read_text())
    del content["flags"]["ignore_alpha"], content["flags"]["value_range"]
    (run / "run.yaml").write_text(yaml.safe_dump(content))
    values = np.arange(144).reshape(12, 12) * 28
    pictures = {"deep.png": values.astype(np.uint16), "high.png": (values >> 8).astype(np.uint8)}
    write_files(tmp_path, {name: encode(x) for name, x in pictures.items()})
    deep, high = probabilities(run, *(tmp_path / name for name in pictures))
    assert deep == high


def test_a_dry_run_says_how_the_data_is_read(scans, tmp_path, capfd):
    flags = {"dataset_dir": scans / "data", "train_dir": tmp_path, "label_column": 2}
    tasks.train("classification", **SHORT, **flags, dry_run=True)
    assert "all.csv where column 4 (is_valid) is True, column 2 (sex)" in capfd.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"label_column": "kind"}, "--label_column has no effect on this data"),
        ({"train_image_size": 20_000}, "at most 8192"),
        ({"batch_size": 100_000}, "at most 65536"),
        ({"batch_size": 60_000, "train_image_size": 8000}, "60,000 images of 8000 x 8000 pixels"),
    ],
)
def test_what_cannot_work_is_refused_before_the_start(photos, tmp_path, capfd, flags, message):
    flags = SHORT | {"dataset_dir": photos, "train_dir": tmp_path} | flags
    assert message in refusal(train_image_classifier, flags, capfd)


def test_a_single_class_is_scored_but_not_trained_on(photos, tiny_run, tmp_path, capfd):
    red = {f"in/red/{p.name}": p.read_bytes() for p in (photos / "validation/red").iterdir()}
    data = write_files(tmp_path, red) / "in"
    assert (
        tasks.evaluate(checkpoint_path=tiny_run, dataset_dir=data, eval_dir=tmp_path / "e")[
            "examples"
        ]
        == 5
    )
    flags = SHORT | {"dataset_dir": data, "train_dir": tmp_path / "run"}
    assert "all the images have one label, 'red'" in refusal(train_image_classifier, flags, capfd)


def test_a_nets_feature_maps_count_against_the_memory(photos, tmp_path, monkeypatch):
    flags = SHORT | {"dataset_dir": photos, "train_dir": tmp_path, "train_image_size": 64}
    batches = 2 * 4 * 64 * 64 * 3 * 4
    monkeypatch.setattr(
        memory.psutil, "virtual_memory", lambda: types.SimpleNamespace(total=batches + 1)
    )
    with pytest.raises(UserError, match="a batch of 4 images of 64 x 64 pixels needs at least"):
        tasks.train("classification", **flags)


def test_running_out_of_memory_names_the_batch(photos, tiny_run, tmp_path, monkeypatch, capfd):
    def scorer():
        raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor")

    monkeypatch.setattr(Classifier, "scorer", lambda *_: scorer)
    flags = {"checkpoint_path": tiny_run, "dataset_dir": photos, "eval_dir": tmp_path}
    said = refusal(eval_image_classifier, flags, capfd)
    assert "a batch of 100 images of 10 x 10 pixels ran out of memory" in said
