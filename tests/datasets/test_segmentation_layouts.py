import functools
import json

import numpy as np
import pytest
from PIL import Image

from slimtrain import datasets
from slimtrain.datasets import open_segmentation
from slimtrain.datasets.segmentation import deeplab_datasets
from slimtrain.errors import UserError
from slimtrain.preprocessing import deeplab
from tests.datasets.support import (
    encode,
    mask,
    plain,
    record,
    write_files,
    write_lines,
    write_pairs,
    write_records,
)
from tests.reference import recipe
from tests.support import reference

FACTS = reference("deeplab/tables/datasets.json")
TRAIN, VAL = {"a": mask([0, 1]), "b c.1": mask([0, 2])}, {"d": mask([3, 0])}


def content(source):
    labels = (source.read_slowly(n)["label"].ravel().tolist() for n in range(source.num_examples))
    return {source.id_of(index): values for index, values in enumerate(labels)}


def listed(root, folder="", lists=("train", "val"), **names):
    write_pairs(root, TRAIN | VAL, **names)
    texts = {"train": b"a\nb c.1\n", "val": b"d\n"}
    write_files(root, {f"{folder}{split}.txt": texts[split] for split in lists})


def nested(root, images, folder, splits=("train", "val")):
    for split, masks in zip(splits, (TRAIN, VAL), strict=True):
        write_pairs(root, masks, images.format(split), folder.format(split))


def renamed(root, image, label):
    for split, masks in {"train": TRAIN, "val": VAL}.items():
        for stem, data in masks.items():
            names = (pattern.format(split=split, stem=stem) for pattern in (image, label))
            write_files(root, dict(zip(names, [mask([9, 9]), data], strict=True)))


def as_records(root):
    for split, masks in {"train": TRAIN, "val": VAL}.items():
        keys = (
            {"filename": f"/x/{stem}.jpg".encode(), "segmentation/class/encoded": data}
            for stem, data in masks.items()
        )
        records = [record(None, mask([0, 0]), **more) for more in keys]
        write_records(root / f"{split}-00000-of-00001.tfrecord", records)


VOC = {"folder": "ImageSets/Segmentation/", "images": "JPEGImages"}
LAYOUTS = {
    "lists": listed,
    "only val.txt": lambda root: listed(root, lists=["val"]),
    "splits below": lambda root: nested(root, "images/{}", "masks/{}"),
    "splits above": lambda root: nested(root, "{}/images", "{}/masks"),
    "ade20k": lambda root: nested(root, "images/{}", "annotations/{}", ("training", "validation")),
    "voc": lambda root: (
        listed(root / "VOC2012", **VOC),
        (root / "VOC2012/masks").rename(root / "VOC2012/SegmentationClass"),
    ),
    "records": as_records,
    "folders of other names": lambda root: nested(root, "img_dir/{}", "ann_dir/{}"),
    "a folder beside each split": lambda root: nested(root, "{}", "{}annot"),
    "longer names": lambda root: nested(root, "Task1-2_{}_Input", "Task1_{}_GroundTruth"),
    "a level between": lambda root: nested(root, "{}/urban/images_png", "{}/urban/masks_png"),
    "side by side": lambda root: renamed(root, "{split}/{stem}.png", "{split}/{stem}_mask.png"),
    "twins": lambda root: renamed(root, "{split}/{stem}.jpg", "{split}/{stem}.png"),
    "prefixes": lambda root: renamed(
        root, "{split}/Image/{stem}.png", "{split}/Mask/mask_{stem}.png"
    ),
    "a column of splits": lambda root: (
        listed(root, lists=()),
        write_lines(root, "data.csv", ["id,split", "a,train", "d,val", "b c.1,train"]),
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_splits(layout, tmp_path):
    LAYOUTS[layout](tmp_path)
    assert content(open_segmentation(tmp_path, "train")) == {"a": [0, 1], "b c.1": [0, 2]}
    assert content(open_segmentation(tmp_path, None, default_split="test")) == {"d": [3, 0]}
    (tmp_path / "data_spec.yaml").write_text(str(datasets.open_dataset(tmp_path, None).spec))
    assert content(open_segmentation(tmp_path, "train")) == {"a": [0, 1], "b c.1": [0, 2]}
    with pytest.raises(UserError, match=r"no split 'test'.*train"):
        open_segmentation(tmp_path, "test")


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (
            ["images/1.png", "mask/1.png", "1st_manual/1.png"],
            "several folders could hold the masks",
        ),
        (["1.png", "1_mask.png", "1_mask_1.png"], "masks of one image"),
    ],
)
def test_an_image_with_several_masks_is_refused(names, message, tmp_path):
    with pytest.raises(UserError, match=message):
        open_segmentation(write_files(tmp_path, names), None)


