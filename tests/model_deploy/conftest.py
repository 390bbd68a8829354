import pytest

from tests.model_deploy.hosts import Network
from tests.model_deploy.processes import Processes


@pytest.fixture
def processes(tmp_path_factory):
    started = Processes(tmp_path_factory.mktemp("logs"))
    yield started
    started.close()


@pytest.fixture
def network():
    made = Network()
    yield made
    made.close()


@pytest.fixture
def flags(photos, tmp_path):
    """A run with all that is random, and all that has state."""
    return {
        "dataset_dir": photos,
        "train_dir": tmp_path / "run",
        "model_name": "tiny",
        "model_options": "dropout_keep_prob=0.8",
        "batch_size": 4,
        "optimizer": "momentum",
        "learning_rate": 0.05,
        "num_epochs_per_decay": 10,
        "moving_average_decay": 0.9,
        "clip_gradient_norm": 0.5,
        "seed": 3,
    }
