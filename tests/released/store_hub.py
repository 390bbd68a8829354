"""Stores a release's work with hub nets: python store_hub.py MODELS PHOTOS FOLDER

Run it with that release and its extra `hub`. MODELS has a folder for each name below. The tiny
transformers are stored whole. Of the others only the names and shapes are kept, with the logits
that the release gives when they hold seeded values.
"""

import json
import lzma
import sys
import tarfile
import tempfile
from pathlib import Path

import tensorflow as tf

from slimtrain import checkpoints, tasks

sys.path.append(str(Path(__file__).parents[1] / "reference/hub"))
import seeded

WHOLE = ("vit", "deit", "dinov2_with_registers")
# With the gain of their kernels.
SEEDED = {"resnet18": 1, "resnetv2_50": 1, "darknet53": 1, "cspdarknet53": 1.1, "cspresnet50": 1}
SEEDED |= {"mobilenetv3_small_050": 1.3, "mobilenetv3_large_100": 1.3, "efficientnet_b0": 1.6}
FLAGS = {"pretrained": True, "seed": 1, "batch_size": 4, "recalibrate_batch_norm": False}
FLAGS |= {"optimizer": "adam", "learning_rate": 1e-3, "moving_average_decay": 0.9}


def train(name, steps, **flags):
    flags |= {"model_name": str(models / name), "dataset_dir": photos, "train_dir": work / name}
    tasks.train("classification", **FLAGS, **flags, max_number_of_steps=steps)
    return tf.train.load_checkpoint(work / name)


def logits(name):
    (answer,) = tasks.predict(checkpoint_path=work / name, images=photos / "train/red/0.png")
    return answer.outputs["logits"].tolist()


def record(name):
    text = (work / name / "run.yaml").read_text()
    for folder in (models, work, photos.parent):
        text = text.replace(str(folder), "/elsewhere")
    return text


def store_whole(name, archive):
    sides = {"train_image_size": 12, "image_width": 20 if name == "vit" else 12}
    train(name, 2, **sides)
    figures = {"logits": logits(name)}
    (work / "run.yaml").write_text(record(name))
    archive.add(work / "run.yaml", f"{name}/run.yaml")
    for format in ("keras", "graphdef", "saved_model"):
        path = work / f"{name}.{format}"
        tasks.export(checkpoint_path=work / name, format=format, output_file=path)
        archive.add(path, path.name)
    for pattern in ("checkpoint", "model.ckpt-2.*"):
        for path in (work / name).glob(pattern):
            archive.add(path, path.relative_to(work))
    train(name, 3, **sides)
    return figures | {"resumed": logits(name)}


def store_seeded(name):
    reader = train(name, 0, train_image_size=32)
    shapes = reader.get_variable_to_shape_map()
    scalars = {key: reader.get_tensor(key).item() for key, shape in shapes.items() if not shape}
    shapes = {key: shape for key, shape in sorted(shapes.items()) if shape}
    tensors = {key: seeded.tensor(key, shape, SEEDED[name], True) for key, shape in shapes.items()}
    tensors |= {key: reader.get_tensor(key) for key in scalars}
    with checkpoints.CheckpointWriter(str(work / name)) as writer:
        writer.save(0, {key: tf.constant(x) for key, x in tensors.items()})
    figures = {"shapes": shapes, "scalars": scalars, "gain": SEEDED[name]}
    return figures | {"run": record(name), "logits": logits(name)}


if __name__ == "__main__":
    models, photos, target = (Path(path).resolve() for path in sys.argv[1:])
    work = Path(tempfile.mkdtemp())
    with tarfile.open(target / "hub.tar.xz", "w:xz") as archive:
        figures = {name: store_whole(name, archive) for name in WHOLE}
    figures |= {name: store_seeded(name) for name in SEEDED}
    (target / "hub.json.xz").write_bytes(lzma.compress(json.dumps(figures).encode()))
