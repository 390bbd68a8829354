"""One dataset, written in each layout, reads back the same. What has no one reading is refused."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slimtrain import datasets
from slimtrain.datasets import checks
from slimtrain.datasets.splits import fingerprints
from slimtrain.errors import UserError
from tests.datasets.support import (
    example,
    mask,
    plain,
    record,
    shown,
    write_files,
    write_lines,
    write_parquet,
    write_records,
    write_tar,
)

# Each function writes one split: its name, and (shade, label) for each example.
LAYOUTS = {}


def layout(write):
    LAYOUTS[write.__name__.replace("_", " ")] = write
    return write


def append(root, name, lines, header=None):
    path = root / name
    old = path.read_text("utf-8").splitlines() if path.exists() else [header] * bool(header)
    write_lines(root, name, [*old, *lines])


def images(root, pattern, rows, names):
    write_files(root, {pattern.format(n=n, name=names[k]): plain(n) for n, k in rows})


@layout
def class_folders(root, split, rows, names):
    images(root, split + "/{name}/{n}.png", rows, names)


@layout
def wrapped_splits_of_longer_names(root, split, rows, names):
    images(root, f"archive/seg_{split}/seg_{split}" + "/{name}/{n}.png", rows, names)
    write_files(root, ["archive/seg_pred/seg_pred/1.png"])


@layout
def splits_below_the_classes(root, split, rows, names):
    images(root, "{name}/" + split + "/{n}.png", rows, names)


@layout
def class_folders_with_masks_in_them(root, split, rows, names):
    class_folders(root, split, rows, names)
    write_files(root, {f"{split}/{names[k]}/{n}_mask.png": mask([0, 255]) for n, k in rows})


@layout
def lists_of_numbers_with_bare_names(root, split, rows, names):
    images(root, "in/{n}.png", rows, names)
    write_lines(root, f"{split}.txt", [f"in/{n}.png {k + 1}" for n, k in rows])
    write_lines(root, "labels.txt", names)


@layout
def lists_of_bare_paths(root, split, rows, names):
    images(root, "images/{name}/{n}.png", rows, names)
    write_lines(root, f"meta/{split}.txt", [f'"{names[k]}/{n}"' for n, k in rows])


@layout
def ids_with_a_column_for_each_class(root, split, rows, names):
    images(root, "images/id_{n}.png", rows, names)
    ticks = (",".join(str(int(k == other)) for other in range(len(names))) for _, k in rows)
    lines = [f"id_{n},{own}" for (n, _), own in zip(rows, ticks, strict=True)]
    write_lines(root, f"{split}.csv", ["image_id," + ",".join(f'"{x}"' for x in names), *lines])
    write_lines(root, "sample_submission.csv", ["image_id,label", f"id_{rows[0][0]},wrong"])


@layout
def ids_that_each_split_has_again(root, split, rows, names):
    write_files(root, {f"{split}_images/{at}.png": plain(n) for at, (n, _) in enumerate(rows)})
    lines = [f'{at};"{names[k]}"' for at, (_, k) in enumerate(rows)]
    write_lines(root, f"{split}_labels.csv", ["id;breed", *lines])


@layout
def a_column_of_splits(root, split, rows, names):
    write_files(root, {f"{split}/{at}.png": plain(n) for at, (n, _) in enumerate(rows)})
    lines = [f'{at}.png,{split.title()},"{names[k]}"' for at, (_, k) in enumerate(rows)]
    append(root, "train.csv", lines, "file,set,kind")


@layout
def a_column_that_marks_validation(root, split, rows, names):
    images(root, "images/{n}.png", rows, names)
    lines = [f'{n}.png,"{names[k]}",{split == "val"}' for n, k in rows]
    append(root, "labels.csv", lines, "name,kind,is_valid")


@layout
def one_table_and_a_list_to_hold_out(root, split, rows, names):
    images(root, "images/{n}.png", rows, names)
    append(root, "data.tsv", [f"{n}.png\t{names[k]}" for n, k in rows], "file\tlabel")
    if split == "val":
        write_lines(root, "val_list.txt", [f"{n}.png" for n, _ in rows])


@layout
def files_that_share_their_ids(root, split, rows, names):
    images(root, "images/{n}.png", rows, names)
    append(root, "images.txt", [f"{n + 900} {n}.png" for n, _ in rows])
    append(root, "image_class_labels.txt", [f"{n + 900} {k + 1}" for n, k in rows])
    append(root, "is_val.txt", [f"{n + 900} {int(split == 'val')}" for n, _ in rows])
    write_lines(root, "classes.txt", [f"{k + 1}:{name}" for k, name in enumerate(names)])


@layout
def metadata_in_each_split(root, split, rows, names):
    images(root, f"data/{split}" + "/{n}.png", rows, names)
    objects = [{"file_name": f"{n}.png", "text": "a, b", "label": names[k]} for n, k in rows]
    write_lines(root, f"data/{split}/metadata.jsonl", map(json.dumps, objects))


@layout
def folders_to_train_and_a_table_to_validate(root, split, rows, names):
    if split == "train":
        return images(root, "train/{name}/images/{n}.png", rows, names)
    images(root, "val/images/{n}.png", rows, names)
    lines = [f"{n}.png\t{names[k]}\t0\t{n % 3}\t40\t44" for n, k in rows]
    return write_lines(root, "val/val_annotations.txt", lines)


@layout
def paths_that_name_the_split(root, split, rows, names):
    images(root, f"images/{split}" + "_{n}.png", rows, names)
    append(root, "labels/all.csv", [f'{split}_{n}.png,"{names[k]}"' for n, k in rows])


@layout
def lists_from_a_slash_beside_folders_of_a_size(root, split, rows, names):
    folder = {"train": "data_256", "val": "val_256"}[split]
    paths = [f"/{k % 2}/x{k}/{at}.png" for at, (_, k) in enumerate(rows)]
    paths = paths if split == "train" else [f"v{n}.png" for n, _ in rows]
    pairs = list(zip(paths, rows, strict=True))
    write_files(root, {f"{folder}/{path}": plain(n) for path, (n, _) in pairs})
    write_files(root, ["test_256/t1.png"])
    write_lines(root, f"set_{split}_standard.txt", [f"{path} {k}" for path, (_, k) in pairs])
    write_lines(root, "categories_set.txt", [f"{k}:{name}" for k, name in enumerate(names)])


@layout
def labels_of_whole_folders(root, split, rows, names):
    write_files(root, {f"{split}/images/study{k}/{n}.png": plain(n) for n, k in rows})
    lines = {f'top/{split}/images/study{k}/,"{names[k]}"' for _, k in rows}
    write_lines(root, f"{split}_studies.csv", ["path,label", *sorted(lines)])


@layout
def parquet(root, split, rows, names):
    for shard, own in enumerate([rows[:1], rows[1:]]):
        table = [{"image": {"bytes": plain(n), "path": None}, "kind": k} for n, k in own]
        name = f"data/{split}-0000{shard}-of-00002-{shard:016x}.parquet"
        write_parquet(root / name, table, {"kind": names})


@layout
def parquet_of_bytes_and_names(root, split, rows, names):
    table = [{"id": n, "data": plain(n), "label": names[k]} for n, k in rows]
    write_parquet(root / f"default/{split}/0000.parquet", table)


@layout
def webdataset(root, split, rows, names):
    for shard, own in enumerate([rows[:1], rows[1:]]):
        members = {f"a.{n}.png": plain(n) for n, _ in own} | {
            f"a.{n}.cls": b"%d" % k for n, k in own
        }
        write_tar(root / f"set-{split}-{shard:06d}.tar", members)
    write_lines(root, "classnames.txt", names)


@layout
def webdataset_with_fields_of_two_parts(root, split, rows, names):
    members = {}
    for n, k in rows:
        members |= {f"v1.0/s{n}.front.png": plain(n), f"v1.0/s{n}.cls": names[k].encode()}
    write_tar(root / f"{split}-0.tar", members)


@layout
def parquet_of_paths(root, split, rows, names):
    images(root, "photos/{n}.png", rows, names)
    paths = [f"{'/elsewhere/' * (n % 2)}photos/{n}.png" for n, _ in rows]
    table = [
        {"image": {"bytes": None, "path": x}, "label": k}
        for x, (_, k) in zip(paths, rows, strict=True)
    ]
    write_parquet(root / f"data/{split}.parquet", table, {"label": names})


@layout
def compressed_webdataset_with_json(root, split, rows, names):
    members = {}
    for n, k in rows:
        members[f"{n}.json"] = json.dumps({"width": 4, "label": names[k]}).encode()
        members[f"{n}.png"] = plain(n)
    write_tar(root / f"{split}/0.tar.gz", members, "w:gz")


@layout
def compressed_records(root, split, rows, names):
    records = [record(k, plain(n)) for n, k in rows]
    kind = "GZIP" if split == "train" else "ZLIB"
    write_records(root / f"{split}-00000-of-00001.tfrecord.gz", records, kind)
    write_lines(root, "labels.txt", [f'{k},"{name}"' for k, name in enumerate(names)])


@layout
def records_under_other_keys(root, split, rows, names):
    values = ({"img": plain(n), "id": b"%d" % n, "target": names[k].encode()} for n, k in rows)
    write_records(root / f"{split}/00-4x4-9.tfrec", map(example, values))


@layout
def records_from_one_with_bare_names(root, split, rows, names):
    records = [record(k + 1, plain(n), **{"class/text": names[k].encode()}) for n, k in rows]
    write_records(root / f"{split}-00000-of-00001", records)
    write_lines(root, "labels.txt", names)


NAMES = ["ant", "grade 1", "grade 2", "1 euro", "2 euro", "tench, Tinca", "café", "花", "hot dog"]


@pytest.mark.parametrize("name", LAYOUTS)
@settings(max_examples=6)
@given(st.lists(st.sampled_from(NAMES), min_size=2, max_size=4, unique=True), st.randoms())
def test_every_layout_gives_back_the_same_examples(name, tmp_path_factory, names, random):
    root, shades = tmp_path_factory.mktemp("layout"), iter(random.sample(range(1, 250), 40))
    labels = {"train": [*range(len(names))] * 2, "val": [0, 1]}
    written = {}
    for split, own in labels.items():
        own += random.choices(range(len(names)), k=random.randrange(5))
        written[split] = [(next(shades), label) for label in random.sample(own, len(own))]
        LAYOUTS[name](root, split, written[split], names)
    dataset = datasets.open_dataset(root)
    sources = [dataset.split(), dataset.split(default="validation")]
    # The line that the log shows gives the same again, without any detection.
    (spec := root / ".spec.yaml").write_text(str(dataset.spec), "utf-8")
    again = datasets.open_dataset(spec)
    assert [shown(again.split()), shown(again.split(default="val"))] == list(map(shown, sources))
    assert len(dataset.splits) == 2 and sources[0].class_names == sources[1].class_names
    for source, rows in zip(sources, written.values(), strict=True):
        assert shown(source) == sorted((shade, names[label]) for shade, label in rows)
        images = [source.read_slowly(index)["image"] for index in range(source.num_examples)]
        expected = fingerprints.scan(images.__getitem__, len(images))
        assert source.reader.fingerprints().tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("Testing", "Testing"),
        ("Val", "Val"),
        ("dev", "dev"),
        ("TestSet", "test"),
        ("test1", "test"),
    ],
)
def test_a_split_is_held_out_in_any_spelling(tmp_path, name, found):
    write_files(tmp_path, [f"{split}/{c}/1.png" for split in ("Training", name) for c in "ab"])
    dataset = datasets.open_dataset(tmp_path)
    assert (dataset.split().split, dataset.held_out_split) == ("Training", found)
    assert dataset.split(default="test").name_of(0) == f"{tmp_path}/{name}/a/1.png"


@pytest.mark.parametrize(
    "names",
    [
        ["a", "A"],
        ["valid", "invalid"],
        ["test", "control"],
        ["test_tube", "train_station", "bus", "car", "tram"],
        ["mask", "no_mask"],
        ["cat_images", "dog_images"],
        ["Cardigan", "cardigan"],
    ],
)
def test_classes_may_have_names_that_could_mislead(tmp_path, names):
    write_files(tmp_path, [f"{name}/1.png" for name in names])
    assert datasets.open_dataset(tmp_path, None).split().class_names == sorted(names)


def test_a_class_is_one_however_each_split_spells_it(tmp_path):
    write_files(
        tmp_path, ["train/red/1.png", "train/sky_blue/1.png", "val/Red/1.png", "val/Sky blue/1.png"]
    )
    assert shown(datasets.open_split(tmp_path, "val")) == [(2, "red"), (3, "sky_blue")]


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (["train/1.png", "val/2.png"], "named as splits are"),
        (["train_images/1.png", "test_images/2.png"], "named as splits are"),
        (["cat/1.png", "dog/2.png", "test/3.png"], "named as splits are"),
        (["images_background/a/1.png", "images_evaluation/b/2.png"], "named as splits are"),
        (["images/1.png", "masks/1.png"], "named as folders of files are"),
        (["part_1/1.png", "part_2/2.png"], "named as folders of files are"),
        (["train/images/1.png", "val/images/2.png"], "no images in class folders"),
        ([*(f"{n}.png" for n in range(9)), "a/1.png", "b/1.png"], "9 images .* have no label"),
        ([f"{v}/{c}/1.png" for v in ("color", "grey") for c in "abc"], "has the same ones in it"),
        (
            [f"{s}/a/1.png" for s in ("train_1", "train_2", "val")],
            "no split 'train'.*train_1, train_2",
        ),
        (["cat/1.png", "cat/2.png"], "all the images have one label, 'cat'"),
        ([f"{n}/images/1.png" for n in range(8)], "each of the 8 images is a class of its own"),
    ],
)
def test_folders_that_are_surely_no_classes_are_refused(tmp_path, paths, message):
    with pytest.raises(UserError, match=message):
        checks.check_trainable(datasets.open_split(write_files(tmp_path, paths), None))


@pytest.mark.parametrize(
    ("names", "counts"),
    [
        (["ld_train00-3", "ld_train01-3", "ld_test00-1"], {"train": 2, "test": 1}),
        (["00-train-x", "01-train-y", "val_0a"], {"train": 2, "val": 1}),
        (["train-0-x", "train-1-x"], {"train": 2}),
        (["d/train-0", "d/train_extra-0", "d/other-0"], {"train": 1, "train_extra": 1, "other": 1}),
        (["d/a", "d/b"], {None: 2}),
    ],
)
def test_every_shard_is_in_its_split(tmp_path, names, counts):
    for name in names:
        write_records(tmp_path / f"{name}.tfrec", [record(0)])
    sources = datasets.open_dataset(tmp_path).every_split()
    assert {source.split: source.num_examples for source in sources} == counts


@pytest.mark.parametrize("is_listed", [False, True])
def test_classes_may_lie_under_their_initials(tmp_path, is_listed):
    names = ["abbey", "cabin/indoor", "church/indoor"]
    paths = [f"/{name[0]}/{name}/1.png" for name in names]
    write_files(tmp_path, [f"scenes{path}" for path in paths])
    if is_listed:
        write_lines(tmp_path, "Partitions/Training_01.txt", paths)
    assert shown(datasets.open_split(tmp_path, None)) == list(enumerate(names))


def test_a_column_of_classes_is_not_passed_over_for_one_that_follows_the_folders(tmp_path):
    paths = [f"{'ab'[n // 4]}/{n}.png" for n in range(8)]
    lines = [f"{n // 2} {n // 4} {path}" for n, path in enumerate(paths)]
    write_lines(write_files(tmp_path, paths), "info.txt", ["class_id super_class_id path", *lines])
    with pytest.raises(UserError, match="--label_column=class_id or --label_column=folder"):
        datasets.open_dataset(tmp_path)


@pytest.mark.parametrize(
    ("name", "line", "message"),
    [
        ("metadata.jsonl", '{"file_name": "in/2.png", "label": "a",}', "cannot be read as JSON"),
        ("val_labels.csv", "in/2.png,a\0", "val_labels.csv is not text"),
        ("metadata.jsonl", '{"file_name": "in/2.png", "label": "cat\\u0000"}', "two classes"),
    ],
)
def test_a_damaged_table_is_not_passed_over(tmp_path, name, line, message):
    write_files(tmp_path, [f"in/{n}.png" for n in range(3)])
    rows = ({"file_name": f"in/{n}.png", "label": x} for n, x in enumerate(["cat", "dog"]))
    write_lines(tmp_path, "metadata.jsonl", map(json.dumps, rows))
    append(tmp_path, name, [line])
    with pytest.raises(UserError, match=message):
        datasets.open_split(tmp_path, None)


def test_labels_txt_vouches_for_any_names(tmp_path):
    write_lines(write_files(tmp_path, ["train/1.png", "val/2.png"]), "labels.txt", ["train", "val"])
    assert datasets.open_split(tmp_path, None).class_names == ["train", "val"]


@pytest.mark.parametrize("link", ["folders", "file"])
def test_an_image_under_two_labels_through_links_is_refused(tmp_path, link):
    names = [f"c{n}" for n in range(12)]
    write_files(tmp_path, [f"{name}/1.png" for name in names])
    if link == "file":
        (tmp_path / "c0/2.png").symlink_to("../c1/1.png")
    for one, other in ((a, b) for a in names for b in names if a != b and link == "folders"):
        (tmp_path / one / other).symlink_to(f"../{other}")
    with pytest.raises(UserError, match="through a link, one image has two labels"):
        datasets.open_split(tmp_path, None)


def test_links_to_images_elsewhere_are_followed(tmp_path):
    write_files(tmp_path, {"pool/cats/1.png": plain(1), "blobs/f00d": plain(2)})
    (tmp_path / "in/b").mkdir(parents=True)
    (tmp_path / "in/c").mkdir()
    (tmp_path / "in/a").symlink_to("../pool/cats")
    for name in "bc":
        (tmp_path / f"in/{name}/1.png").symlink_to("../../blobs/f00d")
    assert shown(datasets.open_split(tmp_path / "in", None)) == [(1, "a"), (2, "b"), (2, "c")]


def test_the_log_accounts_for_every_image(tmp_path, said):
    names = [
        "train/a/1.png",
        "train/b/2.png",
        "train/x.png",
        "test/3.png",
        "old/4.png",
        "old/a/5.png",
    ]
    datasets.open_dataset(write_files(tmp_path, names))
    assert said.text.replace(f"{tmp_path}/", "").splitlines()[1:] == [
        "  train: the class folders in train.",
        "  test: the images in test, without labels.",
        "  Left out: 1 image in no class folder, such as train/x.png.",
        "  Left out: 2 images in no split, such as old/4.png.",
        "  Spec: {format: class_folders, targets: classes, splits: {test: test, train: train}}",
    ]


def test_each_folder_is_listed_once(tmp_path, monkeypatch):
    LAYOUTS["folders to train and a table to validate"](tmp_path, "train", [(1, 0), (2, 1)], "ab")
    LAYOUTS["folders to train and a table to validate"](tmp_path, "val", [(3, 0)], "ab")
    listed, scandir = [], datasets.listing.os.scandir
    monkeypatch.setattr("os.scandir", lambda path: listed.append(path) or scandir(path))
    datasets.open_dataset(tmp_path, None).every_split()
    assert len(listed) == len(set(listed)) == 8


def test_records_name_their_classes_and_still_fit_a_model_that_has_other_names(tmp_path):
    rows = [record(k, plain(k), **{"class/text": x}) for k, x in [(1, b"ant"), (3, b"fly")]]
    write_records(tmp_path / "train-00000-of-00001", rows)
    dataset = datasets.open_dataset(tmp_path)
    assert dataset.split().class_names == ["background", "ant", "2", "fly"]
    assert dataset.split(targets=datasets.Classes(2, ["fly", "ant"])).labels.tolist() == [1, 0]
    assert dataset.split(targets=datasets.Classes(5, [*"abcde"])).labels.tolist() == [1, 3]
    datasets.Classes(5).check_scorable(dataset.split())
