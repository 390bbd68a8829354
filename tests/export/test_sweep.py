"""Every task, and every origin of a net, goes through every format.

Each export gives its checkpoint's answer twice: in `predict`, without the code that made it, and in
a new process that follows only its metadata.
"""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from examples import make_shapes
from slimtrain import export, nets, tasks
from slimtrain.errors import UserError
from slimtrain.export.formats import FORMATS
from slimtrain.nets import registry as net_registry
from slimtrain.tasks import registry
from tests.export import client
from tests.legacy.support import FOLDER, write
from tests.released.stored_net import stored
from tests.support import REFERENCE, ROOT, relative_error
from tests.tasks.every_task import FLAGS, SMALL, tilt

NET = """
def small(images, num_classes=10, is_training=False):
    x = tf.reduce_mean(slim.conv2d(images, 4, 3, 2), [1, 2])
    return slim.fully_connected(x, num_classes, activation_fn=None), {}
small.default_image_size = 8
"""
FORK = {
    "nets/small.py": NET,
    "nets/nets_factory.py": """
    from nets import small
    networks_map = {"small": small.small}

    def get_network_fn(name, num_classes, weight_decay=0.0, is_training=False):
        network_fn = lambda images: small.small(images, num_classes)
        network_fn.default_image_size = 8
        return network_fn
    """,
    "preprocessing/preprocessing_factory.py": """
    def get_preprocessing(name, is_training=False):
        return lambda image, *size: tf.image.resize_images(image, size)[..., ::-1] / 50 - [1, 2, 3]
    """,
}
# The flags that name a user's code or graph, which no export may need.
CODE = {"net_fn": {"net_fn": "small.py:small"}, "fork": {"slim_dir": "old_fork"}}
TABLE = SMALL | {"dataset_dir": "table"}
CALIBRATED = {"calibrate": True, "eval_every_n_steps": 1}
# The task and the flags of each run.
RUNS = {name: (name, flags) for name, flags in FLAGS.items()} | {
    "classification": ("classification", SMALL | CALIBRATED),
    "segmentation": ("segmentation", FLAGS["segmentation"] | {"dataset_dir": "shapes"}),
    # Its logits start at 0.
    "ws_dan": ("ws_dan", FLAGS["ws_dan"] | {"max_number_of_steps": 1}),
    "tags": ("classification", TABLE | {"targets": "tags", "label_column": "tags"}),
    "values": ("classification", TABLE | {"targets": "values", "label_column": "price"}),
    "net_fn": ("classification", CALIBRATED),
    "fork": ("classification", {"model_name": "small"}),
    "graph": ("classification", {"checkpoint_path": FOLDER / "one_row.pb"}),
    "registered": ("classification", {"model_name": "mine"}),
    "recipe": ("distribution_net", FLAGS["distribution_net"] | {"model_name": "mine"}),
    "hub": ("classification", {"model_name": REFERENCE / "hub/vit", "pretrained": True}),
}
# These differ from other runs only in where the net comes from, so a few formats cover them.
QUICK = {
    "net_fn": ("keras", "onnx"),
    "fork": ("tflite", "saved_model"),
    "graph": ("onnx",),
    "registered": ("graphdef",),
    "recipe": ("keras",),
    "hub": ("graphdef", "onnx"),
}
CASES = [(name, format) for name in RUNS for format in FORMATS]
SLOW = [(name, format) for name, format in CASES if format not in QUICK.get(name, FORMATS)]
MAIN = ("logits", "features", "degrees", "values", "labels")


def marked(name, format):
    """For a task, one format will do: `test_metadata.py` takes `predict` through the others."""
    is_slow = format not in QUICK.get(name, ["tflite"])
    return pytest.param(name, format, marks=pytest.mark.slow if is_slow else ())


