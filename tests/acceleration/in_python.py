"""A net that XLA cannot compile."""

import keras
import tensorflow as tf

from slimtrain import nets
from tests.tiny import tiny


def same(x):
    return tf.ensure_shape(tf.numpy_function(lambda x: x, [x], x.dtype), x.shape)


def in_python(s, x, num_classes):
    return tiny(s, keras.layers.Lambda(same, output_shape=x.shape[1:])(x), num_classes)


nets.register("in_python", in_python, scope="InPython", image_size=8)
