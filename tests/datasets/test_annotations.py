"""Masks from polygons and run lengths, and from the pages of TIFF stacks."""

import base64
import json

import numpy as np
import pytest
from PIL import Image, ImageOps

from slimtrain import datasets
from slimtrain.errors import UserError
from tests.datasets.support import encode, mask, read_all, write_files, write_lines, write_tar

PHOTO = encode(np.zeros((4, 6, 3), np.uint8))
# A leaf on the left, and a stem on the right of the lower half.
MASK = [[1, 1, 0, 0, 0, 0]] * 2 + [[1, 1, 0, 2, 2, 2]] * 2


def labelme(root):
    shapes = [
        {"label": "leaf", "points": [[0, 0], [2, 0], [2, 4], [0, 4]], "shape_type": "polygon"},
        {"label": "stem", "points": [[3, 2], [5, 4]], "shape_type": "rectangle"},
        {"label": "stem", "points": [[5, 2], [5, 3]], "shape_type": "mask"},
        {"label": "stem", "points": [[2, 0], [5, 0], [5, 2]], "shape_type": "linestrip"},
    ]
    shapes[2]["mask"] = base64.b64encode(mask([255], [255])).decode()
    content = {"shapes": shapes, "imagePath": "a.png", "imageHeight": 4, "imageWidth": 6}
    write_files(root, {"a.png": PHOTO, "b.png": PHOTO, "a.json": json.dumps(content).encode()})


def yolo(root):
    write_files(root, {"train/images/a.png": PHOTO})
    lines = [f"0 0 0 {1 / 3} 0 {1 / 3} 1 0 1", "1 .5 .5 1 .5 1 1 .5 1"]
    write_lines(root, "train/labels/a.txt", lines)
    write_lines(root, "data.yaml", ["train: ../train/images", "val: gone", "names: [leaf, stem]"])


def run_lengths(root):
    write_files(root, {"train_images/a.png": PHOTO})
    rows = ["a.png,leaf,1 8", "a.png,stem,15 2 19 2 23 2"]
    write_lines(root, "train.csv", ["ImageId,ClassId,EncodedPixels", *rows])
    write_lines(root, "sample_submission.csv", ["ImageId,ClassId,EncodedPixels", "z.png,leaf,1 1"])


def run_lengths_with_the_class_in_the_name(root):
    write_files(root, {"train_images/a.png": PHOTO})
    rows = ["a.png_leaf,1 8", "a.png_stem,15 2 19 2 23 2"]
    write_lines(root, "train.csv", ["Image_Label,EncodedPixels", *rows])


def run_lengths_before_the_image(root):
    write_files(root, {"train_images/a.png": PHOTO})
    rows = ["1 8,leaf,a.png", "15 2 19 2 23 2,stem,a.png"]
    write_lines(root, "train.csv", ["EncodedPixels,ClassId,ImageId", *rows])


def webdataset(root):
    write_tar(root / "train-0.tar", {"s0.input.png": PHOTO, "s0.output.png": mask(*MASK)})
    write_lines(root, "labels.txt", ["background", "leaf", "stem"])


@pytest.mark.parametrize(
    "write",
    [
        labelme,
        yolo,
        run_lengths,
        run_lengths_with_the_class_in_the_name,
        run_lengths_before_the_image,
        webdataset,
    ],
)
def test_every_kind_of_annotations_gives_the_same_mask(tmp_path, write):
    write(tmp_path)
    source = datasets.open_dataset(tmp_path, None).split()
    assert source.class_names == ["background", "leaf", "stem"]
    assert [example["label"].tolist() for example in read_all(source)] == [MASK]


@pytest.mark.parametrize(
    ("write", "name", "old", "new", "message"),
    [
        (labelme, "a.json", '"imageWidth": 6', '"imageWidth": 12', "drawn on 12 x 4"),
        (labelme, "a.json", '"label"', '"name"', "'label' is missing"),
        (yolo, "train/labels/a.txt", "1 .5 .5", "2 .5 .5", "line 2 .* data.yaml lacks"),
        (yolo, "train/labels/a.txt", "1 .5 .5", "1 3 2", "line 2 .* from 0 to 1"),
        (run_lengths, "train.csv", "23 2", "23 3", "leave the image"),
        (run_lengths, "train.csv", "a.png,leaf", "z.png,leaf", r"(?s)1 image that is not.*z\.png"),
    ],
)
def test_faulty_annotations_are_named(tmp_path, write, name, old, new, message):
    write(tmp_path)
    (tmp_path / name).write_text((tmp_path / name).read_text().replace(old, new))
    with pytest.raises(UserError, match=message):
        datasets.open_segmentation(tmp_path, None)


