"""Trains on a folder of a million images: the time to the first step, and memory. Linux only.

The images are small JPEGs of noise, in a temporary folder. Further flags go to the trainer.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

REPORTS = 10
TINY_NET = Path(__file__).parents[1] / "tests" / "tiny.py"


def write_folder(root: Path, files: int, classes: int) -> None:
    random = np.random.default_rng(0)
    for number in range(files):
        label, place = divmod(number, -(-files // classes))
        path = root / f"class_{label}" / f"photo_{number}.jpg"
        if not place:
            path.parent.mkdir(parents=True)
        Image.fromarray(random.integers(256, size=(32, 32, 3), dtype=np.uint8)).save(path)


def usage(pid: int) -> str:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    seconds = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    resident = int(fields[21]) * os.sysconf("SC_PAGE_SIZE")
    return f"{seconds:7.1f} s of CPU {resident >> 20:6,} MiB"


def train(root: Path, steps: int, more_flags: list[str]) -> None:
    command = [
        *(sys.executable, "-m", "slimtrain.train_image_classifier"),
        *(f"--dataset_dir={root / 'photos'}", f"--train_dir={root / 'run'}"),
        *(f"--import_module={TINY_NET}", "--model_name=tiny"),
        # The process must outlive the last report.
        *(f"--max_number_of_steps={steps + 10}", "--log_every_n_steps=1", *more_flags),
    ]
    reported = np.linspace(0, steps, REPORTS + 1, dtype=int)
    start = time.perf_counter()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as trainer:
        for line in trainer.stderr or ():
            if not (match := re.match(r"\s*step\s+([\d,]+)", line)):
                print(line, end="", file=sys.stderr)
            elif (step := int(match[1].replace(",", ""))) == 1 or step in reported:
                seconds = time.perf_counter() - start
                print(f"step {step:6} {seconds:7.1f} s {usage(trainer.pid)}", flush=True)
    if trainer.returncode:
        sys.exit(trainer.returncode)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--files", type=int, default=1_000_000)
    parser.add_argument("--classes", type=int, default=100)
    parser.add_argument("--steps", type=int, default=10_000)
    arguments, more_flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        write_folder(Path(folder, "photos"), arguments.files, arguments.classes)
        train(Path(folder), arguments.steps, more_flags)


if __name__ == "__main__":
    main()
