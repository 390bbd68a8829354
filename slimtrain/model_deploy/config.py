"""`DeploymentConfig`: slim's deployment arguments in, a strategy out."""

import base64
import contextlib
import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import tensorflow as tf

from slimtrain import errors, internals
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.model_deploy import cluster as clusters
from slimtrain.model_deploy import devices, loopback, parameter_servers, peers
from slimtrain.model_deploy.input_context import InputContext
from slimtrain.model_deploy.workers import Workers
from slimtrain.variables import Variable, backing

_HOW_TO_NAME = (
    "Name it with TF_CONFIG, or with --worker_hosts, --ps_hosts and --task. To try one on this "
    "machine: slimtrain launch --workers=2 -- <program> <flags>"
)


class DeploymentConfig:
    """The devices and the processes that train. Make it before TensorFlow runs anything.

    The cluster comes from the host lists, else from `TF_CONFIG`, else from Slurm. In a job with
    parameter servers, every task but the chief serves here, and exits when the chief has ended.

    Args:
        num_clones: The copies of the model in this process, each on its own GPU.
        clone_on_cpu: Puts them on the CPU, as also happens where there is no GPU.
        replica_id: This task's number within its job. `TF_CONFIG` and Slurm know it.
        num_replicas: The number of workers, if it should be checked.
        num_ps_tasks: The number of parameter servers. Under Slurm, the first tasks become them.
        worker_hosts: `host:port` of each worker.
        ps_hosts: The same of each parameter server.
        job_name: Which of those two lists `replica_id` counts in: "worker" or "ps".
        sync_replicas: Slim's synchronous mode: no servers, shadows updated last, and batch norm's
            statistics moved by every worker.
        tpu: The name or the address of a TPU, or "local". Each of its cores is a clone.
        cluster_timeout_secs: How long to wait for the other tasks to start.
        expose_cluster_ports: Listens on every interface even if all the hosts are loopback.
        standalone: Pays no heed to a cluster in the environment.

    Attributes:
        strategy: The `tf.distribute.Strategy`.
        num_workers: The processes that take each step together.
        worker_index: This one's place among them.
        gpus: The GPUs of this process's clones, as physical devices.
        coordinator: With parameter servers, what hands steps to the workers. Otherwise None.
    """

    def __init__(
        self,
        num_clones: int = 1,
        clone_on_cpu: bool = False,
        replica_id: int = 0,
        num_replicas: int = 1,
        num_ps_tasks: int = 0,
        *,
        worker_hosts: Sequence[str] = (),
        ps_hosts: Sequence[str] = (),
        job_name: str = "worker",
        sync_replicas: bool = False,
        tpu: str | None = None,
        cluster_timeout_secs: float = 300,
        expose_cluster_ports: bool = False,
        standalone: bool = False,
    ) -> None:
        if min(num_clones, num_replicas) < 1 or min(replica_id, num_ps_tasks) < 0:
            raise UserError("clones and replicas count from 1, and tasks and servers from 0.")
        internals.name_xla_folder()
        self.num_clones = num_clones
        self.clone_on_cpu = clone_on_cpu
        self.sync_replicas = sync_replicas
        self.num_workers, self.worker_index = 1, 0
        self.gpus: devices.Gpus = []
        self.coordinator: parameter_servers.Coordinator | None = None
        self._workers: Workers | None = None
        self.cluster = None
        if not standalone:
            self.cluster = clusters.find(worker_hosts, ps_hosts, job_name, replica_id, num_ps_tasks)
        if self.cluster and expose_cluster_ports:
            self.cluster = dataclasses.replace(self.cluster, is_exposed=True)
        if sync_replicas and (num_ps_tasks or (self.cluster and self.cluster.tasks("ps"))):
            log.info("Synchronous replicas need no parameter servers, so none is used.")
            num_ps_tasks = 0
        check_counts(self.cluster, job_name, replica_id, num_replicas, num_ps_tasks)
        self.strategy = self._create_strategy(tpu, cluster_timeout_secs)
        if self.strategy is not tf.distribute.get_strategy():
            self.strategy.deployment_config = self

    @classmethod
    def current(cls) -> Self:
        """Returns the config whose scope is open, or else one for a single device."""
        config = getattr(tf.distribute.get_strategy(), "deployment_config", None)
        return config or cls(standalone=True)

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """Returns the context to build the model in, which puts its variables on these devices."""
        if self.strategy is tf.distribute.get_strategy():
            return contextlib.nullcontext()
        return self.strategy.scope()

    @property
    def is_chief(self) -> bool:
        """Whether this process is the first worker, which writes the checkpoints and logs."""
        return self.worker_index == 0

    @property
    def total_clones(self) -> int:
        """The number of batches that go into one step."""
        return self.num_clones * self.num_workers

    @property
    def is_tpu(self) -> bool:
        """Whether the clones are a TPU's cores, for which each shape is compiled apart."""
        return isinstance(self.strategy, tf.distribute.TPUStrategy)

    @property
    def has_accelerator(self) -> bool:
        """Whether this process's clones run on GPUs or on a TPU."""
        return bool(self.gpus) or self.is_tpu

    @property
    def clone_devices(self) -> tuple[str, ...]:
        """The device of each of this worker's clones, or none if the host's CPU is the one."""
        if self.coordinator or (self.num_clones == 1 and not self.has_accelerator):
            return ()
        if self.strategy is tf.distribute.get_strategy() and not tf.distribute.has_strategy():
            return ("GPU:0",)
        return tuple(map(str, self.strategy.extended.worker_devices))

    @property
    def hardware(self) -> str:
        """A sentence for the log, which names what computes, and what is left idle."""
        if self.is_tpu:
            return f"Computing on {errors.counted(self.num_clones, 'TPU core')}."
        if self.coordinator:
            gpus = self.coordinator.gpus
            return f"Computing on the workers' {errors.counted(gpus, 'GPU') if gpus else 'CPUs'}."
        sentence = f"Computing on {devices.name_of(self.gpus)}"
        if self._workers:
            return f"{sentence} in each worker{', joined by NCCL' * self._workers.uses_nccl}."
        if len(self.gpus) < (count := len(tf.config.get_visible_devices("GPU"))) and self.gpus:
            return f"{sentence}. --num_clones={count} would use all {count}."
        if tf.config.list_physical_devices("TPU"):
            return f"{sentence}. --tpu=local would use the TPU."
        return f"{sentence}."

    @property
    def rounds_to(self) -> str | None:
        """The type to which these devices round the factors of a float32 product, if allowed to."""
        if self.is_tpu:
            return "bfloat16"
        if self.coordinator:
            return "TF32 on GPUs that have it" if self.coordinator.gpus else None
        return "TF32" if any(devices.are_recent(self.gpus)) else None

    def __str__(self) -> str:
        kind = "one device"
        if self.total_clones > 1 or self.coordinator:
            kind = type(self.strategy).__name__.removesuffix("V2")
            kind = kind.replace("CollectiveAllReduce", "MultiWorkerMirrored")
            kind += f", {errors.counted(self.num_clones, 'clone')}"
        if self.cluster and self.coordinator:
            workers, servers = (len(self.cluster.tasks(job)) for job in ("worker", "ps"))
            kind += f" on each of {errors.counted(workers, 'asynchronous worker')}"
            return f"{kind}, {errors.counted(servers, 'server')}"
        return f"{kind} on each of {self.num_workers} workers" if self._workers else kind

    def input_context(self, first_step: int = 0) -> InputContext:
        """Returns what this worker's input function is given, for a run from `first_step` on."""
        return InputContext(self.num_workers, self.worker_index, self.total_clones, first_step)

    def on_clones(self, function: Callable[[Any], Any], batches: Sequence[Any]) -> list[Any]:
        """Calls `function` on each of this worker's clones with its batch. Returns the results."""
        batch = batches[0]
        if len(batches) > 1:
            batch = self.strategy.experimental_distribute_values_from_function(
                lambda context: batches[context.replica_id_in_sync_group % len(batches)]
            )
        results = self.strategy.run(lambda batch: function(batch), args=(batch,))
        return list(self.strategy.experimental_local_results(results))

    def average(self, values: Any) -> Any:
        """Returns the mean of a nest of tensors over all replicas. Call it within a step."""
        if self.total_clones == 1:
            return values
        return tf.distribute.get_replica_context().all_reduce("MEAN", values)

    def exchange(self, value: Any) -> list[Any]:
        """Returns each worker's value, the chief's first. All must call it; it must suit JSON."""
        return self._workers.exchange(value) if self._workers else [value]

    def exchange_arrays(self, arrays: Mapping[str, np.ndarray]) -> list[dict[str, np.ndarray]]:
        """Returns each worker's NumPy arrays, as `exchange` does other values."""
        if not self._workers:
            return [dict(arrays)]
        everyones = self.exchange({name: _as_text(array) for name, array in arrays.items()})
        return [{name: _as_array(text) for name, text in texts.items()} for texts in everyones]

    def alone(self) -> Self:
        """Returns this worker's clones, for work in which the other workers take no part."""
        twin = copy.copy(self)
        twin.num_workers, twin.worker_index, twin._workers = 1, 0, None
        return twin

    @contextlib.contextmanager
    def as_on_the_first_clone(self, variables: Iterable[Variable]) -> Iterator[None]:
        """Gives every clone, for a while, the values of the chief's first, which get saved.

        That matters for what each clone moves by itself, such as batch norm's statistics. On a
        cluster, every worker must enter this.
        """
        on_read = tf.VariableSynchronization.ON_READ
        own = [v for v in map(backing, variables) if v.synchronization == on_read]
        copies = [self.strategy.experimental_local_results(v) for v in own if self.total_clones > 1]
        before = [[part.read_value() for part in parts] for parts in copies]
        firsts = {str(i): values[0].numpy() for i, values in enumerate(before) if self.is_chief}
        try:
            for parts, value in zip(copies, self.exchange_arrays(firsts)[0].values(), strict=True):
                for part in parts:
                    part.assign(value)
            yield
        finally:
            for parts, values in zip(copies, before, strict=True):
                for part, value in zip(parts, values, strict=True):
                    part.assign(value)

    def check_same(self, facts: Mapping[str, Any], cure: str) -> None:
        """Raises `UserError`, ending in `cure`, unless all workers pass the same `facts`."""
        chiefs, *others = self.exchange(facts)
        differences = [
            f"{name}: {chiefs.get(name)!r} on the chief, {theirs.get(name)!r} on worker {i}"
            for i, theirs in enumerate(others, start=1)
            for name in chiefs | theirs
            if chiefs.get(name) != theirs.get(name)
        ]
        if differences:
            raise UserError(f"the workers differ in\n{errors.listing(differences)}\n{cure}")

    def check_placement(self, variables: Mapping[str, Variable]) -> None:
        """Raises `UserError` if any of the variables, given by name, was made for other devices."""
        if self.strategy is tf.distribute.get_strategy() and not tf.distribute.has_strategy():
            distributed = tf.distribute.DistributedValues
            misplaced = [n for n, v in variables.items() if isinstance(backing(v), distributed)]
        else:
            belongs = self.strategy.extended.variable_created_in_scope
            misplaced = [name for name, v in variables.items() if not belongs(backing(v))]
        if misplaced:
            raise UserError(
                f"{misplaced[0]} was made for other devices. Build the model inside "
                "`with config.scope():`, and pass the same `config` here."
            )

    def explaining_lost_tasks(self) -> contextlib.AbstractContextManager[None]:
        """Returns a context in which the loss of another task raises an error that names it."""
        member = self._workers or self.coordinator
        return peers.explaining_loss(member.others if member else ())

    def _create_strategy(self, tpu: str | None, timeout: float) -> tf.distribute.Strategy:
        cluster = self.cluster
        if tpu:
            if cluster or self.num_clones > 1 or self.clone_on_cpu:
                raise UserError(
                    "--tpu makes a clone of each core by itself. Leave out --num_clones, "
                    "--clone_on_cpu and the cluster."
                )
            strategy = devices.tpu_strategy(tpu)
            self.num_clones = strategy.num_replicas_in_sync
            return strategy
        if cluster and cluster.job == "ps" and self.sync_replicas:
            raise SystemExit(0)
        asynchronous = bool(cluster and cluster.tasks("ps") and not self.sync_replicas)
        if not cluster or (len(cluster.trainers) == 1 and not asynchronous):
            self.gpus = devices.usable_gpus(self.num_clones, self.clone_on_cpu)[: self.num_clones]
            return devices.local_strategy(self.num_clones, self.clone_on_cpu, self.gpus)
        on_cpu = self.clone_on_cpu or cluster.job == "ps"
        gpus = self.gpus = devices.take_gpus(self.num_clones, on_cpu, *_place_on_machine(cluster))
        if self.num_clones > 1 and (asynchronous or not gpus):
            raise UserError(
                f"a worker {'with parameter servers' if asynchronous else 'without GPUs'} has one "
                "clone. Leave out --num_clones, and start more workers."
            )
        if asynchronous:
            if cluster.me != cluster.trainers[0]:
                parameter_servers.serve(cluster, timeout)
            self.coordinator = parameter_servers.Coordinator(cluster, timeout)
            return self.coordinator.strategy
        self._workers = Workers(cluster, gpus, timeout)
        self.num_workers = len(cluster.trainers)
        self.worker_index = cluster.trainers.index(cluster.me)
        return self._workers.strategy


