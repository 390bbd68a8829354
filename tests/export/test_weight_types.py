"""TFLite models with smaller weights, which need no calibration."""

import numpy as np
import pytest

from slimtrain import nets, tasks
from slimtrain.errors import UserError
from tests.export.support import tensor_types, write_checkpoint
from tests.support import relative_error


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("lenet") / "net", nets.build("lenet", 3))


@pytest.mark.parametrize(("weight_type", "limit"), [("float16", 2e-3), ("int8", 0.05)])
def test_the_file_shrinks_and_answers_alike(weight_type, limit, checkpoint, photos, tmp_path):
    path, flags = tmp_path / "model.tflite", {"checkpoint_path": checkpoint}
    report = tasks.export(**flags, format="tflite", weight_type=weight_type, output_file=path)
    assert report.trials[0].input.dtype == "float32"
    assert np.dtype(weight_type).type in tensor_types(path)
    count = nets.build("lenet", 3).count_params()
    assert path.stat().st_size < 1.05 * count * np.dtype(weight_type).itemsize
    ours, theirs = (
        tasks.predict(checkpoint_path=x, images=photos / "train/red/0.png")[0].outputs["logits"]
        for x in (path, checkpoint)
    )
    assert 0 < relative_error(ours, theirs) < limit


@pytest.mark.parametrize(
    ("flags", "message"),
    [({"format": "onnx"}, "only TFLite"), ({"format": "tflite", "quantize": True}, "throughout")],
)
def test_it_is_refused_where_it_cannot_work(flags, message, checkpoint, tmp_path):
    flags |= {"checkpoint_path": checkpoint, "output_file": tmp_path / "model"}
    with pytest.raises(UserError, match=message):
        tasks.export(**flags, weight_type="float16")
