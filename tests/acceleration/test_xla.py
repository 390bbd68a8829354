"""Steps under XLA. `accelerators/test_lowering.py` lowers more nets, and the tasks."""

import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import config as tf_config

from slimtrain import acceleration, internals, layers, learning, model_deploy, nets, optimizers
from slimtrain.learning import packs
from slimtrain.tasks.classification.classifier import loss_fn
from tests.acceleration.in_python import same as in_python
from tests.learning.test_step import SGD, batch_of, tiny_step, values
from tests.support import assert_same_tensors


def step_and_batch(name, shape, **options):
    keras.utils.set_random_seed(0)
    model = nets.build(name, 3, input_shape=shape, weight_decay=4e-5, **options)
    update = learning.Update(optimizers.GradientDescent(0.01))
    step = learning.create_train_step(model, loss_fn(model), [update], jit_compile=True, seed=0)
    images = np.random.RandomState(0).rand(2, *shape).astype("f")
    return step, {"image": tf.constant(images), "label": tf.constant(np.arange(2))}


@pytest.mark.parametrize(
    ("name", "side"), [("lenet", 12), pytest.param("mobilenet_v1_025", 32, marks=pytest.mark.slow)]
)
def test_a_compiled_step_trains(name, side):
    step, batch = step_and_batch(name, (side, side, nets.spec(name).channels))
    first = next(iter(step.trained_variables.values()))
    before = first.numpy()
    assert np.isfinite(step(batch)["total_loss"])
    assert np.isfinite(first.numpy()).all()
    assert not np.array_equal(first.numpy(), before)
    assert step.compiler.mode == (True, True)


@pytest.mark.slow
def test_xla_takes_the_step_of_a_video_net():
    step, batch = step_and_batch("s3dg", (16, 32, 32, 3), global_pool=True)
    whole = tf.function(lambda batch: step(batch), autograph=False, jit_compile=True)
    assert "dim_labels=b012f" in whole.experimental_get_compiler_ir(batch)(stage="hlo")


def outermost_ops(step, batch):
    """The ops that the host launches in a step, and the number of XLA programs among them."""
    graph = tf.function(lambda: step(batch), autograph=False).get_concrete_function().graph
    (call,) = (op for op in graph.get_operations() if op.type == "StatefulPartitionedCall")
    ops = internals.function_of(call, call.get_attr("f").name).get_operations()
    return [op.type for op in ops], sum(
        internals.has_attribute(op, "_XlaMustCompile") for op in ops
    )


@pytest.mark.parametrize(("clones", "programs"), [(1, 1), (2, 4)])
def test_the_host_launches_nothing_for_each_variable(clones, programs):
    update = learning.Update(optimizers.RMSProp(0.1), None, {"Tiny/conv1/weights": 2}, 1.0)
    arguments = {"clones": clones, "policy": "mixed_float16", "moving_average_decay": 0.9}
    step, plain = (tiny_step(update, jit_compile=x, **arguments) for x in (True, False))
    types, compiled = outermost_ops(step, batch_of(4))
    assert compiled == programs
    assert not [name for name in types if re.search("Variable|Apply", name)]
    assert types.count("AddN") == clones - 1
    for _ in range(3):
        found, expected = (float(each(batch_of(4))["total_loss"]) for each in (step, plain))
        assert found == pytest.approx(expected, rel=0.01)
    assert step.compiler.mode == (True, True)


def test_packs_give_back_what_they_took(monkeypatch):
    monkeypatch.setattr(packs, "_BYTES", 32)
    sparse = tf.IndexedSlices(tf.ones([1, 2]), tf.constant([3]), tf.constant([5, 2]))
    dense = {str(n): tf.reshape(tf.range(2.0 * n), [n, 2]) for n in range(5)}
    nest = {"loss": tf.constant(7.0)}, dense | {"rows": sparse, "wide": tf.ones(2, tf.float64)}, []
    packer = packs.Packs()
    packed = packer.pack(nest)
    assert [len(pack) for pack in packed[0]] == [13, 8]
    assert repr(packer.unpack(packed)) == repr(nest)


def test_clones_with_a_keras_optimizer_are_compiled_up_to_its_update():
    def update():
        return learning.Update(keras.optimizers.SGD(0.1, momentum=0.9))

    step, plain = (tiny_step(update, clones=2, jit_compile=x) for x in (True, False))
    for each in (step, plain) * 2:
        each(batch_of(4))
    assert step.compiler.mode.xla
    assert_same_tensors(values(step.model), values(plain.model), 1e-5)


def summed(x):
    return tf.distribute.get_replica_context().all_reduce("MEAN", x)


