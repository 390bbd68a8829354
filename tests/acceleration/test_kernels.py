"""Each task's steps can stay on a GPU or a TPU from end to end, as far as a trace shows it."""

import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels, op_def_registry

from slimtrain import internals
from slimtrain.model_deploy import DeploymentConfig
from slimtrain.tasks.replicas import Replicas
from tests.acceleration import pretend, steps
from tests.tasks.every_task import FLAGS

DEEPLAB = {"top_k_percent_pixels": 0.5, "hard_example_mining_step": 9, "upsample_logits": False}
CASES = {name: (name, flags) for name, flags in steps.TASKS.items()} | {
    "segmentation": ("segmentation", FLAGS["segmentation"] | DEEPLAB),
    "regularised": (
        "classification",
        FLAGS["classification"]
        | {"model_name": "tiny", "model_options": "dropout_keep_prob=0.5", "optimizer": "rmsprop"}
        | {"moving_average_decay": 0.9, "clip_gradient_norm": 1, "gradient_accumulation_steps": 2}
        | {"quantize_delay": 3, "precision": "mixed_float16"},
    ),
}
# Shapes and counters belong on the host. More than these would be data.
FEW = 8


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    # XLA registers its kernels as it first compiles.
    tf.function(tf.negative, jit_compile=True)(1.0)
    return steps.write_data(tmp_path_factory.mktemp("data"))


def kernel_for(op, device):
    def allows(constraint):
        types = op.get_attr(constraint.name)
        types = types if isinstance(types, list) else [types]
        return all(x.as_datatype_enum in constraint.allowed_values.list.type for x in types)

    found = kernels.get_registered_kernels_for_op(op.type).kernel
    found = [k for k in found if k.device_type in device and all(map(allows, k.constraint))]
    return min(found, key=lambda kernel: kernel.device_type == "DEFAULT", default=None)


def faults_of(op):
    # A placeholder is the function's argument, and a call is inlined.
    if op.type in ("Placeholder", "PartitionedCall", "StatefulPartitionedCall"):
        return
    # The gradient of a branch uses optionals only where XLA does not compile it.
    if not kernel_for(op, ["XLA_GPU_JIT"]) and not op.type.startswith("Optional"):
        yield "no XLA kernel"
    if not (kernel := kernel_for(op, ["GPU", "DEFAULT"])):
        yield "no GPU kernel"
    elif any(x.name in kernel.host_memory_arg for x in op_def_registry.get(op.type).output_arg):
        sizes = (x.shape.num_elements() or 0 for x in op.outputs if x.dtype != tf.resource)
        if max(sizes, default=0) > FEW and op.type not in ("Const", "Identity"):
            yield "computes on the host"


@pytest.mark.parametrize("case", CASES)
def test_every_op_has_a_gpu_kernel_and_an_xla_kernel(case, data):
    name, flags = CASES[case]
    task, batch = steps.task_and_batch(name, data, **flags)
    assert batch["label"].dtype in (tf.int64, tf.float32)
    with steps.plain_ops():
        graphs = {k: f.get_concrete_function(batch).graph for k, f in steps.functions(task).items()}
    faults = {
        (kind, op.type, fault)
        for kind, graph in graphs.items()
        for op in internals.operations(graph)
        for fault in faults_of(op)
    }
    assert not faults, sorted(faults)


@pytest.mark.parametrize(
    "case", [pytest.param(x, marks=[pytest.mark.slow] * (x != "regularised")) for x in CASES]
)
def test_a_step_traces_on_the_strategy_of_a_tpu_with_every_shape_known(case, data, monkeypatch):
    name, flags = CASES[case]
    with pretend.tpu(cores=2):
        config = DeploymentConfig(tpu="local")
        monkeypatch.setattr(Replicas, "rehearse", lambda options: Replicas(config, 1, 1))
        task, batch = steps.task_and_batch(name, data, **flags)
        with steps.plain_ops():
            step = tf.function(
                lambda batch: task.run.step.run([[batch, batch]] * 2), autograph=False
            )
            ops = list(internals.operations(step.get_concrete_function(batch).graph))
    assert {"TPUReplicateMetadata", "CrossReplicaSum"} <= {op.type for op in ops}
    convolutions = [op for op in ops if "Conv" in op.type]
    assert convolutions
    assert all(op.outputs[0].shape.is_fully_defined() for op in convolutions)
