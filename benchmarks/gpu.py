"""slimtrain beside PyTorch on a GPU, with no flag for speed. Prints Markdown tables.

Run it from the root of a checkout, on a Linux machine that has nothing else to do. It also runs
without a GPU, where `--small` keeps it short.
"""

import argparse
import contextlib
import dataclasses
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks import environments, photos
from benchmarks.compare import IMAGENET_SIZE, OURS, Case, Contender, heading, row
from benchmarks.races import Runner, race, spread

RESNET, MOBILENET = "resnet_v1_50", "mobilenet_v2"
ROWS = [
    (RESNET, 32, "float32"),
    (MOBILENET, 32, "float32"),
    (MOBILENET, 128, "bfloat16"),
    (RESNET, 128, "bfloat16"),
]
EAGER = Contender("PyTorch", "torch_timm", environments.TORCH)
COMPILED = dataclasses.replace(EAGER, title="PyTorch, with CUDA graphs", variant="compiled")
# Waiting for a GPU after every step would leave it idle in between.
STEPS_AT_ONCE, ROUNDS, CLASSES = 10, 3, 5
# A loader's queue holds about a second of work.
JOB_TURN_SECS = 3


@contextlib.contextmanager
def side_by_side(starts: Sequence[Callable[[], Runner | None]]) -> Iterator[list[Runner]]:
    """Compiling takes most of the time, and one core each. Only the turns are timed."""
    with contextlib.ExitStack() as stack:
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            runners = list(pool.map(lambda start: stack.enter_context(_had(start())), starts))
        yield runners


def _had(runner: Runner | None) -> Runner:
    if not runner:
        raise SystemExit("PyTorch could not be installed.")
    return runner


def cells(case: Case, ours: Runner, peers: Sequence[Runner], secs: float = 1) -> list[str]:
    races = [race(ours, peer, ROUNDS, secs) for peer in peers]
    speed = case.batch_size * case.steps / statistics.median(x for r in races for x in r.ours)
    return [f"{speed:,.0f}", *(spread(each.ratios) for each in races)]


def _against_both(title: str, work: str, own: Contender, cases: Sequence[Case]) -> None:
    heading(title, "Net", "Images/s", f"Against {EAGER.title}", f"Against {COMPILED.title}")
    pairs = [(case, contender) for case in cases for contender in (own, EAGER, COMPILED)]
    with side_by_side([partial(case.start, x, work) for case, x in pairs]) as runners:
        for number, case in enumerate(cases):
            ours, *peers = runners[3 * number : 3 * number + 3]
            row(case, *cells(case, ours, peers))


def step(cases: Sequence[Case], files: int) -> None:
    _against_both("The step alone", "train", OURS, cases)


def predict(cases: Sequence[Case], files: int) -> None:
    own = dataclasses.replace(OURS, variant="compiled")
    _against_both("Prediction, in full float32", "predict", own, cases[:2])


def job(cases: Sequence[Case], files: int) -> None:
    heading(f"A job on {files:,} JPEG files, after an epoch", "Net", "Images/s", "Against timm")
    for case in cases[:3]:
        precision = case.precision.replace("bfloat16", "mixed_bfloat16")
        flags = {"precision": precision, "log_every_n_steps": case.steps}
        starts = partial(case.job, **flags), partial(case.start, EAGER, "timm_job")
        with side_by_side(starts) as (ours, theirs):
            ours.skip(files // case.batch_size // case.steps)
            row(case, *cells(case, ours, [theirs], JOB_TURN_SECS))


def start(cases: Sequence[Case], files: int) -> None:
    case = dataclasses.replace(cases[0], steps=1)
    heading(f"Seconds from the command to the first step, {case}", "Run", "Seconds")
    os.environ["SLIMTRAIN_CACHE"] = tempfile.mkdtemp(dir=case.folder)
    starts: dict[str, Callable[[], Runner | None]] = {
        "slimtrain": case.job,
        "slimtrain, repeated": case.job,
        "timm": lambda: case.start(EAGER, "timm_job"),
    }
    for title, begin in starts.items():
        with _had(begin()) as runner:
            row(title, f"{runner.start_secs:.1f}")


def read(cases: Sequence[Case], files: int) -> None:
    case = cases[0]
    heading("The input alone, after an epoch", "Prepared", "Images/s", "Against no cache")
    for title, variant in (("Wholly on the host", ""), ("For an accelerator", "staged")):
        pair = (dataclasses.replace(OURS, variant=x) for x in (f"{variant} cached", variant))
        with side_by_side([partial(case.start, x, "read") for x in pair]) as (ours, plain):
            ours.skip(files // case.batch_size // case.steps + 1)
            row(title, *cells(case, ours, [plain]))


TABLES = {table.__name__: table for table in (step, job, start, read, predict)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--files", type=int, default=20_000)
    parser.add_argument("--small", action="store_true", help="One MobileNet, at 4 x 64.")
    parser.add_argument("--minutes", type=float, default=7, help="No table is begun after these.")
    given = parser.parse_args()
    # TensorFlow would take all the GPU's memory.
    os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
    environments.python_of(environments.TORCH)
    end = time.monotonic() + 60 * given.minutes
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        photos.write(folder / "photos", CLASSES, IMAGENET_SIZE, given.files // CLASSES)
        rows, side = ([(MOBILENET, 4, "float32")], 64) if given.small else (ROWS, 224)
        cases = [Case(net, size, side, folder, kind, STEPS_AT_ONCE) for net, size, kind in rows]
        for table in given.tables:
            if time.monotonic() < end:
                TABLES[table](cases, given.files)
            else:
                print(f"\nThere was no time left for --tables {table}.")


if __name__ == "__main__":
    main()