def test_yolos_boxes_are_no_masks_and_its_file_may_be_named(tmp_path):
    yolo(tmp_path)
    assert datasets.open_segmentation(tmp_path / "data.yaml", None).num_classes == 3
    write_lines(tmp_path, "train/labels/a.txt", ["0 .5 .5 .2 .2"])
    with pytest.raises(UserError, match="not boxes"):
        datasets.open_segmentation(tmp_path, None)


def test_annotations_of_an_unknown_kind_are_named(tmp_path):
    write_files(
        tmp_path, {f"image/{n}.png": PHOTO for n in "ab"} | {f"gt/{n}.mat": b"M" for n in "ab"}
    )
    with pytest.raises(UserError, match=r"2 of \.mat"):
        datasets.open_segmentation(tmp_path, None)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("is_drawn_upright", [True, False])
def test_cocos_masks_lie_on_photos_that_exif_turns(tmp_path, orientation, is_drawn_upright):
    stored, exif = Image.fromarray(np.array(MASK, np.uint8)), Image.Exif()
    exif[0x0112] = orientation
    write_files(tmp_path, {"images/a.png": encode(stored, exif=exif)})
    upright = np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / "images/a.png")))
    # Only a quarter turn shows in the sizes.
    drawn = upright if is_drawn_upright or orientation < 5 else np.array(MASK)
    (height, width), objects = drawn.shape, []
    for value in (1, 2):
        (top, left), (bottom, right) = (
            f(np.argwhere(drawn == value), 0).tolist() for f in (np.min, np.max)
        )
        corners = [left, top, right + 1, top, right + 1, bottom + 1, left, bottom + 1]
        objects.append({"image_id": 1, "category_id": value, "segmentation": [corners]})
    content = {
        "images": [{"id": 1, "file_name": "a.png", "height": height, "width": width}],
        "categories": [{"id": 1, "name": "leaf"}, {"id": 2, "name": "stem"}],
        "annotations": objects,
    }
    (tmp_path / "annotations.json").write_text(json.dumps(content))
    (example,) = read_all(datasets.open_segmentation(tmp_path, None))
    assert example["label"].tolist() == example["image"][..., 0].tolist() == upright.tolist()


def stack(*shades, overview=False):
    first, *others = (Image.fromarray(np.full((4, 4), shade, np.uint8)) for shade in shades)
    if overview:
        others[-1].encoderinfo = {"tiffinfo": {254: 1}}
    return encode(first, "TIFF", save_all=True, append_images=others, compression="tiff_lzw")


def test_each_page_of_a_stack_is_an_example_and_the_stack_a_group(tmp_path):
    stacks = {
        "a/1.tif": stack(1, 2, 3),
        "a/2.tif": stack(4),
        "b/3.tiff": stack(5, 6, 7, overview=True),
    }
    dataset = datasets.open_dataset(write_files(tmp_path, stacks))
    source = dataset.split()
    found = [(one["image"].max(), one["label"]) for one in read_all(source)]
    assert found == [(1, 0), (2, 0), (3, 0), (4, 0), (5, 1), (6, 1)]
    assert source.name_of(1).endswith("1.tif, page 2") and source.name_of(3).endswith("2.tif")
    assert np.bincount(groups := dataset.groups(source))[groups].tolist() == [3, 3, 3, 1, 2, 2]
    assert datasets.open_files([tmp_path / "a/1.tif"]).num_examples == 3


def test_the_pages_of_a_stack_have_those_of_its_mask(tmp_path):
    write_files(tmp_path, {"images/v.tif": stack(10, 20, 30), "masks/v.tif": stack(0, 1, 2)})
    source = datasets.open_segmentation(tmp_path, None)
    assert [(x["image"].max(), x["label"].max()) for x in read_all(source)] == [
        (10, 0),
        (20, 1),
        (30, 2),
    ]
    assert (source.num_classes, source.id_of(2)) == (3, "v_3")
    with pytest.raises(UserError, match=r"v\.tif has 2 pages, and its image 3"):
        datasets.open_segmentation(write_files(tmp_path, {"masks/v.tif": stack(0, 1)}), None)
