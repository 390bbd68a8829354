"""Stores what the checkout in the current folder promises: python -m tests.released.store FOLDER

That is the code of its manual, and small work of each kind with the figures that it gives. Every
later release has to run the one and open the other.
"""

import contextlib
import csv
import importlib
import json
import os
import re
import shutil
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

from examples import make_shapes
from slimtrain import tasks
from tests import tiny
from tests.released import stored_net  # noqa: F401

SMALL = "--dataset_dir=photos --batch_size=4 --model_name=stored --optimizer=momentum"
RECIPE = f"{SMALL} --image_size=8"
VALIDATED = f"{SMALL} --learning_rate=0.1 --eval_every_n_steps=2"
TABLE = f"{VALIDATED} --dataset_dir=clips.csv --validation_fraction=0.3"
# For each run, its program and its flags.
RUNS = {
    "classifier": (
        "train_image_classifier",
        f"{SMALL} --moving_average_decay=0.9 --eval_every_n_steps=2 --learning_rate=0.1",
    ),
    "held_back": (
        "train_image_classifier",
        f"{SMALL} --dataset_dir=photos/train --validation_fraction=0.3 --eval_every_n_steps=2",
    ),
    "segmenter": (
        "train_segmentation",
        "--dataset_dir=shapes --model_variant=jitnet --filter_depth_multiplier=0.02 "
        "--train_crop_size=17 --train_batch_size=4 --optimizer=sgd --base_learning_rate=0.1",
    ),
    "spatial_transformer": ("recipes.spatial_transformer", f"{RECIPE} --optimizer=sgd"),
    "ws_dan": ("recipes.ws_dan", f"{RECIPE} --num_parts=2"),
    "distribution_net": ("recipes.distribution_net", RECIPE),
    "deep_sort": ("recipes.deep_sort", f"{RECIPE} --images_per_identity=2"),
    "sact": (
        "recipes.sact",
        "--dataset_dir=photos --batch_size=4 --model=2_1_1_1 --base_channels=1 --image_size=16 "
        "--model_type=sact --optimizer=sgd",
    ),
    "near_duplicates": (
        "train_image_classifier",
        f"{VALIDATED} --dataset_dir=clips --validation_fraction=0.3",
    ),
    "folds": ("train_image_classifier", f"{VALIDATED} --dataset_dir=clips --folds=2"),
    "values": ("train_image_classifier", f"{TABLE} --targets=values --label_column=price"),
    "tags": ("train_image_classifier", f"{TABLE} --targets=tags --label_column=tags"),
    "head": (
        "train_image_classifier",
        "--dataset_dir=clips --checkpoint_path=classifier --preset=finetune",
    ),
}
# Where a run's weights are, if not in its own folder.
WEIGHTS = {"folds": "folds/fold_2", "head": "head/best"}
EXPORTS = {
    "graphdef": "model.pb",
    "keras": "model.keras",
    "saved_model": "model",
    "tflite": "m.tflite",
}
# The export of each run whose answer is more than its logits: calibrated, scaled or cut off.
ANSWERING = {f"exports/head/{name}": ("head", format) for format, name in EXPORTS.items()}
ANSWERING |= {
    "exports/head/model.onnx": ("head", "onnx"),
    "exports/values.tflite": ("values", "tflite"),
    "exports/tags.tflite": ("tags", "tflite"),
}
IMAGES = np.random.default_rng(0).uniform(-1, 1, (2, 8, 8, 3)).astype(np.float32)


def call(program, flags):
    main = ".__main__" if program.startswith("recipes") else ""
    importlib.import_module(f"slimtrain.{program}{main}").main(flags.split())


def train(name, steps, more=""):
    """The preset chooses the length of its run, which is no step at all."""
    program, flags = RUNS[name]
    length = "" if "--preset" in flags else f"--max_number_of_steps={steps}"
    call(program, f"{flags} --train_dir={name} {length} {more}")


def evaluate(name):
    """Scores a run on its own data, and returns the figures."""
    program, flags = RUNS[name]
    data, weights = re.findall(r"--dataset_dir=\S+", flags)[-1], WEIGHTS.get(name, name)
    if program == "train_segmentation":
        call("eval_segmentation", f"{data} --checkpoint_dir={name} --eval_logdir=scores")
    elif program == "train_image_classifier":
        call("eval_image_classifier", f"{data} --checkpoint_path={weights} --eval_dir=scores")
    else:
        call(program, f"{data} --mode=eval --train_dir={name} --eval_dir=scores")
    metrics = json.loads(Path("scores/metrics.json").read_text())
    return {key: value for key, value in metrics.items() if type(value) in (int, float)}


