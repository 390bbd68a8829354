"""ONNX Runtime and LiteRT, each on an export of slimtrain's own net."""

import argparse
import tempfile

from slimtrain.export import onnx_file, tflite  # isort: skip

import tensorflow as tf

from benchmarks.contenders import common, ours
from slimtrain.export.exportable import Exportable, Signature
from slimtrain.storage import files


def main(task: argparse.Namespace) -> None:
    images, _ = common.synthetic_batch(task)
    signature = Signature(
        tf.TensorSpec(images.shape, name="images"),
        lambda model, x: {"probabilities": tf.nn.softmax(model(x, training=False)[0])},
        images,
    )
    module = {"onnx": onnx_file, "litert": tflite}[task.variant]
    with tempfile.TemporaryDirectory() as folder:
        module.write(Exportable(ours.build(task), signature), path := f"{folder}/model")
        model = module.Runtime(files.read_bytes(path))
    common.repeat(lambda: model(images))


if __name__ == "__main__":
    main(common.arguments())