class Workshop:
    """Makes each run and each export once."""

    def __init__(self, folder, photos):
        self.folder, self.photos, self.expected = folder, photos, {}
        self.image = folder / "image.png"
        Image.fromarray(export.pictures(1, (21, 27))[0]).save(self.image)
        make_shapes.write(folder / "shapes", 4, 2, (27, 21))
        write(folder / "small.py", NET)
        for name, code in FORK.items():
            write(folder / "old_fork" / name, code)
        (folder / "table").mkdir()
        files = enumerate(sorted(photos.glob("train/*/[01].png")))
        rows = [f"{path},{path.parent.name};{n % 2 * 'odd'},{n + 0.5}" for n, path in files]
        (folder / "table/train.csv").write_text("\n".join(["file,tags,price", *rows]))

    def export(self, name, format):
        path, code = self.folder / f"{name}.{format}", CODE.get(name, {})
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(self.folder)
            patch.setattr(net_registry, "_SPECS", dict(net_registry._SPECS))
            nets.register("mine", stored, scope="Mine", image_size=8, preprocessing="unit")
            if name not in self.expected:
                task, flags = RUNS[name]
                flags = {"dataset_dir": self.photos, "max_number_of_steps": 0, "seed": 1} | flags
                tasks.train(task, **flags, **code, train_dir=name, recalibrate_batch_norm=False)
                self.expected[name] = self.predict(name, **code)
            if not path.exists():
                tasks.export(checkpoint_path=name, format=format, output_file=path, **code)
        return path

    def predict(self, path, **flags):
        outputs = tasks.predict(checkpoint_path=path, images=self.image, **flags)[0].outputs
        return outputs[next(name for name in MAIN if name in outputs)]

    def check(self, name, format, answer, by_pillow=False):
        expected = self.expected[name]
        assert np.ptp(expected) or expected.size == 1
        if name == "segmentation":
            np.testing.assert_array_equal(answer, expected)
        else:
            # The tracker's input is whole numbers, and so are Pillow's pixels.
            is_rounded = by_pillow or (name == "deep_sort" and format != "keras")
            assert relative_error(answer.ravel(), expected.ravel()) < (0.02 if is_rounded else 1e-3)


@pytest.fixture(scope="module")
def workshop(photos, tmp_path_factory):
    tilt()
    return Workshop(tmp_path_factory.mktemp("exports"), photos)


def test_the_sweep_has_every_task():
    assert set(registry.BUILT_IN) <= RUNS.keys() - QUICK.keys()


@pytest.mark.parametrize(("name", "format"), [marked(*case) for case in CASES])
def test_predict_runs_it_without_its_code(name, format, workshop):
    workshop.check(name, format, workshop.predict(workshop.export(name, format)))


@pytest.mark.parametrize("is_whole", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_new_process_needs_only_the_file_and_what_the_manual_names(is_whole, workshop):
    wanted = [case for case in CASES if is_whole or case not in SLOW]
    paths = [workshop.export(*case) for case in wanted]
    command = [sys.executable, "-P", client.__file__, workshop.folder, workshop.image]
    subprocess.run(command, check=True, timeout=600, env=os.environ | {"PYTHONPATH": str(ROOT)})
    answers = np.load(workshop.folder / "answers.npz")
    for case, path in zip(wanted, paths, strict=True):
        # A Keras file holds the model alone, which this task's `outputs` multiply by 30.
        answer = answers[path.name] * (30 if case == ("tilt", "keras") else 1)
        workshop.check(*case, answer, by_pillow=case[0] == "hub")

    # So do the nets that are too large for this sweep.
    pattern = r"@[\w.]*serializable.*\n(?:class|def) (\w+)"
    sources = (path for top in ("slimtrain", "nets") for path in (ROOT / top).rglob("*.py"))
    ours = {f"slimtrain>{x}" for path in sources for x in re.findall(pattern, path.read_text())}
    assert "slimtrain>SpatialSqueeze" in ours
    assert {x for x in answers["known to Keras"] if x.startswith("slimtrain>")} == ours


def test_evaluation_needs_no_code_either(workshop, photos, tmp_path):
    path, data = workshop.export("fork", "saved_model"), {"dataset_dir": photos}
    code = {"checkpoint_path": workshop.folder / "fork", "slim_dir": workshop.folder / "old_fork"}
    ours = tasks.evaluate(checkpoint_path=path, eval_dir=tmp_path, **data)
    assert ours["Loss"] == pytest.approx(tasks.evaluate(eval_dir=tmp_path, **code, **data)["Loss"])


@pytest.mark.parametrize("flag", [{"end_point": "features"}, {"threshold": 0}, {"image_size": 9}])
def test_what_needs_the_code_is_refused_without_it(flag, workshop):
    with pytest.raises(UserError, match="any code that its net needs"):
        tasks.load(checkpoint_path=workshop.export("fork", "saved_model"), **flag)
