import gc
import os

import pytest

import slimtrain  # noqa: F401  (sets TensorFlow's defaults before anything loads it)

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# `make test-gpu` sets it. Programs in other processes then share the GPU with this one.
if ON_A_GPU := bool(os.environ.get("SLIMTRAIN_TEST_GPU")):
    os.environ |= {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "NVIDIA_TF32_OVERRIDE": "0"}
else:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.pop("TF_CONFIG", None)

import tensorflow as tf
from hypothesis import settings
from tensorflow.python.autograph.impl import api as autograph

from slimtrain import train_image_classifier
from tests import tiny
from tests.support import REAL, words

# Devices are fixed once TensorFlow runs its first op, and some tests need two clones.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)

if ON_A_GPU:
    if not tf.config.list_physical_devices("GPU"):
        pytest.exit("TensorFlow sees no GPU. `slimtrain doctor` tells why.", 1)
    tf.config.experimental.enable_tensor_float_32_execution(False)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["SLIMTRAIN_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def autograph_converts_our_functions():
    """Where it cannot, as at most uses of `:=`, it tells the user to report a bug in TensorFlow."""
    warn_and_call = autograph._fall_back_unconverted

    def fall_back(function, args, kwargs, options, error):
        if str(getattr(function, "__module__", "")).startswith("slimtrain"):
            pytest.fail(f"AutoGraph cannot convert {function}: {error}")
        return warn_and_call(function, args, kwargs, options, error)

    autograph._fall_back_unconverted = fall_back


@pytest.fixture(autouse=True)
def collected_after_a_slow_test(request):
    """Python counts objects, not bytes, so it lets gigabytes of large nets and graphs pile up."""
    yield
    if request.node.get_closest_marker("slow"):
        gc.collect()


@pytest.fixture(scope="session")
def real():
    """The folder of other people's weights and photos, which may not be shipped."""
    if not REAL.is_dir():
        pytest.skip(f"{REAL} is absent: set SLIMTRAIN_REAL_DATA to the third-party material")
    return REAL


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Three classes of generated images: 24 for training and 15 for validation."""
    return tiny.write_photos(tmp_path_factory.mktemp("photos"))


@pytest.fixture(scope="session")
def tiny_flags(photos):
    """Flags under which the tiny net learns the photos' colours. Only `train_dir` is missing."""
    return {
        "dataset_dir": photos,
        "model_name": "tiny",
        "batch_size": 8,
        "optimizer": "momentum",
        "learning_rate": 0.1,
        "max_number_of_steps": 40,
        "seed": 1,
    }


@pytest.fixture(scope="session")
def tiny_run(tiny_flags, tmp_path_factory):
    """A finished run with moving averages, which no test may change."""
    folder = tmp_path_factory.mktemp("tiny_run")
    flags = {"train_dir": folder, "moving_average_decay": 0.9, "preprocessing_name": "lenet"}
    train_image_classifier.main(words(tiny_flags | flags | {"train_image_size": 10}))
    return folder
