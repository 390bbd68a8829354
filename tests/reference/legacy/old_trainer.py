"""A whole job in the habits of TensorFlow 1, which writes what it saw to `<out>/figures.json`.

It trains three times from `fed.ckpt`: in a session with feeds, under `MonitoredTrainingSession`,
and by `slim.learning.train` on records and queues. Then it evaluates, and freezes the net.
"""

import json
import os

import numpy as np
import tensorflow as tf

slim = tf.contrib.slim
tf.app.flags.DEFINE_string("out", None, "The folder to write to.")
tf.app.flags.DEFINE_integer("steps", 5, "The steps of each training.")
FLAGS = tf.app.flags.FLAGS
START = os.path.join(os.path.dirname(os.path.abspath(__file__)), "fed.ckpt")
RANDOM = np.random.RandomState(0)
PIXELS = RANDOM.randint(0, 256, (24, 8, 8, 3)).astype(np.uint8)
LABELS = RANDOM.randint(0, 3, 24)


def net(pixels, is_training):
    images = tf.to_float(pixels) / 127.5 - 1
    norm = {"is_training": is_training, "decay": 0.9}
    with tf.variable_scope("Net"):
        with slim.arg_scope([slim.conv2d], weights_regularizer=slim.l2_regularizer(0.01)):
            x = slim.conv2d(
                images, 4, 3, 2, normalizer_fn=slim.batch_norm, normalizer_params=norm, scope="conv"
            )
        logits = slim.fully_connected(tf.reduce_mean(x, [1, 2]), 3, None, scope="logits")
        return logits, slim.softmax(logits, scope="Predictions")


def restorer():
    return slim.assign_from_checkpoint_fn(START, slim.get_model_variables())


def fed_loss(is_training):
    pixels, labels = tf.placeholder(tf.uint8, [None, 8, 8, 3]), tf.placeholder(tf.int64, [None])
    tf.losses.sparse_softmax_cross_entropy(labels, net(pixels, is_training)[0])
    batches = [{pixels: PIXELS[i::4], labels: LABELS[i::4]} for i in range(4)]
    return tf.losses.get_total_loss(), [batches[i % 4] for i in range(FLAGS.steps)]


def in_a_session():
    is_training = tf.placeholder_with_default(False, [])
    loss, batches = fed_loss(is_training)
    with tf.control_dependencies([loss]):  # Or the regularisers may read the new weights.
        train = tf.train.AdamOptimizer(0.05).minimize(loss)
    updates = tf.get_collection(tf.GraphKeys.UPDATE_OPS)
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        restorer()(session)
        losses = [session.run([loss, train, updates], {is_training: True, **b})[0] for b in batches]
        return [*losses, session.run([loss, updates], batches[0])[0]]


def monitored():
    loss, batches = fed_loss(True)
    rate = tf.train.exponential_decay(0.05, tf.train.get_or_create_global_step(), 2, 0.5)
    train = tf.contrib.training.create_train_op(loss, tf.train.RMSPropOptimizer(rate, momentum=0.9))
    restore = restorer()
    with tf.train.MonitoredTrainingSession(
        checkpoint_dir=os.path.join(FLAGS.out, "monitored"),
        scaffold=tf.train.Scaffold(init_fn=lambda _, session: restore(session)),
    ) as session:
        return [session.run(train, batch) for batch in batches]


def queued_batch():
    path = os.path.join(FLAGS.out, "data.tfrecord")
    with tf.python_io.TFRecordWriter(path) as writer:
        for pixels, label in zip(PIXELS, LABELS):
            example = tf.train.Example()
            example.features.feature["image/encoded"].bytes_list.value.append(pixels.tobytes())
            example.features.feature["label"].int64_list.value.append(label)
            writer.write(example.SerializeToString())
    features = {
        "image/encoded": tf.FixedLenFeature((), tf.string),
        "image/format": tf.FixedLenFeature((), tf.string, "raw"),
        "label": tf.FixedLenFeature((), tf.int64),
    }
    decoding = slim.tfexample_decoder
    handlers = {"image": decoding.Image(shape=[8, 8, 3]), "label": decoding.Tensor("label")}
    decoder = decoding.TFExampleDecoder(features, handlers)
    dataset = slim.dataset.Dataset(path, tf.TFRecordReader, decoder, 24, {})
    provider = slim.dataset_data_provider.DatasetDataProvider(dataset, shuffle=False)
    batch = tf.train.batch(provider.get(["image", "label"]), 6)
    return slim.prefetch_queue.prefetch_queue(batch).dequeue()


def by_slim():
    pixels, labels = queued_batch()
    slim.losses.softmax_cross_entropy(net(pixels, True)[0], slim.one_hot_encoding(labels, 3))
    loss, losses = slim.losses.get_total_loss(), []

    def step(*arguments):
        value, should_stop = slim.learning.train_step(*arguments)
        losses.append(value)
        return value, should_stop

    # The summary's thread would take a batch of its own if it read the loss.
    tf.summary.histogram("weights", slim.get_model_variables()[0])
    slim.learning.train(
        slim.learning.create_train_op(loss, tf.train.MomentumOptimizer(0.1, 0.9)),
        os.path.join(FLAGS.out, "train"),
        train_step_fn=step,
        init_fn=restorer(),
        number_of_steps=FLAGS.steps,
    )
    return losses


def evaluated():
    pixels, labels = queued_batch()
    logits, probabilities = net(pixels, False)
    values, updates = slim.metrics.aggregate_metric_map(
        {
            "accuracy": slim.metrics.streaming_accuracy(tf.argmax(logits, 1), labels),
            "recall": slim.metrics.streaming_sparse_recall_at_k(logits, labels, 2),
            "first": slim.metrics.streaming_mean(probabilities[:, 0]),
        }
    )
    tf.summary.scalar("accuracy", values["accuracy"])
    return slim.evaluation.evaluate_once(
        "",
        tf.train.latest_checkpoint(os.path.join(FLAGS.out, "train")),
        os.path.join(FLAGS.out, "eval"),
        num_evals=4,
        eval_op=list(updates.values()),
        final_op=[values[name] for name in sorted(values)],
    )


def frozen():
    pixels = tf.placeholder(tf.uint8, [None, 8, 8, 3], "input")
    _, probabilities = net(pixels, False)
    with tf.Session() as session:
        checkpoint = tf.train.latest_checkpoint(os.path.join(FLAGS.out, "train"))
        tf.train.Saver().restore(session, checkpoint)
        graph = tf.graph_util.convert_variables_to_constants(
            session, session.graph_def, ["Net/Predictions/Reshape_1"]
        )
        tf.train.write_graph(graph, FLAGS.out, "frozen.pb", as_text=False)
        return session.run(probabilities, {pixels: PIXELS[:2]}).ravel()


def main(_):
    tf.logging.set_verbosity(tf.logging.INFO)
    tf.gfile.MakeDirs(FLAGS.out)
    figures = {}
    for part in (in_a_session, monitored, by_slim, evaluated, frozen):
        tf.reset_default_graph()
        figures[part.__name__] = [float(x) for x in part()]
    with open(os.path.join(FLAGS.out, "figures.json"), "w") as file:
        json.dump(figures, file, indent=1)


if __name__ == "__main__":
    tf.app.run()