def _place_on_machine(cluster: clusters.Cluster) -> tuple[int, int]:
    """Returns this task's number among those that compute on its machine, and their count."""
    me, is_one_machine = cluster.me, loopback.own_host(cluster)
    # The chief of asynchronous workers computes little, so it comes last for a GPU.
    tasks = cluster.tasks("worker", "chief")
    here = [task for task in tasks if is_one_machine or task.endpoint[0] == me.endpoint[0]]
    return here.index(me) if me in here else 0, len(here)


def _as_text(array: np.ndarray) -> str:
    return base64.b64encode(tf.make_tensor_proto(array).SerializeToString()).decode()


def _as_array(text: str) -> np.ndarray:
    return tf.make_ndarray(internals.TensorProto.FromString(base64.b64decode(text)))


def check_counts(
    cluster: clusters.Cluster | None, job: str, task: int, workers: int, servers: int
) -> None:
    """Refuses slim's counts where they are not those of the cluster. Defaults always pass."""
    stated = {
        f"--worker_replicas={workers}": workers != 1,
        f"--num_ps_tasks={servers}": servers != 0,
        f"--task={task}": task != 0,
        f"--job_name={job}": job != "worker",
    }
    if cluster is None:
        for flag in (flag for flag, is_stated in stated.items() if is_stated):
            raise UserError(f"{flag} needs a cluster, and none is named. {_HOW_TO_NAME}")
        return
    if cluster.job == "evaluator":
        raise UserError(
            "this is the evaluator task of TF_CONFIG. Run the evaluation program in it."
        )
    holds = (
        workers in (len(cluster.trainers), len(cluster.tasks("worker"))),
        servers == len(cluster.tasks("ps")),
        task == cluster.index
        or (cluster.job != "ps" and cluster.trainers[task:][:1] == [cluster.me]),
        job == cluster.job,
    )
    for (flag, is_stated), is_true in zip(stated.items(), holds, strict=True):
        if is_stated and not is_true:
            raise UserError(
                f"{flag} disagrees with {cluster.origin}, where this is {cluster.me} among "
                f"{errors.counted(len(cluster.trainers), 'worker')} and "
                f"{errors.counted(len(cluster.tasks('ps')), 'server')}. Leave the flag out."
            )
