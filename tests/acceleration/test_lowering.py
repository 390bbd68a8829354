"""What `make check-tpu` hands to the compiler."""

import re
import subprocess
import sys

import pytest

from tests.acceleration import lowering, steps, tpu_compiler
from tests.model_deploy.conftest import network  # noqa: F401

# The other families are made of the same layers as these.
NETS = ("cifarnet", "resnet_v1_50", "mobilenet_v3_small", "inception_v2", "nasnet_cifar", "deeplab")
TASKS = tuple(name for name in steps.TASKS if name not in ("classification", "segmentation"))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return steps.write_data(tmp_path_factory.mktemp("data"))


@pytest.mark.parametrize(
    "case", ["lenet", *(pytest.param(case, marks=pytest.mark.slow) for case in NETS + TASKS)]
)
def test_both_steps_lower_to_static_shapes_and_convolve_in_bfloat16(case, data):
    for text in lowering.programs(case, "mixed_bfloat16", data).values():
        assert re.search(r"stablehlo.convolution.*-> tensor<\w*xbf16>", text)
        assert not re.search(r"tensor<[\dx]*\?|custom_call", text)


def test_the_compiler_is_not_loaded_where_there_is_a_network(network, tmp_path):  # noqa: F811
    host = network.add_host()
    # With -S it could not import JAX, even if the guard failed.
    command = [*host.prefix, sys.executable, "-S", tpu_compiler.__file__, tmp_path]
    assert "unshare -rn" in subprocess.run(command, capture_output=True, text=True).stderr
