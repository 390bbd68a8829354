"""The flags of `doctor`."""

import dataclasses

from slimtrain import limits
from slimtrain.flags.command_line import Program
from slimtrain.flags.declaring import flag
from slimtrain.flags.devices import PRECISIONS
from slimtrain.flags.effects import without


@dataclasses.dataclass(frozen=True, kw_only=True)
class Doctor(Program):
    """Prints the versions and the devices, holds the devices to the CPU's figures, times a step and
    the input, and tests a folder. Contacts only what its flags name. Exits with 1 on a fault."""

    example = "--dataset_dir=photos --train_dir=runs"

    num_clones: int | None = flag(
        None,
        "The devices to test. Unset, every GPU, or in a cluster one.",
        at_least=1,
        at_most=limits.LOCAL_REPLICAS,
    )
    tpu: str | None = flag(None, "A TPU's name or address, or `local` on a TPU VM.")
    worker_hosts: tuple[str, ...] | None = flag(None, "host:port of each worker to test with.")
    task: int = flag(0, "This one's number among them.", at_least=0, idle=without("worker_hosts"))
    join_cluster: bool = flag(False, "Tests with the workers that TF_CONFIG or Slurm names.")
    model_name: str = flag("mobilenet_v1", "The net that is timed.")
    image_size: int | None = flag(
        None,
        "Unset, the net's own.",
        at_least=1,
        at_most=limits.IMAGE_SIDE,
        name="train_image_size",
    )
    batch_size: int = flag(
        32, "The examples in one clone's batch.", at_least=1, at_most=limits.BATCH_SIZE
    )
    precision: str = flag("float32", "What the timed net computes in.", choices=PRECISIONS)
    jit_compile: bool | None = flag(
        None, "Tests and times steps that XLA compiles. Unset, those on a GPU.", automatic=True
    )
    timing_secs: float = flag(5.0, "How long to time the step, and then the input.", at_least=0)
    dataset_dir: str | None = flag(None, "The images to time the input on. Unset, made-up photos.")
    train_dir: str | None = flag(None, "A folder to test. What it holds is left alone.")
