"""Visual Wake Words: whether a photo of COCO shows a large enough object of one category."""

import hashlib
import os

import tensorflow as tf

from slimtrain import datasets, errors
from slimtrain.datasets.formats import coco
from slimtrain.errors import UserError
from slimtrain.flags.conversion import Conversion
from slimtrain.storage import archives, files
from slimtrain.tools.convert import class_records, features, slim_datasets
from slimtrain.tools.convert.features import Features
from slimtrain.tools.convert.record_files import Dataset, Split

# The flags' defaults are slim's. That host is a bucket of S3, whose certificate does not cover its
# name, so HTTPS needs the bucket's other address. The checksums are TensorFlow Datasets'.
SECURE_URLS = {
    f"http://{path}": f"https://s3.amazonaws.com/{path}#sha256={checksum}"
    for path, checksum in {
        "images.cocodataset.org/zips/train2014.zip": (
            "ede4087e640bddba550e090eae701092534b554b42b05ac33f0300b984b31775"
        ),
        "images.cocodataset.org/zips/val2014.zip": (
            "fe9be816052049c34717e077d9e34aa60814a55679f804cd043e3cbee3b9fde0"
        ),
        "images.cocodataset.org/annotations/annotations_trainval2014.zip": (
            "031296bbc80c45a1d1f76bf9a90ead27e94e99ec629208449507a4917a3bf009"
        ),
    }.items()
}


def wake_words(options: Conversion) -> Dataset:
    # The annotations come first, so that a wrong category does not wait for the photos.
    annotations = _folder(options, "annotations", options.coco_annotations_url)
    urls = {"train": options.coco_train_url, "val": options.coco_validation_url}
    splits = [_split(options, split, annotations, url) for split, url in urls.items()]
    return Dataset(splits, ["background", options.foreground_class_of_interest])


def _folder(options: Conversion, name: str, url: str) -> str:
    kept = os.path.join(files.normalize(options.dataset_dir or ""), options.coco_dirname, name)
    if tf.io.gfile.isdir(kept):
        return kept
    return slim_datasets.unpacked(SECURE_URLS.get(url, url), name)


def _split(options: Conversion, split: str, annotations: str, url: str) -> Split:
    path = os.path.join(annotations, f"instances_{split}2014.json")
    pictures, categories, _ = coco.read_annotations(path)
    wanted = options.foreground_class_of_interest
    if wanted not in categories.values():
        raise errors.unknown("COCO category", wanted, categories.values())
    folder = _folder(options, f"{split}2014", url)
    names = [picture.file_name for picture in pictures]
    # The photos come in another archive than the file that names them.
    archives.check_inside(path, (os.path.join(annotations, name) for name in names))
    reader = datasets.ImageFiles([os.path.join(folder, name) for name in names], upright=False)
    source = datasets.Source(reader, f"the images of {path}")

    def record(index: int) -> Features | None:
        if (example := source.read_slowly(index)) is None:
            return None
        picture, data = pictures[index], reader.plain_bytes(index)
        of_category = [one for one in picture.objects if categories[one["category_id"]] == wanted]
        try:
            objects = _objects(picture, of_category, options.small_object_area_threshold)
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(
                f"an object of {picture.file_name} in {path} lacks an area or a bbox. Add them."
            ) from error
        image = features.image_features(example["image"], data)
        return {
            **image,
            **objects,
            "image/filename": picture.file_name,
            "image/source_id": str(picture.id),
            "image/key/sha256": hashlib.sha256(image["image/encoded"]).hexdigest(),
        }

    return Split(
        split, *class_records.files_of("visualwakewords", split), range(len(pictures)), record
    )


def _objects(picture: coco.Picture, objects: list, threshold: float) -> Features:
    height, width = picture.height, picture.width
    objects = [one for one in objects if one["area"] / (height * width) > threshold]
    boxes = [one["bbox"] for one in objects]
    return {
        "image/class/label": int(bool(objects)),
        "image/object/area": [float(one["area"]) for one in objects],
        "image/object/bbox/xmin": [x / width for x, _, _, _ in boxes],
        "image/object/bbox/xmax": [(x + across) / width for x, _, across, _ in boxes],
        "image/object/bbox/ymin": [y / height for _, y, _, _ in boxes],
        "image/object/bbox/ymax": [(y + down) / height for _, y, _, down in boxes],
    }
