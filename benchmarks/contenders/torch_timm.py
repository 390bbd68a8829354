"""PyTorch with timm's nets: channels last, with the fused optimizer, and eager or compiled."""

import argparse
import itertools
import os
from collections.abc import Iterator

import timm
import timm.data
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode
from torchvision import datasets, transforms
from torchvision.models.segmentation.deeplabv3 import ASPP

from benchmarks.contenders import common

NAMES = {
    "mobilenet_v1": "mobilenetv1_100",
    "mobilenet_v2": "mobilenetv2_100",
    "resnet_v1_50": "resnet50",
    "inception_v3": "inception_v3",
}
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
Batch = tuple[torch.Tensor, torch.Tensor]


def build(task: argparse.Namespace) -> nn.Module:
    if task.net == common.VIT:
        name = "vit_small_patch14_dinov2"
        return timm.create_model(name, num_classes=common.CLASSES, img_size=task.image_size)
    if task.net != common.DEEPLAB:
        return timm.create_model(NAMES[task.net], num_classes=common.CLASSES)
    net = timm.create_model("mobilenetv2_100", output_stride=16)
    return nn.Sequential(
        *(net.conv_stem, net.bn1, net.blocks),
        ASPP(320, atrous_rates=[]),
        nn.Conv2d(256, common.SEGMENTATION_CLASSES, 1),
        nn.Upsample(task.image_size, mode="bilinear", align_corners=True),
    )


def multiply_adds(model: nn.Module, size: int) -> int:
    # The counter does not know the fused attention of a CPU.
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model.eval()(torch.zeros(1, 3, size, size))
    return counter.get_total_flops() // 2


def photos(task: argparse.Namespace) -> Iterator[Batch]:
    """The steps of Inception's preprocessing, with a process for each core."""
    steps = [
        transforms.RandomResizedCrop(task.image_size, scale=(0.1, 1)),
        transforms.RandomHorizontalFlip(),
        transforms.ColorJitter(brightness=32 / 255, saturation=0.5),
        transforms.ToTensor(),
        transforms.Normalize(0.5, 0.5),
    ]
    images = datasets.ImageFolder(f"{task.photos}/train", transforms.Compose(steps))
    sampler = torch.utils.data.RandomSampler(images, num_samples=2**31 - 1)
    workers = len(os.sched_getaffinity(0))
    return iter(
        torch.utils.data.DataLoader(images, task.batch_size, sampler=sampler, num_workers=workers)
    )


def timm_photos(task: argparse.Namespace) -> Iterator[Batch]:
    """timm's own loader, which sends small integers ahead and normalises them on the device."""
    loader = timm.data.create_loader(
        timm.data.create_dataset("", task.photos, split="train"),
        (3, task.image_size, task.image_size),
        task.batch_size,
        is_training=True,
        interpolation="bilinear",
        color_jitter=(32 / 255, 0, 0.5),
        num_workers=max(len(os.sched_getaffinity(0)) - 1, 1),
        device=torch.device(DEVICE),
    )
    while True:
        for images, labels in loader:
            yield images.contiguous(memory_format=torch.channels_last), labels


def synthetic(task: argparse.Namespace) -> Iterator[Batch]:
    images, labels = map(torch.from_numpy, common.synthetic_batch(task))
    return itertools.repeat((images.permute(0, 3, 1, 2).to(DEVICE), labels.to(DEVICE)))


def main(task: argparse.Namespace) -> None:
    loaders = {"read": photos, "job": photos, "timm_job": timm_photos}
    batches = loaders.get(task.work, synthetic)(task)
    if task.work == "read":
        common.repeat(batches.__next__)
    net = build(task).to(memory_format=torch.channels_last)
    if task.work not in loaders:
        common.announce_work(task, multiply_adds(net, task.image_size))
    net.to(DEVICE).train(task.work != "predict")
    torch.backends.cudnn.benchmark = True
    # As slimtrain does, it trains in TF32 on a GPU that has it, and predicts in full float32.
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = net.training
    # Freezing lets the compiler fold batch norm into the kernels.
    options = {"freezing": task.work == "predict", "triton.cudagraphs": DEVICE == "cuda"}
    model = torch.compile(net, options=options) if task.variant == "compiled" else net
    precision = torch.autocast(DEVICE, torch.bfloat16, enabled=task.bfloat16)
    if task.work == "predict":
        with torch.no_grad(), precision:
            common.repeat(lambda: model(next(batches)[0]).softmax(1).cpu(), task.steps)
    optimizer = torch.optim.SGD(
        net.parameters(),
        common.RATE,
        common.MOMENTUM,
        weight_decay=common.WEIGHT_DECAY,
        fused=True,
    )

    def step() -> torch.Tensor:
        images, labels = next(batches)
        optimizer.zero_grad()
        with precision:
            loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    common.repeat(step, task.steps, float)


if __name__ == "__main__":
    main(common.arguments())