@pytest.mark.parametrize(
    ("clones", "in_loss", "in_rate", "reason"),
    [
        (1, in_python, tf.identity, "no kernel for PyFunc"),
        (2, in_python, tf.identity, "no kernel for PyFunc"),
        # The first of the two programs has run by then.
        (2, tf.identity, in_python, "no kernel for PyFunc"),
        (2, summed, tf.identity, "the replicas exchange tensors"),
    ],
)
def test_what_xla_cannot_compile_runs_as_without_it(clones, in_loss, in_rate, reason, capfd):
    def trained(jit_compile):
        config = model_deploy.DeploymentConfig(clones, clone_on_cpu=True)
        keras.utils.set_random_seed(0)
        with config.scope():
            model = nets.build("tiny", 5, dropout_keep_prob=0.5)
            calls = tf.Variable(0.0, False, synchronization=tf.VariableSynchronization.ON_READ)

        def loss(batch):
            calls.assign_add(1.0)
            return loss_fn(model)(batch | {"image": in_loss(batch["image"])})

        update = learning.Update(optimizers.Adam(lambda step: in_rate(tf.constant(0.1))))
        arguments = {"config": config, "seed": 0, "moving_average_decay": 0.9}
        step = learning.create_train_step(model, loss, update, jit_compile=jit_compile, **arguments)
        for _ in range(2):
            step(batch_of(4))
        return values(step) | {"calls": config.strategy.experimental_local_results(calls)[0]}

    assert_same_tensors(trained(True), trained(False))
    (line,) = (x for x in capfd.readouterr().err.splitlines() if "train step" in x)
    assert re.match(f"warning: the train step runs uncompiled: .*{reason}", line)


def test_a_fault_of_the_loss_is_raised_and_not_blamed_on_xla(capfd):
    w = tf.Variable(1.0)

    def loss(x):
        return w * tf.reshape(tf.ones(tf.cast(x, tf.int32)[None]), [])

    step = learning.create_train_step({"w": w}, loss, SGD, jit_compile=True)
    with pytest.raises(tf.errors.InvalidArgumentError, match="reshape"):
        step(2.0)
    assert "uncompiled" not in capfd.readouterr().err


NOT_ON_2_20 = pytest.mark.xfail(
    tf.__version__.startswith("2.20."),
    reason="there XLA still meets the gradient that was replaced, and the step warns",
    strict=True,
)


@pytest.mark.parametrize(
    ("loss", "reason"),
    [
        pytest.param(lambda w: tf.nn.max_pool2d(w, 3, 2, "SAME"), None, marks=NOT_ON_2_20),
        (lambda w: layers.resize_bilinear(w, (65, 80)), None),
        pytest.param(
            lambda w: layers.resize_nearest(w, (65, 80), align_corners=False),
            None,
            marks=NOT_ON_2_20,
        ),
        (lambda w: tf.nn.max_pool2d(w, 9, 2, "SAME"), "MaxPool"),
        (lambda w: tf.math.top_k(tf.reshape(w, [-1]), 1100).values, "ScatterNd would be slow"),
    ],
)
def test_a_step_is_deterministic_or_says_why_not(loss, reason, capfd):
    w = tf.Variable(np.random.RandomState(0).rand(1, 33, 40, 1).astype("f"))
    step = learning.create_train_step(
        {"w": w},
        tf.autograph.experimental.do_not_convert(lambda x: tf.reduce_sum(loss(w * x))),
        SGD,
        jit_compile=True,
    )
    step(1.0)
    assert step.compiler.mode == (True, not reason)
    said = capfd.readouterr().err
    assert re.search(f"may differ from run to run.*{reason}", said) if reason else not said
    assert step.steps_taken == 1
    assert not tf_config.is_op_determinism_enabled()


NOISE = np.random.RandomState(1).rand(2, 7, 8, 3).astype("f")
POOLS = [(2, 2, "VALID"), (3, 2, "SAME"), (3, 2, "VALID"), (3, 1, "SAME"), (1, 2, "SAME")]
RESIZES = [(tf.raw_ops.ResizeBilinear, True), (tf.raw_ops.ResizeBilinear, False)]
RESIZES += [(tf.raw_ops.ResizeNearestNeighbor, corners) for corners in (True, False)]


@pytest.mark.parametrize(
    "function",
    [
        *(lambda x, how=how: tf.nn.max_pool2d(x, *how) for how in POOLS),
        # TensorFlow's kernel for video counts each of several largest values, unlike XLA's.
        lambda x: tf.nn.max_pool3d(x[None] + NOISE, (2, 3, 3), (1, 2, 2), "SAME"),
        *(lambda x, f=f, a=a: f(images=x, size=[17, 5], align_corners=a) for f, a in RESIZES),
        lambda x: tf.image.resize(x, [1, 20]),
    ],
)
def test_the_gradients_that_xla_gets_are_tensorflows_own(function):
    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return tape.gradient(y, x, tf.reshape(tf.sin(tf.range(tf.size(y), dtype="float")), y.shape))

    # Few values, so that most windows have a tie.
    x = tf.constant(np.random.RandomState(0).randint(-2, 2, (2, 7, 8, 3)).astype("f"))
    with internals.op_determinism(True):
        found = acceleration.program(gradient)(acceleration.Mode(True, True), x)
    np.testing.assert_allclose(found, gradient(x), atol=1e-5)