def test_trimaps_from_one_leave_no_class_empty(tmp_path):
    write_pairs(
        tmp_path, {"a": mask([1, 2, 3]), "b": mask([3, 3, 2])}, folder="annotations/trimaps"
    )
    write_lines(tmp_path, "annotations/trainval.txt", ["a 1 1 1"])
    write_lines(tmp_path, "annotations/test.txt", ["b 2 1 2"])
    train, test = (open_segmentation(tmp_path, name) for name in (None, "test"))
    assert (content(train), content(test)) == ({"a": [0, 1, 2]}, {"b": [2, 2, 1]})
    assert train.label_map == test.label_map and train.num_classes == test.num_classes == 3


@pytest.mark.parametrize(
    "text",
    [
        "a.png\r\n\r\nb c.1.jpg\r\n",
        "# mine\nimage_id\n\"a\"\n'b c.1' \n",
        "image,mask\nimages/a.png,masks/a.png\nC:\\data\\images\\b c.1.png;masks\\b c.1.png",
        '/old/images/a.png /old/masks/a.png\n"./images/b c.1.png" "masks/b c.1.png"',
    ],
)
def test_a_list_is_read_as_people_write_it(text, tmp_path):
    listed(tmp_path)
    (tmp_path / "train.txt").write_bytes(text.encode("utf-16"))
    assert content(open_segmentation(tmp_path, None)) == {"a": [0, 1], "b c.1": [0, 2]}


def test_a_list_may_pair_an_image_with_another_mask(tmp_path):
    listed(tmp_path)
    (tmp_path / "train.txt").write_text("images/a.png masks/d.png")
    assert content(open_segmentation(tmp_path, None)) == {"a": [3, 0]}


@pytest.mark.parametrize("line", ["z", "images/z.png masks/d.png", "images/a.png masks/z.png"])
def test_a_line_without_its_file_is_named(line, tmp_path):
    listed(tmp_path)
    (tmp_path / "train.txt").write_text(f"a\n{line}\n")
    with pytest.raises(UserError, match=f"train.txt names 1 file.*\n  line 2: '{line}'"):
        open_segmentation(tmp_path, None)


def test_images_without_masks_get_safe_and_distinct_ids(tmp_path):
    write_files(tmp_path, ["A.png", "a.png", "a_1.png", "x/a?.png"])
    source = open_segmentation(tmp_path, "val", needs_labels=False)
    assert [source.id_of(n) for n in range(4)] == ["A", "a_1", "a_1_2", "x_a_"]
    assert open_segmentation(tmp_path / "a.png", None, needs_labels=False).id_of(0) == "a"
    with pytest.raises(UserError, match=r"no masks.*images/ and masks/"):
        open_segmentation(tmp_path, None)


def test_cityscapes_raw_ids_become_training_ids(tmp_path):
    names = {
        "leftImg8bit/val/ulm/ulm_1_leftImg8bit.png": mask([0] * 4),
        "gtFine/val/ulm/ulm_1_gtFine_labelIds.png": mask([0, 7, 26, 33]),
        "gtFine/val/ulm/ulm_1_gtFine_color.png": mask([9] * 4),
    }
    source = open_segmentation(write_files(tmp_path, names), "val_fine")
    assert content(source) == {"ulm_1": [255, 0, 13, 18]}
    assert (source.class_names[13], source.colormap_type) == ("car", "cityscapes")
    assert source.label_map is None


def write_coco(root, name="annotations/instances_val2017.json", images="val2017", **changes):
    objects = [
        {"category_id": 9, "segmentation": [[0, 0, 2, 0, 2, 1, 0, 1], [0, 0, 1, 1]]},
        {"category_id": 3, "segmentation": {"size": [2, 4], "counts": [0, 6, 2]}},
        {"category_id": 9, "segmentation": {"size": [2, 4], "counts": "71"}},
    ]
    annotations = {
        "images": [{"id": n, "file_name": f"{n}.png", "height": 2, "width": 4} for n in (5, 6)],
        "categories": [{"id": 9, "name": "cup"}, {"id": 3, "name": "table"}],
        "annotations": [{"image_id": 5, **one} for one in objects],
    }
    photo = encode(np.zeros((2, 4, 3), np.uint8))
    photos = {f"{images}/{n}.png": photo for n in (5, 6)}
    return write_files(root, {name: json.dumps(annotations | changes).encode(), **photos})


