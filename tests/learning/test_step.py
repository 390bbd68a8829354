import keras
import numpy as np
import pytest
import tensorflow as tf

from slimtrain import get_variables, learning, model_deploy, nets, optimizers
from slimtrain.errors import UserError
from slimtrain.layers.dropout_layers import Dropout
from slimtrain.layers.kernels import Dense
from slimtrain.tasks.classification.classifier import loss_fn
from slimtrain.tasks.verbs.train import precision
from tests.support import assert_same_tensors, saved

SGD = learning.Update(optimizers.GradientDescent(0.1))


def batch_of(size):
    random = np.random.RandomState(1)
    return {"image": random.randn(size, 8, 8, 3).astype("f"), "label": random.randint(0, 5, size)}


def tiny_step(updates=(SGD,), clones=1, policy="float32", **arguments):
    config = model_deploy.DeploymentConfig(clones, clone_on_cpu=True)
    keras.utils.set_random_seed(0)
    with config.scope(), precision(policy):
        model = nets.build("tiny", 5, weight_decay=0.01)
        updates = updates() if callable(updates) else updates
    return learning.create_train_step(model, loss_fn(model), updates, config=config, **arguments)


def values(variables):
    return {name: variable.numpy() for name, variable in get_variables(variables).items()}


def test_a_step_returns_its_terms_and_a_total_with_the_regularisers():
    step = tiny_step()
    kernels = [v for name, v in values(step.model).items() if name.endswith("weights")]
    losses = step(batch_of(4))
    assert set(losses) == {"cross_entropy", "total_loss"}
    penalty = 0.01 * sum(np.square(kernel).sum() for kernel in kernels) / 2
    assert float(losses["total_loss"] - losses["cross_entropy"]) == pytest.approx(penalty, 1e-4)
    assert int(step.global_step) == 1


def test_the_model_may_be_a_dict_of_variables():
    w = tf.Variable(3.0)

    def square(target):
        if target < 0:
            target = 0.0
        return (w - target) ** 2

    step = learning.create_train_step({"w": w}, square, [SGD])
    assert float(step(1.0)["total_loss"]) == 4
    assert float(w) == pytest.approx(3 - 0.1 * 4)


def test_synchronised_batch_norm_makes_two_clones_one_batch():
    together, alone = tiny_step(clones=2, sync_batch_norm=True), tiny_step()
    for _ in range(3):
        together(batch_of(8)), alone(batch_of(8))
    assert_same_tensors(values(together), values(alone), 1e-5)


def test_accumulated_gradients_are_those_of_as_many_clones():
    accumulating, cloned = tiny_step(gradient_accumulation_steps=2), tiny_step(clones=2)
    for _ in range(3):
        losses = accumulating(batch_of(8)), cloned(batch_of(8))
    assert float(losses[0]["total_loss"]) == pytest.approx(float(losses[1]["total_loss"]), abs=1e-5)
    trained = values(accumulating.trained_variables), values(cloned.trained_variables)
    assert_same_tensors(*trained, 1e-5)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_learns_what_float32_does_and_saves_float32(policy, tmp_path):
    mixed, full = tiny_step(policy=policy), tiny_step()
    start = values(full.trained_variables)
    learning.train(mixed, [batch_of(16)] * 3, tmp_path / "mixed")
    learning.train(full, [batch_of(16)] * 3, None)
    stored, end = saved(tmp_path / "mixed"), values(full.trained_variables)
    assert {stored[name].dtype for name in mixed.model_variables} == {np.dtype("float32")}
    error = np.concatenate([np.ravel(stored[name] - end[name]) for name in end])
    distance = np.concatenate([np.ravel(start[name] - end[name]) for name in end])
    assert 0 < np.linalg.norm(error) < 0.15 * np.linalg.norm(distance)
    assert ("current_loss_scale" in stored) == (policy == "mixed_float16")


def test_an_overflow_in_float16_skips_the_update_and_halves_the_scale():
    step = tiny_step(policy="mixed_float16", clones=2)
    before = values(step.trained_variables)
    step.variables["current_loss_scale"].assign(2.0**40)
    step(batch_of(8))
    assert_same_tensors(values(step.trained_variables), before)
    assert step.variables["current_loss_scale"].numpy() == 2.0**39


@pytest.mark.parametrize("clones", [1, 2])
def test_a_keras_optimizer_steps_as_in_keras_and_resumes(clones, tmp_path):
    def run(optimizer, folder, steps):
        step = tiny_step(lambda: learning.Update(optimizer(0.1, momentum=0.9)), clones)
        learning.train(step, [batch_of(4)] * 20, tmp_path / folder, number_of_steps=steps)
        return values(step.model)

    run(keras.optimizers.SGD, "keras", 2)
    resumed = run(keras.optimizers.SGD, "keras", 4)
    # At a fixed rate, Keras's momentum is slim's.
    assert_same_tensors(resumed, run(optimizers.Momentum, "ours", 4), 1e-5)


