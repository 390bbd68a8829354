"""Which column of a table holds the labels, and which tables have none for a classifier."""

import pytest

from slimtrain import datasets
from slimtrain.datasets import checks
from slimtrain.errors import UserError
from tests.datasets.support import plain, shown, write_files, write_lines

KINDS = ["ant", "bee", "fly"] * 4


@pytest.fixture
def opened(tmp_path):
    """Opens a table of twelve images, from its header and a function that gives a row's cells."""
    write_files(tmp_path, {f"in/{n}.png": plain(n) for n in range(12)})

    def open_table(header, cells, **hints):
        separator = "," if header is not None else " "
        rows = (f"in/{n}.png{separator}{cells(n)}" for n in range(12))
        write_lines(tmp_path, "train.csv", [*([f"file,{header}"] if header else []), *rows])
        return datasets.open_dataset(tmp_path, **hints).split()

    return open_table


def names_of(source):
    return [name for _, name in shown(source)]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("sex,Class", lambda n: f"{n % 2},{KINDS[n]}"),
        ("sex,fine_label", lambda n: f"{n % 2},{KINDS[n]}"),
        ("width,xmin,kind,fold", lambda n: f"{n % 2},{n % 4},{KINDS[n]},{n % 5}"),
        ("serial,kind,checked,cost", lambda n: f"s{n},{KINDS[n]},yes,{n % 4}.5"),
        ("kind,kind_id", lambda n: f"{KINDS[n]},{n % 3}"),
        ("kind,notes", lambda n: f'{KINDS[n]},"line {n}\nand another"'),
        ("", lambda n: f"{KINDS[n]},{n % 2},{n % 4},{n % 5},9"),
        ("id,ant,bee,fly", lambda n: f"s{n}" + "".join(f",{n % 3 == k}" for k in range(3))),
    ],
)
def test_the_one_likely_column_is_taken(opened, header, cells):
    assert names_of(opened(header, cells)) == KINDS


@pytest.mark.parametrize(("header", "wanted"), [("age,kind", "Kind"), ("age,kind", 3), ("", "3")])
def test_of_several_likely_columns_the_user_chooses(opened, header, wanted):
    def cells(n):
        return f"{('young', 'old')[n % 2]},{KINDS[n]}"

    with pytest.raises(
        UserError, match=r"--label_column=.*young.*\n  --label_column=.*column 3.*ant"
    ):
        opened(header, cells)
    assert names_of(opened(header, cells, label_column=wanted)) == KINDS
    with pytest.raises(UserError, match="no labels in a column '1'"):
        opened(header, cells, label_column=1)


@pytest.mark.parametrize(
    "names",
    [
        ["grade 1", "grade 2", "grade 3"],
        ["1 euro", "2 euro", "5 euro"],
        ["Cessna 172", "DC-3", "Spitfire"],
        ["Boeing 707", "Cessna 172", "Fokker 50"],
    ],
)
def test_a_name_may_have_spaces_in_a_list_with_spaces(opened, names):
    assert names_of(opened(None, lambda n: names[n % 3])) == names * 4


@pytest.mark.parametrize(
    "names", [["dog", "hot dog", "cat"], ["mask", "no mask", "bad mask"], ["A", "A-", "none"]]
)
def test_names_that_share_words_are_classes(opened, names):
    assert names_of(opened("label", lambda n: names[n % 3])) == names * 4


