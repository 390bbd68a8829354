import numpy as np
import pytest

from slimtrain import train_segmentation
from tests.support import logged, refusal, words


@pytest.mark.slow
def test_epochs_adamw_the_cosine_and_early_stopping(flags, capfd):
    assert "Drop one" in refusal(train_segmentation, flags | {"num_epochs": 5}, capfd)
    del flags["training_number_of_steps"]
    flags |= {"num_epochs": 5, "optimizer": "adamw", "learning_policy": "cosine"}
    flags |= {"eval_every_n_steps": 1, "early_stopping_patience": 1, "base_learning_rate": 1e-12}
    train_segmentation.main(words(flags | {"dry_run": True}))
    assert "10 steps, which is 5 epochs" in capfd.readouterr().out
    assert not flags["train_logdir"].exists()

    train_segmentation.main(words(flags))
    assert "Stopping early" in capfd.readouterr().err
    lines = [line for line in logged(flags["train_logdir"]) if "total_loss" in line]
    assert 2 <= len(lines) < 10
    assert all(line["total_loss"] == line["cross_entropy"] for line in lines)
    expected = 1e-12 * (1 + np.cos(np.pi * np.arange(len(lines)) / 10)) / 2
    np.testing.assert_allclose([line["learning_rate"] for line in lines], expected, rtol=1e-4)