@pytest.mark.parametrize(
    ("ours", "theirs", "arguments"),
    [
        (optimizers.GradientDescent, "GradientDescentOptimizer", {}),
        (optimizers.Momentum, "MomentumOptimizer", {"momentum": 0.9, "use_nesterov": True}),
        (optimizers.RMSProp, "RMSPropOptimizer", {"momentum": 0.5, "centered": True}),
        (optimizers.RMSProp, "RMSPropOptimizer", {}),
        (optimizers.Adam, "AdamOptimizer", {}),
        (optimizers.Adagrad, "AdagradOptimizer", {}),
        (optimizers.Adadelta, "AdadeltaOptimizer", {}),
        (optimizers.Ftrl, "FtrlOptimizer", {"l2_shrinkage_regularization_strength": 0.1}),
    ],
)
@pytest.mark.parametrize("jit_compile", [False, True], ids=["plain", "xla"])
def test_sparse_gradients_update_as_in_tensorflow_1(ours, theirs, arguments, jit_compile):
    table, twin = (tf.Variable(np.arange(10, dtype="f").reshape(5, 2)) for _ in range(2))

    def loss(variable, rows):
        return tf.reduce_sum(tf.gather(variable, rows) ** 2)

    update = learning.Update(ours(0.1, **arguments))
    step = learning.create_train_step(
        {"table": table}, lambda rows: loss(table, rows), update, jit_compile=jit_compile
    )
    optimizer = getattr(tf.compat.v1.train, theirs)(0.1, **arguments)
    for rows in np.array([[0, 1, 1], [3, 3, 0], [1, 2, 2]]):
        step(rows)
        optimizer.minimize(lambda rows=rows: loss(twin, rows), var_list=[twin])
    np.testing.assert_allclose(table.numpy(), twin.numpy(), atol=1e-5)
    assert step.compiler.mode.xla == jit_compile


def dropout_masks(seed, first_step, kind, jit_compile):
    """The masks of one step, as [call, clone, value]."""
    config = model_deploy.DeploymentConfig(2, clone_on_cpu=True)
    with config.scope():
        dropout = Dropout("dropout", 0.5) if kind == "ours" else keras.layers.Dropout(0.5, seed=0)
        model = keras.Sequential([keras.Input([64]), dropout, Dense("fc", 1)])

    def terms(batch):
        own = tf.one_hot(tf.distribute.get_replica_context().replica_id_in_sync_group, 2)
        masks = [dropout(batch, training=True)[0] for _ in range(2)]
        # A term is a scalar, so each holds 16 values of a mask as its bits.
        bits = tf.reshape([own[:, None] * mask for mask in masks], [16, 16])
        packed = tf.unstack(tf.linalg.matvec(bits, 2.0 ** np.arange(16, dtype="f")))
        return {f"{i:02}": value for i, value in enumerate(packed)} | {"fc": model(batch)[0, 0]}

    arguments = {"config": config, "seed": seed, "jit_compile": jit_compile}
    step = learning.create_train_step(model, terms, SGD, **arguments)
    step.global_step.assign(first_step)
    losses = step(np.ones((2, 64), "f"))
    packed = np.array([losses[f"{i:02}"] for i in range(16)], "<u2")
    return np.unpackbits(packed.view(np.uint8)).reshape(2, 2, 64)


@pytest.mark.parametrize("jit_compile", [False, True], ids=["plain", "xla"])
@pytest.mark.parametrize("kind", ["ours", "keras"])
def test_a_dropout_mask_is_a_function_of_seed_step_clone_and_call(kind, jit_compile):
    masks = [dropout_masks(*when, kind, jit_compile) for when in ((1, 7), (1, 7), (2, 7), (1, 8))]
    np.testing.assert_array_equal(masks[0], masks[1])
    every = np.reshape(masks[1:], (-1, 64))
    assert len(np.unique(every, axis=0)) == 12
    assert every.mean() == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize(
    ("updates", "message"),
    [
        ([learning.Update(SGD.optimizer, gradient_multipliers={"Tiny/sep2": 5})], "whole name"),
        ([learning.Update(SGD.optimizer, ["Tiny/Logit5"])], "Tiny/Logits"),
        ([SGD, learning.Update(SGD.optimizer, ["Tiny/Logits"])], "do not overlap"),
        ([SGD.optimizer], "learning.Update"),
        ([], "learning.Update"),
    ],
)
def test_updates_that_cannot_be_meant_are_refused(updates, message):
    with pytest.raises(UserError, match=message):
        tiny_step(updates)


@pytest.mark.parametrize(
    ("loss", "message"),
    [(lambda w, x: w * x, "no scalar"), (lambda w, x: tf.reduce_sum(x), "depends on none")],
)
def test_a_loss_that_cannot_train_is_refused(loss, message):
    w = tf.Variable(1.0)
    with pytest.raises(UserError, match=message):
        learning.create_train_step({"w": w}, lambda x: loss(w, x), SGD)(np.ones(3, "f"))


def test_a_model_from_outside_the_scope_is_refused():
    model, config = nets.build("tiny", 5), model_deploy.DeploymentConfig(2, clone_on_cpu=True)
    with pytest.raises(UserError, match=r"config.scope\(\)"):
        learning.create_train_step(model, loss_fn(model), SGD, config=config)


def test_a_batch_that_the_clones_cannot_share_is_refused():
    with pytest.raises(UserError, match="multiple of 2"):
        tiny_step(clones=2)(batch_of(5))
