import numpy as np
import pytest
import yaml
from PIL import ExifTags, Image

from slimtrain import datasets, eval_image_classifier, predict, train_image_classifier
from slimtrain.datasets import views
from slimtrain.errors import UserError
from tests.support import assert_same_tensors, saved, words
from tests.tiny import COLOURS


def ramp(height, width):
    """Red rises downwards, and green to the right."""
    rows, columns = np.indices((height, width)) + 0.5
    return np.dstack([rows / height, columns / width, rows * 0]) * 255


def save(path, height, width, orientation=1):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(ramp(height, width).astype(np.uint8)).save(path, exif=exif, quality=98)
    return path


def read(source):
    batches = datasets.evaluation_input(source, lambda example, seed: example, batch_size=1)
    return [batch["image"][0].numpy() for batch in batches]


def test_large_images_are_scaled_and_turned_and_the_others_are_left(tmp_path):
    paths = [
        save(tmp_path / "large.jpg", 400, 600),
        save(tmp_path / "turned.jpg", 400, 600, orientation=6),
        save(tmp_path / "large.png", 90, 60),
        save(tmp_path / "small.png", 20, 300),
    ]
    (tmp_path / "cut.jpg").write_bytes(paths[0].read_bytes()[:900])
    source = views.shrunk(datasets.open_files([*paths, tmp_path / "cut.jpg"]), 40)
    expected = [ramp(40, 60), np.rot90(ramp(40, 60), -1), ramp(60, 40), ramp(20, 300)]
    for image, exact in zip(read(source), expected, strict=True):
        np.testing.assert_allclose(image, exact, atol=5)
    assert list(source.unreadable) == [4]


def test_grey_images_keep_their_one_channel(tmp_path):
    source = datasets.open_files([save(tmp_path / "a.jpg", 80, 120)], channels=1)
    assert read(views.shrunk(source, 20))[0].shape == (20, 30, 1)
    with pytest.raises(UserError, match="cannot shrink"):
        views.shrunk(source, 0)


@pytest.fixture(scope="module")
def large_photos(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("large"), np.random.RandomState(0)
    for name, colour in COLOURS.items():
        (folder / name).mkdir()
        for i in range(6):
            pixels = np.clip(random.normal(colour, 60, (64, 80, 3)), 0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(folder / name / f"{i}.jpg")
    return folder


def test_the_cache_changes_no_number(large_photos, tiny_flags, tmp_path):
    flags = tiny_flags | {"dataset_dir": large_photos, "max_number_of_steps": 8}
    for mib in (0, 1):
        more = {"train_dir": tmp_path / str(mib), "shrink_images_to": 16, "image_cache_mib": mib}
        train_image_classifier.main(words(flags | more))
    assert_same_tensors(saved(tmp_path / "0"), saved(tmp_path / "1"))


def test_the_preset_shrinks_and_the_other_programs_follow(large_photos, tiny_run, tmp_path):
    run = tmp_path / "run"
    flags = {"dataset_dir": large_photos, "train_dir": run, "checkpoint_path": tiny_run}
    flags |= {"preset": "finetune", "preprocessing_name": "inception", "max_number_of_steps": 2}
    train_image_classifier.main(words(flags | {"train_image_size": 10, "batch_size": 8}))
    assert yaml.safe_load((run / "run.yaml").read_text())["flags"]["shrink_images_to"] == 20

    def answers(**more):
        output = tmp_path / "answers.csv"
        predict.main(
            [*words({"checkpoint_path": run, "output_file": output} | more), str(large_photos)]
        )
        scoring = {"checkpoint_path": run, "eval_dir": tmp_path, "dataset_dir": large_photos}
        eval_image_classifier.main(words(scoring | more))
        return output.read_text(), (tmp_path / "predictions.csv").read_text()

    inherited = answers()
    assert inherited == answers(shrink_images_to=20)
    assert all(a != b for a, b in zip(inherited, answers(shrink_images_to=64), strict=True))