@pytest.mark.parametrize(
    ("header", "cells", "message"),
    [
        ("labels", lambda n: ["scab", "rust", "scab rust"][n % 3], "any number of tags"),
        ("label", lambda n: ["a|b", "b|c", "d"][n % 3], "any number of tags"),
        ("tags", lambda n: ["clear road", "clear water", "haze"][n % 3], "any number of tags"),
        ("label", lambda n: f'"[{n % 2}, 4]"', "any number of tags"),
        ("hat,beard", lambda n: f"{n % 2},{int(n % 3 == 0)}", "any number of tags"),
        ("target", lambda n: f"{n}.25", "a measurement"),
        ("age", lambda n: 20 + n // 2, "a measurement"),
        ("label,split", lambda n: f"{KINDS[n]},{n % 2}", "which name no splits"),
        ("label", lambda n: 4006381 + n % 2, "limit is 1,000,000 classes.*--numbers_are_names"),
        ("label", lambda n: 2019 + n % 2, "makes 2,021 classes.*--numbers_are_names"),
        ("serial", lambda n: f"s{n}", "each of the 12 images is a class of its own"),
        *(
            ("label", lambda n, x=x: x if n == 5 else KINDS[n], "line 7 .* no label")
            for x in ("NA", "None", "#REF!", "#DIV/0!", "n/a", "")
        ),
        ("kind", lambda n: '"' * (n == 3) + KINDS[n], "line 5 .* quote is not closed"),
    ],
)
def test_a_table_without_one_class_for_each_image_is_refused(opened, header, cells, message):
    with pytest.raises(UserError, match=message):
        checks.check_trainable(opened(header, cells))


def test_numbers_can_be_names(opened, tmp_path):
    codes = ["4006381", "95", "2020"]
    source = opened("label", lambda n: codes[n % 3], numbers_are_names=True)
    assert (names_of(source), source.class_names) == (codes * 4, ["95", "2020", "4006381"])
    write_lines(tmp_path, "labels.txt", codes)
    assert opened("label", lambda n: codes[n % 3]).class_names == codes


def test_a_listed_class_may_be_called_none(opened, tmp_path):
    write_lines(tmp_path, "labels.txt", ["None", "dent"])
    assert opened("label", lambda n: ["None", "dent"][n % 2]).labels.tolist() == [0, 1] * 6


def test_the_first_rows_stay_examples_if_their_images_are_not_there(tmp_path):
    write_files(tmp_path, {f"images/{name}.png": plain(0) for name in "bcde"})
    rows = [f"{name},{n % 2}.0E+00,{1 - n % 2},Train." for n, name in enumerate("abcde")]
    write_lines(tmp_path, "labels.csv", ["image_id,ant,bee,split", *rows])
    source = datasets.open_split(tmp_path, "train")
    assert (source.labels.tolist(), source.class_names) == ([1, 0, 1, 0, 1], ["ant", "bee"])


def test_a_header_may_leave_out_the_row_numbers(opened, tmp_path):
    write_lines(
        tmp_path, "train.csv", ["file,kind", *(f"{n + 1},in/{n}.png,{KINDS[n]}" for n in range(12))]
    )
    assert names_of(datasets.open_split(tmp_path, None)) == KINDS


def test_a_test_table_that_lacks_the_label_has_none(opened, tmp_path):
    write_lines(tmp_path, "test.csv", ["file,sex", "in/0.png,m", "in/1.png,f"])
    opened("sex,target", lambda n: f"{'mf'[n % 2]},{n % 3}")
    assert datasets.open_dataset(tmp_path).splits == ["train"]


def test_a_column_that_the_file_names_confirm_is_taken_and_named_by_them(tmp_path):
    write_files(tmp_path, {f"images/{KINDS[n]}_{n}.png": plain(n) for n in range(12)})
    write_files(tmp_path, [f"annotations/trimaps/{KINDS[n]}_{n}.png" for n in range(12)])
    rows = [f"{KINDS[n]}_{n} {n % 3 + 1} {n % 3 // 2 + 1} {n % 3 % 2 + 1}" for n in range(12)]
    write_lines(tmp_path, "annotations/trainval.txt", rows)
    source = datasets.open_split(tmp_path, None)
    assert (names_of(source), source.num_classes) == (KINDS, 3)


@pytest.mark.parametrize("name", ["labels.csv", "train.csv"])
def test_a_table_that_disagrees_with_the_folders_is_refused(tmp_path, name):
    write_files(tmp_path, {f"{KINDS[n]}/{n}.png": plain(n) for n in range(12)})
    corrected = ["fly", *KINDS[1:]]
    write_lines(
        tmp_path, name, ["file,label", *(f"{KINDS[n]}/{n}.png,{corrected[n]}" for n in range(12))]
    )
    with pytest.raises(UserError, match=r"line 2 .* disagrees with the folder"):
        datasets.open_dataset(tmp_path)
    assert names_of(datasets.open_dataset(tmp_path, label_column="label").split()) == corrected
    assert names_of(datasets.open_dataset(tmp_path, label_column="folder").split()) == KINDS


@pytest.mark.parametrize(
    ("header", "cells", "flag"),
    [
        ("pid,diagnosis", lambda n: f"{n // 2},{KINDS[n]}", "diagnosis"),
        ("box_type,camera", lambda n: f"{KINDS[n]},c{n % 2}", "box_type"),
        (
            "sex,ant,bee,fly",
            lambda n: "mf"[n % 2] + "".join(f",{n % 3 == k}" for k in range(3)),
            "ant,bee,fly",
        ),
        ("class,category", lambda n: f"{KINDS[n]},{n % 2}", "class"),
    ],
)
def test_a_heading_is_no_grounds_to_choose_between_two_readings(opened, header, cells, flag):
    with pytest.raises(UserError, match=f"--label_column={flag} "):
        opened(header, cells)
    assert names_of(opened(header, cells, label_column=flag)) == KINDS


def test_the_column_of_the_groups_is_not_that_of_the_labels(opened):
    assert names_of(opened("pid,dx", lambda n: f"{n // 2},{KINDS[n]}", group_by="pid")) == KINDS


def test_a_table_of_something_else_leaves_the_folders_their_say(tmp_path):
    write_files(tmp_path, {f"{KINDS[n]}/{n}.png": plain(n) for n in range(12)})
    rows = [f"{n}.png,{n % 2},by {n}" for n in range(12)]
    write_lines(tmp_path, "info.csv", ["file,width,author", *rows])
    assert names_of(datasets.open_split(tmp_path, None)) == KINDS
    write_lines(tmp_path, "info.csv", ["file,site,author", *rows])
    with pytest.raises(UserError, match="--label_column=site or --label_column=folder"):
        datasets.open_dataset(tmp_path)


def test_folders_of_patients_are_not_taken_for_classes(tmp_path):
    write_files(tmp_path, {f"p{n % 6}/{n}.png": plain(n) for n in range(12)})
    write_lines(tmp_path, "data.csv", ["id,diagnosis", *(f"{n},{KINDS[n]}" for n in range(12))])
    with pytest.raises(UserError, match="--label_column=diagnosis or --label_column=folder"):
        datasets.open_dataset(tmp_path)


def test_an_id_that_fits_two_images_is_refused(tmp_path):
    write_files(tmp_path, [f"images/{size}/{n}.png" for size in ("large", "small") for n in "xy"])
    write_lines(tmp_path, "labels.csv", ["id,label", "x,a", "y,b"])
    with pytest.raises(UserError, match=r"line 2 .* any of these images.*\n.*large.*\n.*small"):
        datasets.open_dataset(tmp_path)


def test_one_of_several_divisions_is_chosen_by_its_name(tmp_path):
    write_files(tmp_path, {f"images/{KINDS[n]}/{n}.png": plain(n) for n in range(12)})
    for fold in (1, 2):
        for split, rest in {"train": 1, "test": 0}.items():
            rows = [f"{KINDS[n]}/{n}.png" for n in range(12) if (n + fold) % 2 == rest]
            write_lines(tmp_path, f"labels/{split}{fold}.txt", rows)
    with pytest.raises(UserError, match=r"several tables list train.*\n.*train1.*\n.*train2"):
        datasets.open_dataset(tmp_path)
    test = datasets.open_dataset(tmp_path, named_splits=["train2"]).split("test")
    assert [shade for shade, _ in shown(test)] == [0, 2, 4, 6, 8, 10]


def test_a_few_absent_images_are_unreadable_and_many_are_refused(opened, tmp_path, said):
    (tmp_path / "in/0.png").unlink()
    assert opened("label", KINDS.__getitem__).read_slowly(0) is None
    assert "names 1 image that is not there" in said.text
    for n in range(1, 7):
        (tmp_path / f"in/{n}.png").unlink()
    with pytest.raises(UserError, match="Of 12 images, 7 are not there"):
        opened("label", KINDS.__getitem__)
