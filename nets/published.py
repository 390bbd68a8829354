"""The ImageNet checkpoints that were published for slim's nets."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path


@dataclasses.dataclass(frozen=True)
class Published:
    """The checkpoint that `--pretrained` downloads for a net, and the flags that it needs.

    Attributes:
        url: Anything that `open_checkpoint` takes. If it ends in `#sha256=<64 hex digits>`, the
            download is verified.
        image_size: The side of the images that it was trained on.
        preprocessing: The family that prepared them.
        labels_offset: 1 if it has ImageNet's 1000 classes without a background class before them.
        class_names: The name of each class, if its files have them.
    """

    url: str
    image_size: int = 224
    preprocessing: str = "inception"
    labels_offset: int = 0
    class_names: Sequence[str] | None = None


def imagenet_names(count: int) -> list[str] | None:
    """Returns the names of ImageNet's classes, for a head of 1000 or 1001 logits."""
    names = Path(__file__).with_name("imagenet_names.txt").read_text("utf-8").splitlines()
    return {1000: names, 1001: ["background", *names]}.get(count)


_STORAGE = "https://storage.googleapis.com"
_ZOO = f"{_STORAGE}/download.tensorflow.org/models"
_V1 = f"{_ZOO}/mobilenet_v1_2018_02_22/mobilenet_v1"
_V3 = f"{_STORAGE}/mobilenet_v3/checkpoints/v3"
_OPEN_MODEL_ZOO = "https://storage.openvinotoolkit.org/repositories/open_model_zoo/public/2022.1"

_ROWS = {
    "inception_v1": Published(f"{_ZOO}/inception_v1_2016_08_28.tar.gz"),
    "inception_v2": Published(f"{_ZOO}/inception_v2_2016_08_28.tar.gz"),
    "inception_v3": Published(f"{_ZOO}/inception_v3_2016_08_28.tar.gz", 299),
    "inception_v4": Published(f"{_ZOO}/inception_v4_2016_09_09.tar.gz", 299),
    "inception_resnet_v2": Published(f"{_ZOO}/inception_resnet_v2_2016_08_30.tar.gz", 299),
    # These were converted from Caffe.
    **{
        name: Published(f"{_ZOO}/{name}_2016_08_28.tar.gz", 224, "vgg", labels_offset=1)
        for name in ("vgg_16", "vgg_19", "resnet_v1_50", "resnet_v1_101", "resnet_v1_152")
    },
    # Neither their size nor their preprocessing is the net's default.
    **{
        name: Published(f"{_ZOO}/{name}_2017_04_14.tar.gz", 299)
        for name in ("resnet_v2_50", "resnet_v2_101", "resnet_v2_152")
    },
    "mobilenet_v1": Published(f"{_V1}_1.0_224.tgz"),
    "mobilenet_v1_075": Published(f"{_V1}_0.75_224.tgz"),
    "mobilenet_v1_050": Published(f"{_V1}_0.5_160.tgz", 160),
    "mobilenet_v1_025": Published(f"{_V1}_0.25_128.tgz", 128),
    # The bucket that slim's README names for V2 is closed. These two have copies elsewhere.
    "mobilenet_v2": Published(f"{_ZOO}/tflite_11_05_08/mobilenet_v2_1.0_224.tgz"),
    "mobilenet_v2_140": Published(
        f"{_OPEN_MODEL_ZOO}/mobilenet-v2-1.4-224/mobilenet_v2_1.4_224.tgz"
    ),
    "mobilenet_v3_large": Published(f"{_V3}-large_224_1.0_float.tgz"),
    "mobilenet_v3_small": Published(f"{_V3}-small_224_1.0_float.tgz"),
    "mobilenet_v3_large_minimalistic": Published(f"{_V3}-large-minimalistic_224_1.0_float.tgz"),
    "mobilenet_v3_small_minimalistic": Published(f"{_V3}-small-minimalistic_224_1.0_float.tgz"),
    "nasnet_mobile": Published(f"{_ZOO}/nasnet-a_mobile_04_10_2017.tar.gz"),
    "nasnet_large": Published(f"{_ZOO}/nasnet-a_large_04_10_2017.tar.gz", 331),
    "pnasnet_mobile": Published(f"{_ZOO}/pnasnet-5_mobile_2017_12_13.tar.gz"),
    "pnasnet_large": Published(f"{_ZOO}/pnasnet-5_large_2017_12_13.tar.gz", 331),
}
# As Open Model Zoo states them, and for MobileNet V1 as Yocto recipes for TensorFlow Lite do.
_SHA256 = {
    "inception_v1": "7a620c430fcaba8f8f716241f5148c4c47c035cce4e49ef02cfbe6cd1adf96a6",
    "inception_v2": "3b9d269984402003d8330affc4e1463c0b4cfd536339ad12446a48d72477480a",
    "inception_v4": "272a2b24f68b2e51f3081479df075dd62b019ccda630e998fb7f6cf314c0f304",
    "mobilenet_v1": "1ccb74dbd9c5f7aea879120614e91617db9534bdfaa53dfea54b7c14162e126b",
    "mobilenet_v1_075": "bf61b3ce7ca2d045bb35fa6ab9a68732e3531291266db4a8c7715227d7425657",
    "mobilenet_v1_050": "fb01b76ca1fb053e5f98d297e21c6c53d0d9f6a8b02ad2e88ac22b33b2adf729",
    "mobilenet_v1_025": "34c52de7562259f66399993ef5ea222cc625d2e6f6f886a01fdc6cc99a0c7ee6",
    "mobilenet_v2_140": "a20d0c8d698502dc6a620528871c97a588885df7737556243a3412b39fce85e0",
    "mobilenet_v3_large": "9be8563f92022f412c82f2811d670888d6db998e2da9af3e71415fdde2f4f504",
    "mobilenet_v3_small": "e60ad9f450f892ae56f8b9122ffc750d88940d9e6b63f6dc70649179fb3a9065",
}
PUBLISHED = _ROWS | {
    name: dataclasses.replace(_ROWS[name], url=f"{_ROWS[name].url}#sha256={checksum}")
    for name, checksum in _SHA256.items()
}
