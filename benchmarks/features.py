"""Times each program, and the main Python calls, on a small and a large job. Linux only.

The small job is a classifier's checkpoint on the photos given. The large one is ResNet-50 on
mosaics of those photos. Later rows use what earlier ones wrote.
"""

import argparse
import contextlib
import os
import random
import re
import shlex
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

MOSAICS = {"train": 5000, "validation": 500}
TILE = (250, 188)
TRAIN = "train_image_classifier --seed=0 --batch_size=16 --max_number_of_steps=20"
EVALUATE = "eval_image_classifier --dataset_dir={photos}"
EXPORT = "export_inference_graph --checkpoint_path=run"
PROGRAMS = {
    "`check_data`": "check_data --dataset_dir={photos}",
    "`download_and_convert_data`": (
        "download_and_convert_data --dataset_dir={photos} --output_dir=records"
    ),
    "Train 20 steps": TRAIN + " {net} --dataset_dir={photos} --train_dir=run",
    "Train the small net on each job's class folders": (
        TRAIN + " {small_net} --dataset_dir={photos} --train_dir=other"
    ),
    "The same from a table": TRAIN + " {small_net} --dataset_dir=table --train_dir=a",
    "The same from records": TRAIN + " {small_net} --dataset_dir=records --train_dir=b",
    "The same from Parquet": TRAIN + " {small_net} --dataset_dir=parquet --train_dir=c",
    "Fine-tune the small net with the preset, for one epoch": (
        "train_image_classifier --seed=0 --preset=finetune --num_epochs=1 "
        "--checkpoint_path={checkpoint} --dataset_dir={photos} --train_dir=tuned"
    ),
    "Evaluate, with the report": EVALUATE + " --checkpoint_path=run --eval_dir=run",
    "`predict`, one photo": "predict --checkpoint_path=run {photo}",
    "`predict`, the validation photos": "predict --checkpoint_path=run {photos}/validation",
    "`compare` two runs": "compare run other",
    "`inspect_checkpoint`": "inspect_checkpoint --checkpoint_path=run",
    "Export a GraphDef": EXPORT + " --format=graphdef --output_file=net.pb",
    "Export a SavedModel": EXPORT + " --format=saved_model --output_file=net",
    "Export to Keras": EXPORT + " --format=keras --output_file=net.keras",
    "Export to TFLite": EXPORT + " --format=tflite --output_file=net.tflite",
    "Export to ONNX": EXPORT + " --format=onnx --output_file=net.onnx",
    "`doctor`": "doctor {model} --dataset_dir={photos}",
    "`train_segmentation`, 10 steps": (
        "train_segmentation --seed=0 {segmenter} --dataset_dir={masks} {mask_flags} "
        "--train_crop_size=129 --train_batch_size=4 --training_number_of_steps=10 "
        "--train_logdir=masks"
    ),
    "`eval_segmentation`": (
        "eval_segmentation --dataset_dir={masks} --checkpoint_dir=masks --eval_logdir=masks"
    ),
    "`vis_segmentation`": (
        "vis_segmentation --dataset_dir={masks} --checkpoint_dir=masks --vis_logdir=masks"
    ),
    "`export_segmentation`": "export_segmentation --checkpoint_path=masks --export_path=masks.pb",
}
# Each is timed once TensorFlow has loaded.
CALLS = {
    "`tasks.evaluate`": "tasks.evaluate(checkpoint_path='run', dataset_dir=photos, eval_dir='e')",
    "`tasks.predict`, one photo": "list(tasks.predict(checkpoint_path='run', images=files[0]))",
    "`create_encoder`, the validation photos": "create_encoder(None, 'run')(files)",
}
CALLER = """
import glob, sys, time
from slimtrain import create_encoder, tasks
tasks.evaluate
photos, files = sys.argv[1], glob.glob(sys.argv[1] + "/validation/*/*")
wall, cpu = time.perf_counter(), time.process_time()
{}
print("timed", time.perf_counter() - wall, time.process_time() - cpu)
"""


