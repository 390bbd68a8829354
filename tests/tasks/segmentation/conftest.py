import pytest

from examples import make_shapes
from slimtrain import train_segmentation
from slimtrain.learning import recalibration
from slimtrain.tasks import follower
from tests.support import words
from tests.tasks.segmentation.support import tiny_flags


@pytest.fixture(scope="package", autouse=True)
def quickly():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recalibration, "EXAMPLES", 8)
        patch.setattr(follower, "_GRACE_SECONDS", 0.0)
        patch.setattr(follower, "_POLL_SECONDS", 0.01)
        yield


@pytest.fixture(scope="package")
def shapes(tmp_path_factory):
    """Four classes, in images of 41 rows and 49 columns: 8 for training and 3 for validation."""
    return make_shapes.write(tmp_path_factory.mktemp("shapes"), 8, 3, (49, 41))


@pytest.fixture
def flags(shapes, tmp_path):
    return tiny_flags(shapes, tmp_path / "run")


@pytest.fixture(scope="package")
def run(shapes, tmp_path_factory):
    """A finished run of 6 steps, which saved and validated at step 3 too."""
    folder = tmp_path_factory.mktemp("run")
    more = {"eval_every_n_steps": 3, "save_interval_steps": 3, "save_summaries_images": True}
    train_segmentation.main(words(tiny_flags(shapes, folder) | more))
    return folder
