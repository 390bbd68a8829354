"""The nets of `keras.applications`, used as Keras's guides use them."""

import argparse
import sys

import keras
import tensorflow as tf

from benchmarks.contenders import common

APPLICATIONS = {
    "mobilenet_v1": keras.applications.MobileNet,
    "mobilenet_v2": keras.applications.MobileNetV2,
    "resnet_v1_50": keras.applications.ResNet50,
    "inception_v3": keras.applications.InceptionV3,
}


def build(task: argparse.Namespace) -> keras.Model:
    shape = (task.image_size, task.image_size, 3)
    if task.net == common.DEEPLAB:
        model = deeplab(shape)
    else:
        model = APPLICATIONS[task.net](
            weights=None, input_shape=shape, classes=common.CLASSES, classifier_activation=None
        )
    model.compile(
        keras.optimizers.SGD(common.RATE, common.MOMENTUM, weight_decay=common.WEIGHT_DECAY),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    )
    return model


def deeplab(shape: tuple[int, int, int]) -> keras.Model:
    def at_stride_16(layer: keras.Layer) -> keras.Layer:
        if layer.name == "block_13_pad":
            return keras.layers.ZeroPadding2D(1)
        config = layer.get_config()
        if layer.name == "block_13_depthwise":
            config["strides"] = 1
        elif layer.name in {f"block_{number}_depthwise" for number in (14, 15, 16)}:
            config["dilation_rate"] = 2
        return layer.from_config(config)

    def project(x: keras.KerasTensor) -> keras.KerasTensor:
        x = keras.layers.Conv2D(256, 1, use_bias=False)(x)
        return keras.layers.ReLU()(keras.layers.BatchNormalization()(x))

    whole = keras.applications.MobileNetV2(shape, weights=None, include_top=False)
    backbone = keras.Model(whole.input, whole.get_layer("block_16_project_BN").output)
    images = keras.Input(shape)
    x = keras.models.clone_model(backbone, clone_function=at_stride_16)(images)
    pooled = project(keras.layers.GlobalAveragePooling2D(keepdims=True)(x))
    x = keras.layers.Concatenate()([keras.layers.Resizing(*x.shape[1:3])(pooled), project(x)])
    x = keras.layers.Conv2D(common.SEGMENTATION_CLASSES, 1)(keras.layers.Dropout(0.1)(project(x)))
    return keras.Model(images, keras.layers.Resizing(*shape[:2])(x))


def photos(task: argparse.Namespace, split: str) -> tf.data.Dataset:
    """Decodes and resizes, which is less than slimtrain's preprocessing does."""
    return keras.utils.image_dataset_from_directory(
        f"{task.photos}/{split}", batch_size=task.batch_size, image_size=[task.image_size] * 2
    )


def fit(model: keras.Model, data: tf.data.Dataset) -> None:
    callback = keras.callbacks.LambdaCallback(on_train_batch_end=common.announce_step)
    model.fit(data.repeat(), steps_per_epoch=sys.maxsize, callbacks=[callback], verbose=0)


def main(task: argparse.Namespace) -> None:
    if task.work == "read":
        common.repeat(iter(photos(task, "train").repeat()).get_next)
    model, batch = build(task), tuple(map(tf.constant, common.synthetic_batch(task)))
    if task.work == "train":
        fit(model, tf.data.Dataset.from_tensors(batch))
    elif task.work == "job":
        fit(model, photos(task, "train"))
    elif task.work == "predict":
        common.repeat(lambda: model.predict_on_batch(batch[0]))
    else:
        data = photos(task, "validation")
        common.repeat(lambda: model.evaluate(data, verbose=0))


if __name__ == "__main__":
    main(common.arguments())
