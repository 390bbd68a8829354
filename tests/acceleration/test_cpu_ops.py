"""The faster ops give what the plain ones do. The plain ones, in float64, are the reference."""

import collections

import keras
import numpy as np
import pytest
import tensorflow as tf

from slimtrain import internals, layers, learning, nets, optimizers, train_image_classifier
from slimtrain.acceleration import accelerated, batch_norm, winograd
from slimtrain.evaluation import Inference
from slimtrain.tasks.classification.classifier import loss_fn
from tests.support import assert_same_tensors, saved, words

CONVOLUTIONS = {"Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter"}


def normal(*shapes):
    random = np.random.RandomState(0)
    return [random.randn(*shape).astype(np.float32) for shape in shapes]


def live_ops(function):
    """Counts the ops that a concrete function's results depend on."""
    seen, waiting = set(), [tensor.op for tensor in function.outputs]
    while waiting:
        if (op := waiting.pop()) not in seen:
            seen.add(op)
            waiting += [tensor.op for tensor in op.inputs]
    return collections.Counter(op.type for op in seen)


def with_gradients(function):
    def run(*inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            y, *others = tf.nest.flatten(function(*inputs))
            weights = tf.sin(tf.cast(tf.range(tf.size(y)), tf.float64))
            target = tf.reduce_sum(y * tf.reshape(tf.cast(weights, y.dtype), tf.shape(y)))
        gradients = tape.gradient(target, inputs, unconnected_gradients="zero")
        return [y, *others, *gradients]

    return run


def assert_close(actual, expected, tolerance):
    for ours, exact in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        assert ours.shape == exact.shape
        assert np.linalg.norm(np.asarray(ours) - exact) <= tolerance * np.linalg.norm(exact)


def check(function, inputs, exact=None, *, any_batch=False, tolerance=3e-6):
    """Compares the accelerated function with the exact one, and returns the ops that it runs."""
    specs = [tf.TensorSpec(x.shape) for x in inputs]
    if any_batch:
        specs[0] = tf.TensorSpec([None, *inputs[0].shape[1:]])
    traced = tf.function(accelerated(function), autograph=False).get_concrete_function(*specs)
    expected = (exact or function)(*(tf.constant(x, tf.float64) for x in inputs))
    assert_close(traced(*inputs), expected, tolerance)
    return live_ops(traced)


def convolution(stride=1, padding="SAME", dilations=1):
    return with_gradients(lambda x, w: tf.nn.conv2d(x, w, stride, padding, dilations=dilations))


@pytest.mark.parametrize("tile", [2, 3, 4])
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("sides", [(3, 3), (8, 8), (9, 14)])
def test_winograd_at_any_tile_and_size(monkeypatch, tile, padding, sides):
    monkeypatch.setattr(winograd, "best_tile", lambda *_: tile)
    inputs = normal((3, *sides, 5), (3, 3, 5, 7))
    ops = check(convolution(padding=padding), inputs, any_batch=sides == (8, 8))
    assert not CONVOLUTIONS & set(ops)


@pytest.mark.parametrize(
    ("shape", "kernel", "stride", "padding", "left"),
    [
        ((2, 5, 6, 7), (1, 1, 7, 9), 1, "SAME", set()),
        ((2, 3, 4, 128), (1, 1, 128, 136), 1, "VALID", set()),
        ((4, 20, 20, 96), (3, 3, 96, 96), 1, "SAME", set()),
        ((2, 2, 2, 3), (3, 3, 3, 4), 1, "SAME", {"Conv2D", "Conv2DBackpropInput"}),
        ((2, 4, 5, 16), (1, 3, 16, 4), 1, "SAME", {"Conv2D", "Conv2DBackpropInput"}),
        ((2, 9, 8, 16), (3, 3, 16, 4), 2, "SAME", {"Conv2D", "Conv2DBackpropInput"}),
        ((2, 9, 8, 16), (4, 3, 16, 4), (2, 3), "VALID", {"Conv2D", "Conv2DBackpropInput"}),
        ((2, 9, 8, 16), (1, 1, 16, 4), 2, "SAME", {"Conv2D", "Conv2DBackpropInput"}),
        ((2, 33, 48, 3), (16, 16, 3, 8), 16, "VALID", {"Conv2D", "Conv2DBackpropInput"}),
        ((2, 9, 10, 3), (4, 4, 3, 8), 4, "SAME", {"Conv2D", "Conv2DBackpropInput"}),
        ((2, 9, 9, 3), (3, 3, 3, 4), 2, "SAME", CONVOLUTIONS),
        ((2, 9, 9, 16), (3, 3, 16, 4), 1, "SAME", CONVOLUTIONS),
        ((2, 4, 4, 16), (1, 1, 16, 4), 1, [[0, 0], [1, 0], [0, 2], [0, 0]], CONVOLUTIONS),
    ],
)
def test_a_convolution_and_its_gradients(shape, kernel, stride, padding, left):
    ops = check(convolution(stride, padding), normal(shape, kernel))
    assert CONVOLUTIONS & set(ops) == left


@pytest.mark.parametrize(("kernel", "dilations"), [((1, 1, 4, 6), 1), ((3, 3, 8, 6), 2)])
def test_grouped_and_dilated_convolutions_are_left(monkeypatch, kernel, dilations):
    monkeypatch.setattr(winograd, "best_tile", lambda *_: 2)
    function = accelerated(lambda x, w: tf.nn.conv2d(x, w, 1, "SAME", dilations=dilations))
    traced = tf.function(function, autograph=False)
    assert live_ops(traced.get_concrete_function(*normal((2, 6, 6, 8), kernel)))["Conv2D"]


def depthwise(stride=1, padding="SAME"):
    strides = [1, stride, stride, 1]
    return with_gradients(lambda x, w: tf.nn.depthwise_conv2d(x, w, strides, padding))


@pytest.mark.parametrize(
    ("sides", "kernel", "stride", "padding", "strips"),
    [
        ((9, 8), (5, 5, 8, 1), 1, "SAME", 2),
        ((9, 8), (5, 5, 8, 1), 2, "SAME", 2),
        ((12, 13), (3, 7, 5, 1), 2, "VALID", 3),
        ((11, 10), (7, 7, 8, 1), 1, "SAME", 3),
        ((3, 3), (5, 5, 8, 1), 1, "SAME", 2),
        ((2, 2), (3, 3, 8, 1), 2, "SAME", 1),
        ((9, 9), (5, 5, 8, 1), 3, "SAME", 1),
        ((9, 9), (5, 5, 8, 2), 1, "SAME", 1),
    ],
)
def test_a_wide_depthwise_kernel_gets_its_gradient_in_strips(
    sides, kernel, stride, padding, strips
):
    ops = check(depthwise(stride, padding), normal((2, *sides, kernel[2]), kernel))
    assert ops["DepthwiseConv2dNativeBackpropFilter"] == strips


def fused(x, gamma, beta, mean=(), variance=()):
    y, *moments = tf.raw_ops.FusedBatchNormV3(
        x=x,
        scale=gamma,
        offset=beta,
        mean=mean,
        variance=variance,
        epsilon=1e-3,
        is_training=isinstance(mean, tuple),
    )
    return y, *moments[: 2 if isinstance(mean, tuple) else 0]


def by_definition(x, gamma, beta, mean=None, variance=None):
    if mean is not None:
        return (tf.nn.batch_normalization(x, mean, variance, beta, gamma, 1e-3),)
    mean, variance = tf.nn.moments(x, [0, 1, 2])
    unbiased = variance / (1 - 1 / x.shape[:3].num_elements())
    return *by_definition(x, gamma, beta, mean, variance), mean, unbiased


def stored_statistics(x):
    mean = tf.cast(tf.linspace(-1.0, 1.0, x.shape[-1]), x.dtype)
    return mean, mean**2 + 0.5


ENDINGS = {"relu6": lambda y, x: tf.nn.relu6(y), "sum": tf.add, "none": lambda y, x: y}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("batch", [1, 4])
def test_batch_norm_and_its_gradients(monkeypatch, capfd, ending, frozen, batch):
    monkeypatch.setattr(batch_norm, "_FEWEST_VALUES", 0)

    def using(normalize):
        def function(x, gamma, beta):
            y, *moments = normalize(x, gamma, beta, *(stored_statistics(x) if frozen else ()))
            return ENDINGS[ending](y, x), *moments

        return with_gradients(function)

    x, gamma, beta = normal((batch, 7, 6, 16), (16,), (16,))
    ops = check(using(fused), [x + 1, gamma, beta], using(by_definition))
    assert (ops["FusedBatchNormV3"], ops["FusedBatchNormGradV3"]) == (0, 0 if frozen else 1)
    assert "failed" not in capfd.readouterr().err.replace("failed call to cuInit", "")


def test_a_mean_far_from_zero_does_not_spoil_the_variance():
    x, gamma, beta = normal((8, 64, 64, 8), (8,), (8,))
    ops = check(
        lambda *a: fused(*a)[1:],
        [x + 300, gamma, beta],
        lambda *a: by_definition(*a)[1:],
        tolerance=1e-5,
    )
    assert not ops["FusedBatchNormV3"]


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("by_channel", [False, True])
def test_stored_statistics_fold_into_the_kernel(capfd, ending, by_channel):
    def using(normalize):
        def function(x, w, gamma, beta):
            convolve = tf.nn.depthwise_conv2d if by_channel else tf.nn.conv2d
            y = convolve(x, w, [1] * 4, "SAME")
            (y,) = normalize(y, gamma, beta, *stored_statistics(y))
            return ENDINGS[ending](y, tf.concat([x, x], -1))

        return function

    inputs = normal((2, 6, 6, 4), (3, 3, 4, 2 if by_channel else 8), (8,), (8,))
    ops = check(using(fused), inputs, using(by_definition), any_batch=True)
    folds = ending == "relu6" or not by_channel
    assert ops["Conv2D"] + ops["DepthwiseConv2dNative"] == (1 if folds else 2)
    assert not ops["FusedBatchNormV3"]
    assert "failed" not in capfd.readouterr().err.replace("failed call to cuInit", "")


SIDES = dict(zip("abcde", range(2, 7), strict=True))


@pytest.mark.parametrize(
    ("equation", "left"),
    [
        ("aecd,abcd->acbe", 0),
        ("acbe,aecd->abcd", 0),
        ("dba,cad->cab", 0),
        ("ab,bc->ca", 0),
        ("abc,cde->abde", 3),
        ("ab,cd->ac", 3),
        ("ab,ab->a", 3),
        ("aab,bc->ac", 3),
    ],
)
def test_an_einsum_and_its_gradients(equation, left):
    terms = equation.partition("->")[0].split(",")
    inputs = normal(*([SIDES[axis] for axis in term] for term in terms))
    ops = check(with_gradients(lambda x, y: tf.einsum(equation, x, y)), inputs, any_batch=not left)
    assert bool(ops["Einsum"]) == bool(left)


@pytest.mark.parametrize("turned", [False, True])
def test_a_batch_that_shares_its_kernel(turned):
    def product(x, w):
        return tf.matmul(x, w, transpose_b=turned)

    inputs = normal((2, 3, 4, 5), (6, 5) if turned else (5, 6))
    assert not check(product, inputs, any_batch=True)["BatchMatMulV2"]
    assert check(with_gradients(product), inputs)["BatchMatMulV2"] == 1


@pytest.mark.parametrize(
    ("activation", "moves"),
    [
        (tf.nn.gelu, True),
        (lambda x: 0.5 * x * tf.math.erfc(-x * 0.7), False),
        (lambda x: 0.6 * x * tf.math.erfc(-x * 0.5**0.5), False),
        (lambda x: tf.nn.gelu(x) + x, False),
    ],
)
def test_gelu_and_nothing_like_it_moves_next_to_its_product(activation, moves):
    def dense(x, w, bias):
        return activation(tf.nn.bias_add(tf.tensordot(x, w, 1), bias))

    inputs = normal((2, 5, 8), (8, 16), (16,))
    check(dense, inputs, any_batch=True)
    check(with_gradients(dense), inputs)
    (result,) = tf.function(accelerated(dense)).get_concrete_function(*inputs).outputs
    assert (result.op.inputs[0].op.inputs[0].op.type == "Reshape") == moves


@pytest.mark.parametrize("uses", [1, 2])
def test_a_product_is_not_computed_twice_for_further_uses_of_gelus_parts(uses):
    def dense(x, w, bias):
        y = tf.nn.gelu(tf.nn.bias_add(tf.tensordot(x, w, 1), bias))
        erfc = y.op.inputs[1]
        return [y, *(erfc + k for k in range(uses))]

    traced = tf.function(accelerated(dense)).get_concrete_function(
        *normal((2, 5, 8), (8, 16), (16,))
    )
    assert live_ops(traced)["Erfc"] == 1


@pytest.mark.parametrize(
    ("activation", "any_batch", "is_compiled"),
    [
        (tf.nn.gelu, False, True),
        (tf.nn.gelu, True, False),
        (lambda x: tf.nn.gelu(tf.sin(x)) + x, False, True),
        (lambda x: tf.nn.gelu(x) + x, False, False),
        (lambda x: 0.5 * x * tf.math.erfc(-x * 0.7), False, False),
        (lambda x: with_gradients(tf.nn.gelu)(x)[1], False, False),
    ],
)
def test_gelu_and_its_gradient_are_compiled(activation, any_batch, is_compiled):
    ops = check(with_gradients(activation), [3 * normal((4, 50, 16))[0]], any_batch=any_batch)
    assert (not ops["Erfc"]) == is_compiled


@pytest.mark.parametrize("scale", [1, 300])
def test_the_cross_entropy_of_many_pixels(scale):
    labels = np.random.RandomState(0).randint(0, 21, 10_000)
    losses = with_gradients(lambda x: tf.nn.sparse_softmax_cross_entropy_with_logits(labels, x))
    ops = check(losses, [scale * normal((10_000, 21))[0]])
    assert not ops["SparseSoftmaxCrossEntropyWithLogits"]


needs_bfloat16 = pytest.mark.skipif(
    not internals.onednn_takes(tf.bfloat16), reason="oneDNN has no bfloat16 on this CPU"
)


def check_in_bfloat16(function, inputs, exact=None):
    """One rounding to bfloat16 is off by 1.7e-3 on average, and a few are allowed."""
    inputs = [tf.cast(x, tf.bfloat16) for x in inputs]
    traced = tf.function(accelerated(function), autograph=False).get_concrete_function(*inputs)
    found = [tf.cast(y, tf.float64) for y in traced(*inputs)]
    assert_close(found, (exact or function)(*(tf.cast(x, tf.float64) for x in inputs)), 6e-3)
    return traced


@needs_bfloat16
@pytest.mark.parametrize(
    ("shape", "kernel", "left"),
    [
        ((2, 5, 6, 16), (1, 1, 16, 24), set()),
        ((2, 4, 5, 16), (3, 3, 16, 8), {"Conv2D", "Conv2DBackpropInput"}),
        ((4, 20, 20, 96), (3, 3, 96, 96), CONVOLUTIONS),
    ],
)
def test_bfloat16_gets_the_products_but_not_winograd(shape, kernel, left):
    ops = live_ops(check_in_bfloat16(convolution(), normal(shape, kernel)))
    assert CONVOLUTIONS & set(ops) == left


@needs_bfloat16
@pytest.mark.parametrize(("stride", "dtype"), [(1, tf.bfloat16), (2, tf.float32)])
def test_a_strided_depthwise_gradient_leaves_bfloat16(stride, dtype):
    traced = check_in_bfloat16(depthwise(stride), normal((2, 9, 8, 16), (5, 5, 16, 1)))
    assert live_ops(traced)["DepthwiseConv2dNativeBackpropFilter"] == 2
    dx = traced.outputs[1]
    while dx.op.type != "DepthwiseConv2dNativeBackpropInput":
        dx = dx.op.inputs[0]
    assert dx.dtype == dtype


@needs_bfloat16
def test_stored_statistics_fold_in_bfloat16():
    def using(normalize, wide):
        def function(x, w, gamma, beta):
            y = tf.nn.conv2d(x, w, 1, "SAME")
            gamma, beta = tf.cast(gamma, wide), tf.cast(beta, wide)
            return normalize(y, gamma, beta, *stored_statistics(gamma))

        return function

    inputs = normal((2, 6, 6, 4), (3, 3, 4, 32), (32,), (32,))
    traced = check_in_bfloat16(using(fused, tf.float32), inputs, using(by_definition, tf.float64))
    assert not live_ops(traced)["FusedBatchNormV3"]


@needs_bfloat16
def test_gelu_in_bfloat16():
    def dense(x, w, bias):
        return [tf.nn.gelu(tf.nn.bias_add(tf.tensordot(x, w, 1), bias))]

    assert not live_ops(check_in_bfloat16(with_gradients(tf.nn.gelu), normal((4, 50, 16))))["Erfc"]
    (result,) = check_in_bfloat16(dense, normal((2, 5, 8), (8, 16), (16,))).outputs
    assert result.op.inputs[0].op.inputs[0].op.type == "Reshape"


@needs_bfloat16
def test_relu6_in_bfloat16_keeps_every_bit():
    x, gamma, beta = normal((8, 40, 40, 16), (16,), (16,))
    inputs = tf.cast(x, tf.bfloat16), tf.constant(4 * gamma), tf.constant(beta)

    def function(*inputs):
        return tf.nn.relu6(fused(*inputs)[0])

    traced = tf.function(accelerated(function), autograph=False).get_concrete_function(*inputs)
    assert live_ops(traced)["DepthwiseConv2dNative"]
    np.testing.assert_array_equal(traced(*inputs), tf.function(function)(*inputs))


def test_it_can_be_turned_off(monkeypatch):
    monkeypatch.setenv("SLIMTRAIN_ACCELERATION", "0")
    assert set(check(convolution(), normal((2, 5, 6, 7), (1, 1, 7, 9)))) >= CONVOLUTIONS


def test_a_stock_keras_model_gives_its_own_answers():
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [keras.layers.Conv2D(96, 3), keras.layers.Conv2D(8, 1, use_bias=False)]
    )
    (images,) = normal((4, 16, 16, 96))
    expected = model(images)
    assert_close(list(Inference(model)([tf.constant(images)])), [expected], 3e-6)


