import numpy as np
import pytest
import tensorflow as tf

from slimtrain.layers.kernels import Conv
from slimtrain.layers.onednn_workaround import without_workaround


@pytest.mark.parametrize(("stride", "padding"), [(1, "SAME"), (2, "SAME"), (2, "VALID")])
def test_one_image_gets_the_values_and_gradients_of_the_plain_op(stride, padding):
    layer = Conv("conv", 4, (3, 2), (stride, stride), padding=padding)
    x = tf.constant(np.random.RandomState(0).randn(1, 8, 7, 3), tf.float32)

    def run():
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x)
            loss = tf.reduce_sum(y**2)
        return y, *tape.gradient(loss, [x, layer.kernel])

    def ops():
        graph = tf.function(lambda: layer(x)).get_concrete_function().graph
        return {op.type for op in graph.get_operations()}

    with without_workaround():
        plain, plain_ops = run(), ops()
    assert ("Conv3D" in ops(), "Conv3D" in plain_ops) == (True, False)
    for actual, expected in zip(run(), plain, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)