@pytest.mark.parametrize(
    "names", [(), ("valid/_annotations.coco.json", "valid"), ("annotations.json", "images")]
)
def test_cocos_polygons_and_run_lengths_are_drawn_small_on_large(names, tmp_path):
    source = open_segmentation(write_coco(tmp_path, *names), "val")
    assert content(source) == {"5": [2, 2, 1, 0, 1, 1, 1, 2], "6": [0] * 8}
    assert source.class_names == ["background", "table", "cup"]
    only_cups = open_segmentation(tmp_path, "val", label_map="9:1,*:0")
    assert content(only_cups)["5"] == [1, 1, 0, 0, 0, 0, 0, 1]


@pytest.mark.parametrize("ignored", [None, 7])
def test_coco_has_no_empty_classes_and_ignores_what_has_no_outline(ignored, tmp_path):
    categories = [
        {"id": 0, "name": "things", "supercategory": "none"},
        {"id": 1, "name": "_background_", "supercategory": "things"},
        {"id": 2, "name": "cup", "supercategory": "things"},
    ]
    objects = [
        {"image_id": 5, "category_id": 2, "segmentation": [[0, 0, 2, 0, 2, 1, 0, 1]]},
        {"image_id": 5, "category_id": 2, "segmentation": [], "bbox": [1, 0, 2, 2]},
        {"image_id": 6, "category_id": 1, "segmentation": [[0, 0, 2, 0, 2, 1, 0, 1]]},
    ]
    write_coco(tmp_path, categories=categories, annotations=objects)
    source, x = open_segmentation(tmp_path, "val", ignore_label=ignored), ignored or 255
    assert source.class_names == ["background", "cup"]
    assert content(source) == {"5": [1, 1, x, 0, 0, x, x, 0], "6": [0] * 8}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"images": [{"id": 5}]}, "'height' is missing"),
        ({"categories": []}, "category 9 is used and not listed"),
        ({"annotations": [{"image_id": 5, "category_id": 3}]}, "not boxes"),
        ({"annotations": [{"image_id": 5, "category_id": 3, "segmentation": [1]}]}, r"of 5\.png"),
        ({"images": [{"id": 5, "file_name": "x.png", "height": 2, "width": 4}]}, r"x\.png"),
    ],
)
def test_wrong_annotations_are_refused(changes, message, tmp_path):
    write_coco(tmp_path)
    path = tmp_path / "annotations/instances_val2017.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    with pytest.raises(UserError, match=message):
        open_segmentation(tmp_path, "val")


@pytest.mark.parametrize("name", FACTS["datasets"])
def test_the_published_datasets_have_deeplabs_constants(name):
    ours, theirs = deeplab_datasets.DATASETS[name], FACTS["datasets"][name]
    assert (ours.num_classes, ours.ignore_label) == (theirs["num_classes"], theirs["ignore_label"])
    assert ours.num_shards == theirs["shards"]
    assert len(ours.class_names) in (0, ours.num_classes)


@pytest.mark.parametrize("case", FACTS["test_record"])
def test_deeplabs_own_records_give_its_pixels(case, real):
    source = open_segmentation(real / "untouched/deeplab_testing", "val", num_classes=255)
    options = {key: value for key, value in case["arguments"].items() if key != "model_variant"}
    transform = functools.partial(
        deeplab.preprocess, is_training=False, pad_value=127.5, ignore_label=255, **options
    )
    batches = datasets.evaluation_input(source, transform, batch_size=1).as_numpy_iterator()
    for batch, expected in zip(batches, case["examples"], strict=True):
        assert source.id_of(batch["index"][0]) == expected["image_name"]
        assert batch["size"][0].tolist() == expected["resized_size"]
        assert batch["label"].sum() == expected["label_sum"]
        fingerprint = recipe.fingerprint(batch["image"][0])
        assert recipe.distance(fingerprint, expected["image"]["fingerprint"]) < 1e-4


def test_real_palette_masks_are_read_by_index(real):
    source = open_segmentation(real / "voc_classes", "val", dataset="pascal_voc_seg")
    for index in range(source.num_examples):
        expected = Image.open(real / f"voc_classes/masks/{source.id_of(index)}.png")
        np.testing.assert_array_equal(source.read(index)["label"], expected)


def test_masks_may_share_only_a_number_with_their_images(tmp_path):
    files = {f"images/{n}_training.png": plain(n) for n in (3, 21)}
    files |= {f"1st_manual/{n}_manual1.png": mask(*[[n % 7] * 4] * 4) for n in (3, 21)}
    source = datasets.open_dataset(write_files(tmp_path, files), datasets.Masks).split()
    found = map(source.read_slowly, range(2))
    assert {one["image"].max(): one["label"].max() for one in found} == {3: 3, 21: 0}
