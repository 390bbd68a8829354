"""Measures the preset on DINOv2-small: its time beside timm, a rare class, `--reject`, `compare`.

FLOWERS has train/ and validation/, with a folder for each class. OTHERS has photos of other things.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks import environments
from benchmarks.compare import TCMALLOC
from slimtrain import compare, tasks

NET: dict[str, Any] = {"model_name": "hf://facebook/dinov2-small", "pretrained": True}
RATIO = 20


def timed(*command: object, **variables: str) -> tuple[str, float]:
    start = time.perf_counter()
    output = subprocess.check_output(
        [str(word) for word in command], text=True, env=os.environ | variables
    )
    return output, time.perf_counter() - start


def preset(flowers: Path, others: Path, run: Path, seed: int) -> None:
    flags = NET | {"dataset_dir": flowers, "train_dir": run, "preset": "finetune", "seed": seed}
    words = (f"--{name}={value}" for name, value in flags.items())
    _, seconds = timed(sys.executable, "-m", "slimtrain.train_image_classifier", *words)
    accuracy = json.loads((run / "best" / "metrics.json").read_text())["Accuracy"]
    answers = tasks.predict(checkpoint_path=run / "best", images=others, reject=0.05)
    unknown = sum(answer.outputs["label"] < 0 for answer in answers)
    print(f"seed {seed}: {accuracy:.3f} in {seconds:.0f} s, {unknown} of {len(answers)} unknown")


def rare_class(flowers: Path, folder: Path, seed: int) -> None:
    """The seed picks the two classes and the rare one's images. Validation is the test."""
    draw = random.Random(seed)
    common, rare = draw.sample(sorted(path.name for path in (flowers / "train").iterdir()), 2)
    count = len([*shutil.copytree(flowers / "train" / common, folder / "train" / common).iterdir()])
    (folder / "train" / rare).mkdir()
    for path in draw.sample(sorted((flowers / "train" / rare).iterdir()), count // RATIO):
        shutil.copy(path, folder / "train" / rare)
    flags: Any = NET | {"dataset_dir": folder / "train", "train_dir": folder / "run", "seed": seed}
    best = tasks.train("classification", **flags, preset="finetune").best
    for name in (rare, common):
        answers: Any = tasks.predict(checkpoint_path=best, images=flowers / "validation" / name)
        share = sum(answer.classes[0].name == name for answer in answers) / len(answers)
        print(f"seed {seed}: {share:.3f} of {name}, {'rare' if name == rare else 'common'}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flowers", type=Path)
    parser.add_argument("others", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parts = ["preset", "timm", "rare", "compare"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    given = parser.parse_args()
    if "compare" in given.parts and "preset" not in given.parts:
        parser.error("compare needs the runs of preset.")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for seed in given.seeds if "preset" in given.parts else ():
            preset(given.flowers, given.others, folder / f"seed_{seed}", seed)
        if "timm" in given.parts and (python := environments.python_of(environments.TORCH)):
            script = Path(__file__).parent / "contenders" / "timm_head.py"
            for _ in given.seeds:
                accuracy, seconds = timed(python, script, given.flowers, **TCMALLOC)
                print(f"timm: {float(accuracy):.3f} in {seconds:.0f} s")
        for seed in given.seeds if "rare" in given.parts else ():
            rare_class(given.flowers, folder / f"rare_{seed}", seed)
        if "compare" in given.parts:
            short = {"dataset_dir": given.flowers, "max_number_of_steps": 2, "batch_size": 8}
            tasks.train("classification", **NET, **short, train_dir=folder / "short", seed=1)
            runs = [*sorted(folder.glob("seed_*"))[:2], folder / "short"]
            compare.main([*map(str, runs), f"--output_file={folder / 'comparison.html'}"])


if __name__ == "__main__":
    main()
