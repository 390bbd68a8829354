"""Runs an export on a batch of any size, even if its input has a fixed one."""

from collections.abc import Sequence

import tensorflow as tf

from slimtrain.errors import UserError
from slimtrain.export.exportable import Call, Port


def on_any_batch(call: Call, source: Port, outputs: Sequence[Port]) -> Call:
    size, *shape = source.shape

    def in_chunks(values: tf.Tensor) -> dict[str, tf.Tensor]:
        """Runs chunks of the fixed size, and pads the last with the first rows."""
        count, types = tf.shape(values)[0], {one.name: tf.as_dtype(one.dtype) for one in outputs}
        rows = tf.reshape(tf.range(count + -count % size) % count, [-1, size])
        chunks = tf.map_fn(
            tf.autograph.experimental.do_not_convert(lambda x: call(tf.gather(values, x))),
            rows,
            fn_output_signature=types,
        )
        return {
            name: tf.reshape(x, tf.concat([[-1], tf.shape(x)[2:]], 0))[:count]
            for name, x in chunks.items()
        }

    @tf.autograph.experimental.do_not_convert
    def run(values: tf.Tensor) -> dict[str, tf.Tensor]:
        values = tf.convert_to_tensor(values)
        if not values.shape[1:].is_compatible_with(shape):
            raise UserError(
                f"the export takes images of {shape}, and gets {values.shape[1:].as_list()}. Leave "
                "out the flags of the model, which it carries itself."
            )
        results = in_chunks(values) if size else call(values)
        return {x.name: tf.ensure_shape(results[x.name], [None, *x.shape[1:]]) for x in outputs}

    return run
