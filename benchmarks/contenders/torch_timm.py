"""PyTorch with timm's nets: eager, channels last, and with the fused optimizer."""

import argparse

import timm
import torch
from torch import nn
from torchvision.models.segmentation.deeplabv3 import ASPP

from benchmarks.contenders import common

NAMES = {
    "mobilenet_v1": "mobilenetv1_100",
    "mobilenet_v2": "mobilenetv2_100",
    "resnet_v1_50": "resnet50",
    "inception_v3": "inception_v3",
}


def build(task: argparse.Namespace) -> nn.Module:
    if task.net != common.DEEPLAB:
        return timm.create_model(NAMES[task.net], num_classes=common.CLASSES)
    net = timm.create_model("mobilenetv2_100", output_stride=16)
    return nn.Sequential(
        *(net.conv_stem, net.bn1, net.blocks),
        ASPP(320, atrous_rates=[]),
        nn.Conv2d(256, common.SEGMENTATION_CLASSES, 1),
        nn.Upsample(task.image_size, mode="bilinear", align_corners=True),
    )


def main(task: argparse.Namespace) -> None:
    model = build(task).to(memory_format=torch.channels_last)
    images, labels = map(torch.from_numpy, common.synthetic_batch(task))
    images = images.permute(0, 3, 1, 2)
    if task.work == "predict":
        model.eval()
        with torch.inference_mode():
            common.repeat(lambda: model(images).softmax(1))
    optimizer = torch.optim.SGD(
        model.parameters(),
        common.RATE,
        common.MOMENTUM,
        weight_decay=common.WEIGHT_DECAY,
        fused=True,
    )

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()

    common.repeat(step)


if __name__ == "__main__":
    main(common.arguments())
