"""slimtrain beside its peers. Prints Markdown tables; docs/performance.md explains them.

Run it from the root of a checkout, on a Linux machine that has nothing else to do.
"""

import argparse
import ctypes.util
import dataclasses
import re
import statistics
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from benchmarks import environments, photos
from benchmarks.contenders import common
from benchmarks.races import FailedError, Runner, race, spread

# The batch and the image size. At 513 pixels, DeepLab has the batch of its own trainer.
FULL = {
    "mobilenet_v1": (32, 224),
    "mobilenet_v2": (32, 224),
    "resnet_v1_50": (32, 224),
    "inception_v3": (32, 299),
    common.DEEPLAB: (8, 513),
    common.VIT: (32, 224),
}
SMALL = {net: (16, 154 if net == common.VIT else 160) for net in FULL}
SIZES = {"small": SMALL, "full": FULL}
PRECISIONS = ("float32", "bfloat16")
JOB_NET, LARGE_PHOTOS_NET = "resnet_v1_50", "mobilenet_v1"
IMAGENET_SIZE, CAMERA_SIZE = (500, 375), (4000, 3000)
# For the peers that keep no pool of memory themselves. PyTorch's guide to tuning advises it.
TCMALLOC = {"LD_PRELOAD": ctypes.util.find_library("tcmalloc_minimal") or ""}


@dataclasses.dataclass(frozen=True)
class Contender:
    """`lacks` names the tables, the nets and the precisions that it cannot take part in."""

    title: str
    module: str
    environment: environments.Environment | None = None
    variables: dict[str, str] = dataclasses.field(default_factory=dict)
    variant: str = ""
    lacks: Collection[str] = ()


def _keras(title: str, environment: environments.Environment | None, **variables: str) -> Contender:
    return Contender(title, "stock_keras", environment, variables | TCMALLOC, lacks=[common.VIT])


OURS = Contender("slimtrain", "ours")
TRACED = Contender("slimtrain.legacy", "traced")
PEERS = {
    "tf1": Contender(
        "TF-Slim", "tf1_slim", environments.TF1, lacks=["predict", "bfloat16", common.VIT]
    ),
    "keras": _keras("Keras, oneDNN", None, TF_ENABLE_ONEDNN_OPTS="1"),
    "jax": _keras("Keras, JAX", environments.JAX, KERAS_BACKEND="jax"),
    "torch": Contender("PyTorch", "torch_timm", environments.TORCH, TCMALLOC),
    "compiled": Contender(
        "PyTorch, compiled", "torch_timm", environments.TORCH, TCMALLOC, "compiled"
    ),
    "onnx": Contender("ONNX Runtime", "runtimes", variant="onnx", lacks=["train", "bfloat16"]),
    "litert": Contender("LiteRT", "runtimes", variant="litert", lacks=["train", "bfloat16"]),
    "plain": Contender("Not accelerated", "ours", None, {"SLIMTRAIN_ACCELERATION": "0"}),
}
JOB_PEERS = PEERS["keras"], PEERS["torch"]


