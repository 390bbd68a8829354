"""The flags that say where and how a program computes."""

import dataclasses

from slimtrain import limits
from slimtrain.errors import UserError
from slimtrain.flags.declaring import Options, flag
from slimtrain.flags.effects import when, without

PRECISIONS = ("float32", "mixed_float16", "mixed_bfloat16")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Devices(Options):
    """Devices"""

    num_clones: int = flag(
        1,
        "Copies of the model in this process, one for each GPU.",
        at_least=1,
        at_most=limits.LOCAL_REPLICAS,
    )
    clone_on_cpu: bool = flag(False, "Uses the CPU even where there are GPUs.")
    tpu: str | None = flag(None, "A TPU's name or address, or `local` on a TPU VM.")
    master: str = flag("", "Slim's session target. Only the empty one, or `local`, is accepted.")

    def check(self) -> None:
        super().check()
        if self.master not in ("", "local"):
            raise UserError(
                f"--master={self.master} names a session's server, and there are no sessions. Name "
                "a cluster with TF_CONFIG or with --worker_hosts and --task, and a TPU with --tpu."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Deployment(Devices):
    """Cluster (TF_CONFIG or Slurm can stand for these)"""

    worker_hosts: tuple[str, ...] | None = flag(None, "host:port of each worker.")
    ps_hosts: tuple[str, ...] | None = flag(None, "host:port of each parameter server.")
    job_name: str = flag("worker", "What this process is.", choices=("worker", "ps"))
    task: int = flag(0, "Its number among those. Worker 0 is the chief.", at_least=0)
    worker_replicas: int = flag(1, "The number of workers, to be checked.", at_least=1)
    num_ps_tasks: int = flag(
        0, "The number of parameter servers.", at_least=0, at_most=limits.WORKERS
    )
    sync_replicas: bool = flag(False, "Slim's synchronous mode, which needs no servers.")
    replicas_to_aggregate: int | None = flag(
        1,
        "Under --sync_replicas, the gradients in each step: the number of workers, which is the "
        "default, or a multiple of it.",
        at_least=1,
        at_most=limits.WORKERS,
        automatic=True,
        idle=without("sync_replicas"),
    )
    cluster_timeout_secs: float = flag(300.0, "How long to wait for the others.", at_least=0)
    expose_cluster_ports: bool = flag(
        False,
        "Opens the ports on every interface even if all the hosts are loopback. Whoever reaches "
        "them can run code as you.",
        from_files=False,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Compilation(Options):
    """XLA"""

    jit_compile: bool | None = flag(
        None,
        "Compiles with XLA, which is slow on a CPU. Unset, a job on a GPU is compiled if it is "
        "long enough to repay that.",
        automatic=True,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Acceleration(Compilation):
    """Accelerators"""

    precision: str = flag(
        "float32",
        "What the net computes in. Variables stay float32.",
        choices=PRECISIONS,
    )
    tf32: bool = flag(
        True,
        "Lets training round the factors of float32 products: to TF32 on recent GPUs, and to "
        "bfloat16 on a TPU. Scoring never does.",
        idle=when(lambda options: options.clone_on_cpu, "on the CPU"),
    )
    deterministic: bool = flag(
        True, "On a GPU, makes a run with the same seed give the same bits, where its ops allow it."
    )
    steps_per_execution: int = flag(
        1, "Steps in each call of compiled code.", at_least=1, at_most=limits.BATCHES
    )
    sync_batch_norm: bool = flag(False, "Normalises over the batches of all replicas together.")
    gradient_accumulation_steps: int = flag(
        1,
        "Batches of each clone whose gradients are averaged in one step.",
        at_least=1,
        at_most=limits.BATCHES,
    )
