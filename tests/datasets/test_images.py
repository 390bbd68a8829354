import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from slimtrain import datasets
from slimtrain.errors import UserError
from slimtrain.preprocessing import get_preprocessing
from tests.datasets.support import encode, read_all, write_files
from tests.support import REFERENCE

ROWS, COLUMNS = np.mgrid[:16, :24]
PIXELS = np.stack([ROWS * 8 + 60, COLUMNS * 8, 200 - ROWS * 4], -1).astype(np.uint8)
IMAGE = Image.fromarray(PIXELS)
GRAY = PIXELS[..., :1].repeat(3, -1)
DEEP = Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257)
PALETTE = IMAGE.quantize(64)
QUANTIZED = np.asarray(PALETTE.convert("RGB"))
JPEG = {"quality": 100, "subsampling": 0}


def turned(kind, endian="<", **options):
    exif = Image.Exif()
    exif.endian = endian
    exif[0x0112] = 6
    return encode(IMAGE.rotate(90, expand=True), kind, exif=exif.tobytes(), **options)


# The bytes, the pixels that they stand for, and what the format may lose.
FORMATS = {
    "png": (encode(IMAGE), PIXELS, 0),
    "gray": (encode(PIXELS[..., 0]), GRAY, 0),
    "alpha": (encode(IMAGE.convert("RGBA")), PIXELS, 0),
    "gray and alpha": (encode(Image.fromarray(PIXELS[..., 0]).convert("LA")), GRAY, 0),
    "png 16": (encode(DEEP), GRAY, 0),
    "tiff 16": (encode(DEEP, "TIFF"), GRAY, 0),
    "tiff": (encode(IMAGE, "TIFF"), PIXELS, 0),
    "bmp": (encode(IMAGE, "BMP"), PIXELS, 0),
    "bmp palette": (encode(PALETTE, "BMP"), QUANTIZED, 0),
    "png palette": (encode(PALETTE, transparency=bytes(range(1, 65))), QUANTIZED, 0),
    "gif": (encode(PALETTE, "GIF", save_all=True, append_images=[IMAGE.rotate(9)]), QUANTIZED, 0),
    "webp": (encode(IMAGE, "WEBP", lossless=True), PIXELS, 0),
    "webp alpha": (encode(np.dstack([PIXELS, GRAY[..., 0]]), "WEBP", lossless=True), PIXELS, 0),
    "webp film": (
        encode(IMAGE, "WEBP", lossless=True, save_all=True, append_images=[IMAGE.rotate(9)]),
        PIXELS,
        0,
    ),
    "jpeg with a trailer": (encode(IMAGE, "JPEG", **JPEG) + b"film", PIXELS, 8),
    "cmyk": (encode(IMAGE.convert("CMYK"), "JPEG", **JPEG), PIXELS, 8),
    "turned jpeg": (turned("JPEG", **JPEG), PIXELS, 8),
    "turned jpeg, big-endian": (turned("JPEG", ">", **JPEG), PIXELS, 8),
    "turned png": (turned("PNG"), PIXELS, 0),
    "turned webp": (turned("WEBP", lossless=True), PIXELS, 0),
    "turned tiff": (turned("TIFF"), PIXELS, 0),
}


@pytest.fixture(scope="module")
def decoded(tmp_path_factory):
    contents = {f"{name}.jpg": data for name, (data, _, _) in FORMATS.items()}
    root = write_files(tmp_path_factory.mktemp("formats"), contents)
    examples = read_all(datasets.open_files([root / name for name in contents]))
    return {list(FORMATS)[example["index"]]: example["image"] for example in examples}


@pytest.mark.parametrize("name", FORMATS)
def test_what_is_readable_is_read_whatever_its_extension(decoded, name):
    _, pixels, loss = FORMATS[name]
    np.testing.assert_allclose(decoded[name].astype(int), pixels, atol=loss)


def test_common_formats_never_leave_the_graph(tmp_path):
    names = ["png", "bmp", "webp", "jpeg with a trailer"]
    write_files(tmp_path, {name: FORMATS[name][0] for name in names})
    source = datasets.open_files([tmp_path / name for name in names])
    assert all(source.read(tf.constant(i))["image"].shape == PIXELS.shape for i in range(4))


def test_loose_files_have_the_originals_pixels():
    paths = sorted((REFERENCE / "preprocessing/images").iterdir())
    arrays = np.load(REFERENCE / "preprocessing/arrays.npz")
    for path, example in zip(paths, read_all(datasets.open_files(paths)), strict=True):
        assert np.array_equal(example["image"], arrays[f"decoded/{path.name}"])


def test_real_photos_become_the_originals_inputs(real):
    expected = np.load(real / "imagenet/expected/mobilenet_v1_0.25_128.npz")
    paths = [next((real / "imagenet").rglob(str(name))) for name in expected["files"][:3]]
    fn = get_preprocessing("inception")
    inputs = [fn(example["image"], 128, 128) for example in read_all(datasets.open_files(paths))]
    np.testing.assert_allclose(inputs, expected["first_inputs"], atol=1e-6)


def test_unreadable_files_are_named_once_and_nothing_else_is_printed(tmp_path, capfd):
    whole = {kind: encode(IMAGE, kind) for kind in ("JPEG", "PNG", "BMP", "WEBP", "GIF")}
    contents = {kind: data[: len(data) * 9 // 10 - 20] for kind, data in whole.items()}
    write_files(tmp_path, contents | {"empty": b"", "text": b"<html>"})
    names = [*contents, "empty", "text", "absent"]
    source = datasets.open_files([tmp_path / name for name in names])
    assert read_all(source) == read_all(source) == []
    assert sorted(source.unreadable) == list(range(len(names)))
    lines = [line.split(": ")[1] for line in capfd.readouterr().err.splitlines()]
    assert sorted(lines) == sorted(f"skipping {tmp_path / name}" for name in names)


def test_no_files_are_refused():
    with pytest.raises(UserError, match="no image file"):
        datasets.open_files([])
