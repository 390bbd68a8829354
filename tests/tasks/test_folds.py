"""Cross-validation."""

import json

import numpy as np
import pytest

from slimtrain import tasks, train_image_classifier
from slimtrain.errors import UserError
from tests.support import logged, words


def test_each_image_validates_once_and_the_last_scores_are_averaged(
    tiny_flags, photos, tmp_path, capfd
):
    data = {"dataset_dir": photos / "train"}
    flags = tiny_flags | data | {"train_dir": tmp_path, "folds": 3, "max_number_of_steps": 3}
    train_image_classifier.main(words(flags))
    assert "Spread" in capfd.readouterr().out
    runs, scored = [tmp_path / f"fold_{number}" for number in (1, 2, 3)], []
    losses = [logged(run)[-1]["validation/Loss"] for run in runs]
    for run, loss in zip(runs, losses, strict=True):
        result = tasks.evaluate(checkpoint_path=run, eval_dir=run, **data)
        assert result["Loss"] == pytest.approx(loss, rel=1e-4)
        scored += [x.split(",")[0] for x in (run / "predictions.csv").read_text().splitlines()[1:]]
    assert sorted(scored) == sorted(map(str, photos.glob("train/*/*.png")))
    expected = {"mean": np.mean(losses), "std": np.std(losses, ddof=1), "folds": losses}
    assert json.loads((tmp_path / "folds.json").read_text())["Loss"] == expected
    with pytest.raises(UserError, match="holds a run with --folds=3"):
        tasks.train("classification", **flags | {"folds": 4})


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ({"fold": 1}, "Give --folds"),
        ({"folds": 100_000_000}, "at most 1000"),
        ({"folds": 2, "fold": 3}, "no fold 3 of 2"),
        ({"folds": 2, "validation_fraction": 0.2}, "each fold validates in turn"),
        ({"folds": 2, "max_number_of_steps": None}, "Add --num_epochs"),
        ({"folds": 2, "worker_hosts": "localhost:1,localhost:2"}, "one fold at a time"),
    ],
)
def test_what_cannot_be_cross_validated_is_refused(flags, said, tiny_flags, tmp_path):
    with pytest.raises(UserError, match=said):
        tasks.train("classification", **tiny_flags | flags, train_dir=tmp_path)