def scored_images():
    """Returns the files that the last `evaluate` of a classifier scored."""
    with open("scores/predictions.csv", newline="") as file:
        return sorted(os.path.relpath(row["file"]) for row in csv.DictReader(file))


def answer(path):
    """Returns the outputs that a run or an export gives for an image that none has trained on."""
    (found,) = tasks.predict(checkpoint_path=path, images="photos/validation/red/0.png")
    return {name: np.ravel(values).tolist() for name, values in found.outputs.items()}


def resume(name):
    """Takes one more step with the run's own flags, and returns the sum of each tensor."""
    train(name, 3)
    reader = tf.train.load_checkpoint(WEIGHTS.get(name, name))
    names = sorted(reader.get_variable_to_shape_map())
    return {name: float(np.sum(np.abs(reader.get_tensor(name)))) for name in names}


def store_manual(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for page in [*Path().glob("*.md"), *Path().glob("docs/*.md")]:
        pattern = r"^```(?:sh|python)\n.*?^```\n|^## .*?\n"
        parts = re.findall(pattern, page.read_text(), re.DOTALL | re.MULTILINE)
        if any(part.startswith("```") for part in parts):
            (folder / page.name).write_text("\n".join(parts))


def write_clips():
    """Writes six scenes for each colour, of which three have a second frame, and their table."""
    random, rows = np.random.default_rng(0), ["file,tags,price"]
    for name, colour in tiny.COLOURS.items():
        Path("clips", name).mkdir(parents=True)
        for scene in range(6):
            pixels = (colour + random.normal(0, 40, (6, 6, 1))).clip(0, 255).astype(np.uint8)
            for side in (16, 15)[: 1 + scene % 2]:
                path = f"clips/{name}/{random.bytes(4).hex()}.png"
                Image.fromarray(pixels).resize((side, side), Image.Resampling.BICUBIC).save(path)
                rows.append(f"{path},{name}{';late' * (scene > 2)},{5000.25 + colour[0] + scene}")
    Path("clips.csv").write_text("\n".join(rows) + "\n")


def store_work():
    tiny.write_photos(Path("photos"), (("train", 4), ("validation", 2)))
    make_shapes.write(Path("shapes"), 4, 2, (17, 17))
    write_clips()
    for name in RUNS:
        train(name, 2, "--seed=1")
    plain = {f"exports/{name}": ("classifier", format) for format, name in EXPORTS.items()}
    for path, (name, format) in (plain | ANSWERING).items():
        tasks.export(checkpoint_path=WEIGHTS.get(name, name), format=format, output_file=path)
    for data in ("photos", "shapes"):
        flags = f"--dataset_dir={data} --output_dir=records/{data} --num_shards=1"
        call("download_and_convert_data", flags)
    logits = keras.saving.load_model("exports/model.keras")(IMAGES)[0].numpy().tolist()
    runs = (WEIGHTS.get(name, name) for name, _ in ANSWERING.values())
    answers = {path: answer(path) for path in [*dict.fromkeys(runs), *ANSWERING]}
    scores, scored = {}, {}
    for name, (program, _) in RUNS.items():
        scores[name] = evaluate(name)
        if program == "train_image_classifier":
            scored[name] = scored_images()
    for pattern in ("events.*", "report.html", "evaluations.jsonl"):
        for path in Path().rglob(pattern):
            path.unlink()
    shutil.rmtree("scores")
    shutil.copytree(".", "../resumed")
    with contextlib.chdir("../resumed"):
        resumed = {name: resume(name) for name in RUNS}
        folds = json.loads(Path("folds/folds.json").read_text())
    shutil.rmtree("../resumed")
    for path in Path().rglob("run.yaml"):
        path.write_text(path.read_text().replace(str(Path.cwd()), "/elsewhere"))
    figures = {"logits": logits, "answers": answers, "scores": scores, "scored": scored}
    return figures | {"resumed": resumed, "folds": folds}


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    store_manual(target / "manual")
    (target / "work").mkdir()
    with contextlib.chdir(target / "work"):
        (target / "figures.json").write_text(json.dumps(store_work()) + "\n")