@dataclasses.dataclass(frozen=True)
class Case:
    net: str
    batch_size: int
    image_size: int
    folder: Path
    precision: str = "float32"
    # So many steps count as one.
    steps: int = 1

    def __str__(self) -> str:
        name = f"`{self.net}` {self.batch_size} x {self.image_size}"
        return name if self.precision == "float32" else f"{name}, {self.precision}"

    def suits(self, contender: Contender) -> bool:
        return self.net not in contender.lacks and self.precision not in contender.lacks

    def start(self, contender: Contender, work: str) -> Runner | None:
        """Returns None if the contender cannot be had."""
        environment = contender.environment
        if not (python := environments.python_of(environment) if environment else sys.executable):
            return None
        task = (work, self.net, self.batch_size, self.image_size, self.folder / "photos")
        module = f"benchmarks.contenders.{contender.module}"
        options = [
            f"--variant={contender.variant}",
            f"--steps={self.steps}",
            *["--bfloat16"] * (self.precision != "float32"),
        ]
        return Runner([python, "-m", module, *map(str, task), *options], contender.variables)

    def ours(self, work: str, contender: Contender = OURS) -> Runner:
        runner = self.start(contender, work)
        assert runner
        return runner

    def job(self, **flags: object) -> Runner:
        """Starts the trainer itself, on JPEG files."""
        settings = {
            "model_name": self.net,
            "batch_size": self.batch_size,
            "train_image_size": self.image_size,
            "dataset_dir": self.folder / "photos",
            "train_dir": tempfile.mkdtemp(dir=self.folder),
            "optimizer": "momentum",
            "learning_rate": common.RATE,
            "log_every_n_steps": 1,
        } | flags
        program = [sys.executable, "-m", "slimtrain.train_image_classifier"]
        return Runner([*program, *(f"--{k}={v}" for k, v in settings.items())])


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(title: str, *columns: str) -> None:
    print(f"\n## {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def gibibytes(runner: Runner) -> str:
    return f"{runner.peak_bytes / 2**30:.1f}"


def against_peers(
    case: Case,
    work: str,
    peers: Sequence[Contender],
    rounds: int,
    images: int | None = None,
    own: Contender = OURS,
) -> list[str]:
    """Returns the cells of a row: our speed, then how many times that is of each peer's.

    A step also gets its ratio to the fastest peer, and its share of the machine's peak.
    """
    cells: list[str] = []
    seconds: list[float] = []
    verdicts: list[tuple[float, str]] = []
    with case.ours(work, own) as ours:
        for peer in peers:
            try:
                if not (runner := case.suits(peer) and case.start(peer, work)):
                    cells.append("absent" if case.suits(peer) else "")
                    continue
                with runner:
                    result = race(ours, runner, rounds)
                    cells.append(f"{spread(result.ratios)}, {gibibytes(runner)} GiB")
                seconds += result.ours
                counts = f"{ours.flops / 1e9:.1f} against {runner.flops / 1e9:.1f} GFLOP"
                verdicts.append((statistics.median(result.ratios), f"{peer.title}; {counts}"))
            except FailedError as error:
                print(f"{peer.title} failed on {case}. {error}", file=sys.stderr)
                cells.append("failed")
        speed = (images or case.batch_size) / statistics.median(seconds or [ours.turn()])
        first = f"{speed:.1f} images/s, {gibibytes(ours)} GiB"
        if work not in ("train", "predict") or own is not OURS:
            return [first, *cells]
        fastest = "**{:.2f}** ({})".format(*min(verdicts)) if verdicts else ""
        return [first, fastest, *cells, share_of_peak(case, ours, rounds)]


def share_of_peak(case: Case, ours: Runner, rounds: int) -> str:
    with case.ours("multiply") as product:
        result = race(ours, product, min(rounds, 2))
    share = statistics.median(result.ratios) * ours.flops / product.flops
    return f"{share:.0%} of {product.flops / statistics.median(result.theirs) / 1e9:.0f} GFLOP/s"


def train(cases: Sequence[Case], peers: Sequence[Contender], rounds: int) -> None:
    _steps("The train step", "train", cases, peers, rounds)


def predict(cases: Sequence[Case], peers: Sequence[Contender], rounds: int) -> None:
    # For DeepLab, the peers would also enlarge the logits, which is not the same work.
    _steps("Prediction", "predict", [c for c in cases if c.net != common.DEEPLAB], peers, rounds)


def _steps(
    title: str, work: str, cases: Sequence[Case], peers: Sequence[Contender], rounds: int
) -> None:
    peers = [peer for peer in peers if work not in peer.lacks]
    titles = (peer.title for peer in peers)
    heading(title, "Net", OURS.title, "Against the fastest", *titles, "Of the peak")
    for case in cases:
        row(case, *against_peers(case, work, peers, rounds))


def legacy(cases: Sequence[Case], peers: Sequence[Contender], rounds: int) -> None:
    peers = [peer for peer in peers if peer is PEERS["tf1"]]
    heading("The same file of slim code", "Net", TRACED.title, *(peer.title for peer in peers))
    for case in (case for case in cases if case.suits(PEERS["tf1"])):
        row(case, *against_peers(case, "train", peers, rounds, own=TRACED))


def job(cases: Sequence[Case], peers: Sequence[Contender], rounds: int) -> None:
    for case in (case for case in cases if (case.net, case.precision) == (JOB_NET, "float32")):
        heading(f"A job from JPEG files, {case}", "Work", "Result")
        for cells in _job_rows(case, rounds):
            row(*cells)


def _job_rows(case: Case, rounds: int) -> Iterator[tuple[str, str]]:
    keras, torch = JOB_PEERS
    with case.job() as whole, case.ours("train") as synthetic:
        # This uses up the batches that were read while the step was traced.
        for _ in range(3):
            whole.turn()
        ratios = race(whole, synthetic, 2 * rounds).ratios
        yield (
            "Speed, against the step on synthetic data",
            f"{spread(ratios)}, {gibibytes(whole)} GiB",
        )
        with case.job(save_interval_steps=1, max_to_keep=1) as saving:
            steps = [ratio - 1 for ratio in race(whole, saving, 2 * rounds).ratios]
        yield (
            "Steps lost to a checkpoint, its writing and its recalibration included",
            spread(steps),
        )
    starts = [_start_times(case, torch) for _ in range(min(rounds, 3))]
    ratios = [theirs / ours for ours, theirs in starts if theirs]
    seconds = f"{statistics.median(ours for ours, _ in starts):.1f} s"
    yield (
        "Command to first step, against PyTorch",
        f"{seconds}: {spread(ratios) if ratios else 'absent'}",
    )
    for title, work, peer, images in (
        ("The input pipeline alone", "read", torch, case.batch_size),
        ("Evaluation", "evaluate", keras, photos.VALIDATION_IMAGES),
    ):
        cells = against_peers(case, work, [peer], rounds, images)
        yield f"{title}, against {peer.title}", ": ".join(cells)


def _start_times(case: Case, peer: Contender) -> tuple[float, float | None]:
    with case.job() as ours:
        if theirs := case.start(peer, "job"):
            theirs.close()
        return ours.start_secs, theirs.start_secs if theirs else None


def large(cases: Sequence[Case], peers: Sequence[Contender], rounds: int) -> None:
    for case in [case for case in cases if case.net == LARGE_PHOTOS_NET][:1]:
        heading(
            f"A job from photos of 12 megapixels, {case}",
            "Flags",
            "Against whole photos and no cache",
        )
        folder = case.folder / "large"
        photos.write(folder, case.batch_size, CAMERA_SIZE)
        with case.job(dataset_dir=folder, image_cache_mib=0) as whole:
            whole.turn()
            for mib in (0, 2048):
                flags = {"shrink_images_to": 2 * case.image_size, "image_cache_mib": mib}
                with case.job(dataset_dir=folder, **flags) as ours:
                    ours.turn()
                    ratios = race(ours, whole, rounds).ratios
                row(" ".join(f"`--{k}={v}`" for k, v in flags.items()), spread(ratios))


TABLES: dict[str, Callable[[Sequence[Case], Sequence[Contender], int], None]] = {
    table.__name__: table for table in (train, legacy, predict, job, large)
}


def precisions_of_the_cpu() -> list[str]:
    has_bfloat16 = re.search(r"\b(avx512_|amx_)?bf16\b", Path("/proc/cpuinfo").read_text())
    return list(PRECISIONS[: 2 if has_bfloat16 else 1])


def usual_sizes(table: str, precision: str) -> list[str]:
    """By default, only the train step in float32 is run at the full size too."""
    return list(SIZES) if (table, precision) == ("train", "float32") else ["small"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--nets", nargs="+", choices=FULL, default=list(FULL))
    parser.add_argument("--sizes", nargs="+", choices=SIZES, help=usual_sizes.__doc__)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS)[:-1])
    parser.add_argument(
        "--precisions", nargs="+", choices=PRECISIONS, default=precisions_of_the_cpu()
    )
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    peers = [PEERS[name] for name in arguments.peers]
    racing = [*peers, *(JOB_PEERS if "job" in arguments.tables else ())]
    if not TCMALLOC["LD_PRELOAD"] and any("LD_PRELOAD" in peer.variables for peer in racing):
        parser.error("the peers are slower without tcmalloc. Run: apt install libtcmalloc-minimal4")
    with tempfile.TemporaryDirectory() as folder:
        photos.write(Path(folder, "photos"), common.CLASSES, IMAGENET_SIZE)
        for table in arguments.tables:
            cases = [
                Case(net, *SIZES[size][net], Path(folder), precision)
                for precision in arguments.precisions
                for size in arguments.sizes or usual_sizes(table, precision)
                for net in arguments.nets
            ]
            TABLES[table](cases, peers, arguments.rounds)


if __name__ == "__main__":
    main()