def write_mosaics(photos: Path, folder: Path) -> None:
    """Writes larger photos, each of four of one class."""
    draw = random.Random(0)
    for split, count in MOSAICS.items():
        classes = sorted((photos / split).iterdir())
        for source in classes:
            tiles = [Image.open(path).resize(TILE) for path in sorted(source.iterdir())]
            (within := folder / split / source.name).mkdir(parents=True)
            for number in range(count // len(classes)):
                mosaic = Image.new("RGB", (2 * TILE[0], 2 * TILE[1]))
                for place, tile in enumerate(draw.sample(tiles, 4)):
                    mosaic.paste(tile, (place % 2 * TILE[0], place // 2 * TILE[1]))
                mosaic.save(within / f"{number}.jpg", quality=90)


def write_table_and_parquet(photos: Path, folder: Path) -> None:
    paths = sorted(photos.glob("train/*/*"))
    labels = [path.parent.name for path in paths]
    for name in ("table", "parquet"):
        (folder / name).mkdir()
    rows = "".join(f"{path},{label}\n" for path, label in zip(paths, labels, strict=True))
    (folder / "table/train.csv").write_text("file,label\n" + rows)
    table = pa.table({"image": [path.read_bytes() for path in paths], "label": labels})
    pq.write_table(table, folder / "parquet/train.parquet", 100)


def measure(arguments: list[str], folder: Path) -> list[str]:
    """Runs Python, and returns the cells for its wall time, CPU time and peak memory."""
    settings = os.environ | {"SLIMTRAIN_CACHE": str(folder / "cache")}
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        command = [sys.executable, *arguments]
        process = subprocess.Popen(command, cwd=folder, env=settings, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        seconds = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
        log.seek(0)
        output = log.read()
    if process.returncode:
        print(f"{shlex.join(command)} failed:\n{output[-1000:]}", file=sys.stderr)
        return ["failed", "", ""]
    if timed := re.search(r"^timed (\S+) (\S+)$", output, re.MULTILINE):
        seconds = float(timed[1]), float(timed[2])
    return [f"{value:.1f}" for value in (*seconds, usage.ru_maxrss / 2**20)]


def prepare(root: Path, options: argparse.Namespace) -> dict[Path, dict[str, str]]:
    """Returns each job's folder, with the values for the commands that run there."""
    small_model = f"--model_name={options.model_name}"
    small_net = f"{small_model} --train_image_size=224"
    small = {
        "photos": str(options.photos.resolve()),
        "checkpoint": str(options.checkpoint.resolve()),
        "masks": str(options.masks.resolve()),
        "mask_flags": options.mask_flags,
        "model": small_model,
        "net": small_net,
        "small_net": small_net,
        "segmenter": "--model_variant=mobilenet_v2 --depth_multiplier=0.5",
    }
    large = small | {
        "photos": str(root / "mosaics"),
        "model": "--model_name=resnet_v1_50",
        "net": "--model_name=resnet_v1_50",
        "segmenter": "--model_variant=xception_65 --output_stride=16",
    }
    if not (root / "mosaics").exists():
        write_mosaics(options.photos, root / "mosaics")
    jobs = {root / "small": small, root / "large": large}
    for folder, values in jobs.items():
        values["photo"] = str(min(Path(values["photos"]).glob("validation/*/*")))
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            write_table_and_parquet(Path(values["photos"]), folder)
    return jobs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("photos", type=Path, help="Class folders under train/ and validation/.")
    parser.add_argument("checkpoint", type=Path, help="Pretrained weights of the small net.")
    parser.add_argument("masks", type=Path, help="A dataset for segmentation.")
    parser.add_argument("--model_name", default="mobilenet_v1_025", help="The small net.")
    parser.add_argument("--mask_flags", default="--num_classes=11 --ignore_label=11")
    parser.add_argument("--rows", default="", help="A regular expression for the rows to run.")
    parser.add_argument("--keep", type=Path, help="A folder to work in, which stays.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        # Not in this process, whose peak memory every child would inherit.
        with ProcessPoolExecutor(1) as pool:
            jobs = pool.submit(prepare, (options.keep or Path(scratch)).resolve(), options).result()
        columns = [f"{job.name}, {unit}" for job in jobs for unit in ("s", "CPU s", "GiB")]
        print("| Work |", " | ".join(columns), "|\n" + "|---" * (len(columns) + 1) + "|")
        for name in filter(re.compile(options.rows).search, PROGRAMS | CALLS):
            cells = []
            for folder, values in jobs.items():
                if name in CALLS:
                    arguments = ["-c", CALLER.format(CALLS[name]), values["photos"]]
                else:
                    arguments = ["-m", "slimtrain", *PROGRAMS[name].format(**values).split()]
                cells += measure(arguments, folder)
            print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