SLOW_NETS = ("resnet_v1_50", "resnet_v2_50", "mobilenet_v2", "mobilenet_v3_small", "inception_v2")


@pytest.mark.parametrize(
    "net", ["mobilenet_v1_025", *(pytest.param(net, marks=pytest.mark.slow) for net in SLOW_NETS)]
)
def test_a_whole_net_differs_no_more_than_by_a_rounding_of_its_input(monkeypatch, net):
    """A rounding that takes a value across the corner of a ReLU moves the gradients visibly."""
    keras.utils.set_random_seed(0)
    model = nets.build(net, 10, input_shape=(128, 128, 3))
    images, noise = normal((8, 128, 128, 3), (8, 128, 128, 3))

    def gradients(*batches):
        update = learning.Update(optimizers.GradientDescent(0.1))
        step = learning.create_train_step(model, loss_fn(model), [update], seed=0)
        for batch in batches:
            for layer in layers.find_layers(model, layers.SteppedLayer):
                layer.start_step(0, 0)
            found = step.gradients_on({"image": batch, "label": tf.range(8)})
            yield np.concatenate([np.ravel(gradient) for gradient in found.values()])

    (fast,) = gradients(images)
    monkeypatch.setenv("SLIMTRAIN_ACCELERATION", "0")
    plain, shaken = gradients(images, images * (1 + 1e-6 * noise))
    assert 0 < np.linalg.norm(fast - plain) < 5 * np.linalg.norm(shaken - plain)


@pytest.mark.slow
def test_an_accelerated_run_resumes_bit_for_bit(tiny_flags, tmp_path):
    flags = tiny_flags | {
        "model_name": "resnet_v2_50",
        "train_image_size": 96,
        "learning_rate": 0.01,
    }
    for folder, limit in (("whole", 4), ("parts", 2), ("parts", 4)):
        more = {"train_dir": tmp_path / folder, "max_number_of_steps": limit}
        train_image_classifier.main(words(flags | more | {"recalibrate_batch_norm": False}))
    assert_same_tensors(saved(tmp_path / "parts"), saved(tmp_path / "whole"))
