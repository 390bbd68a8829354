"""Tables that give each image several tags, or measurements."""

import json

import numpy as np
import pytest

from slimtrain import check_data, datasets
from slimtrain.datasets import Classes, Tags, Values, checks, views
from slimtrain.errors import UserError
from tests.datasets.support import plain, read_all, write_files, write_lines, write_parquet

NAMES = ["bus", "car", "train"]
TAGS = [["bus"], ["bus", "car"], [], ["car", "train"], ["car"], ["bus", "train"]] * 2
TICKS = [[int(name in tags) for name in NAMES] for tags in TAGS]


@pytest.fixture
def table(tmp_path):
    """Opens a table of twelve images, from its header and a function that gives a row's cells."""
    write_files(tmp_path, {f"in/{n}.png": plain(n) for n in range(12)})

    def open_table(kind, header, cells, separator=",", **hints):
        rows = (f"in/{n}.png{separator}{cells(n)}" for n in range(12))
        write_lines(tmp_path, "train.csv", [*([f"file,{header}"] if header else []), *rows])
        return datasets.open_dataset(tmp_path, kind, **hints)

    return open_table


def ticks(yes, no):
    return lambda n: ",".join(yes if tick else no for tick in TICKS[n])


WRITINGS = {
    **{f"by {x!r}": ("tags", lambda n, x=x: f'"{x.join(TAGS[n])}"') for x in (" ", ", ", ";", "|")},
    "without quotes": ("labels", lambda n: ",".join(TAGS[n])),
    "without a header": ("", lambda n: ",".join(TAGS[n])),
    "as Python's": ("labels", lambda n: f'"{TAGS[n]}"'),
    "as NumPy's": ("labels", lambda n: np.array(TAGS[n])),
    "beside others": ("sex,findings,age", lambda n: f"{'mf'[n % 2]},{'|'.join(TAGS[n])},{n}"),
    "0 and 1": ("bus,car,train", ticks("1", "0")),
    "words": ("bus,car,train", ticks("True", "False")),
    "-1 and 1": ("bus,car,train", ticks("1", "-1")),
    "only the yeses": ("bus,car,train", ticks("1", "")),
}


@pytest.mark.parametrize("writing", WRITINGS)
def test_tags_are_read_however_they_are_written(table, writing):
    source = table(Tags, *WRITINGS[writing]).split()
    assert (source.class_names, source.num_classes, source.labels.tolist()) == (NAMES, 3, TICKS)
    checks.check_trainable(source)


@pytest.mark.parametrize("writing", [x for x in WRITINGS if x not in ("beside others", "-1 and 1")])
def test_tags_are_not_taken_for_classes(table, writing):
    with pytest.raises(UserError, match="--targets=tags"):
        table(Classes, *WRITINGS[writing]).split()


@pytest.mark.parametrize("layout", ["words", "a line for each", "jsonl", "parquet", "vectors"])
def test_tags_are_read_from_other_tables(table, tmp_path, layout):
    root, rows = tmp_path, TICKS
    if layout == "words":
        table(Tags, "", lambda n: " ".join(TAGS[n]), separator=" ")
    elif layout == "a line for each":
        lines = (f"{n},{tag}" for n in range(12) for tag in TAGS[n])
        write_lines(root, "labels.csv", ["image_id,label", *lines])
        rows = [row for row in TICKS if any(row)]
    elif layout == "jsonl":
        lines = (json.dumps({"file_name": f"{n}.png", "labels": TAGS[n]}) for n in range(12))
        write_lines(root, "in/metadata.jsonl", lines)
    elif layout == "parquet":
        numbers = [list(map(NAMES.index, tags)) for tags in TAGS]
        content = [{"image": plain(n), "labels": own} for n, own in enumerate(numbers)]
        write_parquet((root := tmp_path / "hub") / "train.parquet", content, {"labels": NAMES})
    else:
        write_lines(root, "labels.txt", NAMES)
        table(Tags, "labels", lambda n: f'"{TICKS[n]}"')
    source = datasets.open_dataset(root, Tags).split()
    assert (source.class_names, source.labels.tolist()) == (NAMES, rows)


def test_examples_have_their_row_in_every_view(table):
    dataset = table(Tags, *WRITINGS["0 and 1"])
    parts = dataset.every_split(validation_fraction=0.25)
    examples = [one for part in parts for one in read_all(part)]
    examples += read_all(views.shrunk(dataset.split(), 2))
    assert len(examples) == 24 and all(part.labels.any(0).all() for part in parts)
    for example in examples:
        assert example["label"].dtype == np.float32
        assert example["label"].tolist() == TICKS[example["image"].max()]
    assert parts[0].fingerprint != parts[1].fingerprint


def test_values_are_read_and_rows_that_lack_one_are_accounted_for(table, said):
    def cells(n):
        return f"{100 + n},{'mf'[n % 2]},{'NA' if n == 3 else n / 4},{-n}"

    with pytest.raises(UserError, match=r"--label_column=age .*\n  --label_column=tilt "):
        table(Values, "patient_id,sex,age,tilt", cells)
    source = table(Values, "patient_id,sex,age,tilt", cells, label_column="tilt,4").split()
    assert source.class_names == ["tilt", "age"]
    assert source.labels.tolist() == [[-n, n / 4] for n in range(12) if n != 3]
    assert "Left out: 1 image of train with a missing value, such as" in said.text


def test_values_are_read_from_parquet(tmp_path, said):
    rows = [{"image": plain(n), "score": n / 2 if n else None, "by": "x"} for n in range(5)]
    write_parquet(tmp_path / "train.parquet", rows)
    examples = read_all(datasets.open_dataset(tmp_path, Values).split())
    assert [(x["image"].max(), *x["label"]) for x in examples] == [(n, n / 2) for n in range(1, 5)]
    assert "Left out: 1 image of train with a missing value" in said.text


@pytest.mark.parametrize(
    ("kind", "header", "cells", "message"),
    [
        (Classes, "target", lambda n: n / 4, "--targets=values"),
        (Classes, "target", lambda n: n % 3 / 2, "--targets=values"),
        (Classes, "dx,dy", lambda n: f"{n / 4},{n / 8}", "--targets=values"),
        (Classes, "a,b", lambda n: f"{int(n % 2 and n > 1)},{1 - n % 2}", "--targets=tags"),
        (Classes, "bus,car,train", ticks("1", "-1"), "--targets=tags"),
        (Tags, "labels", lambda n: n / 4, "--targets=values"),
        (Tags, "a,b", lambda n: f"{n % 2},{n % 3 - 1}", "line 2 .* neither a yes nor a no"),
        (Tags, "serial", lambda n: f"s{n}", "no two images share a tag"),
        (Values, "mass", lambda n: "5 kg" if n == 4 else n, "line 6 .* no plain number"),
        (Values, "price", lambda n: f'"{n + 1},200"', "line 2 .* no plain number"),
        (Values, "mass", lambda n: "3,5" if n == 4 else n, "line 6 .* more cells"),
        (Values, "kind", lambda n: "ab"[n % 2], "no column with a measurement"),
        (Values, "mass", lambda n: 7, "the same labels"),
    ],
)
def test_labels_of_another_kind_are_refused(table, kind, header, cells, message):
    with pytest.raises(UserError, match=message):
        checks.check_trainable(table(kind, header, cells).split())


def test_a_trained_models_tags_and_values_are_matched_by_name(table):
    model = Tags(4, ["Train", "van", "car", "bus"])
    with pytest.raises(UserError, match=r"the model tells 'van'.* Add that column"):
        table(Tags, *WRITINGS["0 and 1"]).split(targets=model)
    tagged = table(Tags, *WRITINGS["without quotes"])
    source = tagged.split(targets=model)
    assert source.labels.tolist() == [[train, 0, car, bus] for bus, car, train in TICKS]
    model.check_scorable(source)
    assert "with 4 tags, and the data has 3" in model.contrast(Tags.of(tagged.split()))
    with pytest.raises(UserError, match=r"'train', a class of .* is none of the model's"):
        tagged.split(targets=Tags(2, ["bus", "car"]))
    with pytest.raises(UserError, match="has no values"):
        Values(4).check_scorable(source)

    measured = table(Values, "dx,dy", lambda n: f"{n},{-n}", label_column="dx,dy")
    assert measured.split(targets=Values(1, ["dy"])).labels.tolist() == [[-n] for n in range(12)]
    with pytest.raises(UserError, match="the model tells 'dz'"):
        measured.split(targets=Values(2, ["dx", "dz"]))


def test_all_splits_share_their_tags_and_a_test_table_may_have_none(table, tmp_path):
    write_lines(tmp_path, "val.csv", ["tags,file", "van car,in/0.png"])
    write_lines(tmp_path, "test.csv", ["file,tags", "in/1.png,", "in/2.png,"])
    dataset = table(Tags, *WRITINGS["by ' '"])
    train, val = dataset.every_split()
    assert train.class_names == val.class_names == [*NAMES, "van"]
    assert val.labels.tolist() == [[0, 1, 0, 1]]


@pytest.mark.parametrize(
    ("targets", "writing", "line"),
    [("tags", WRITINGS["0 and 1"], "4  2 train\n"), ("values", ("mass", str), "11  mass in train")],
)
def test_check_data_takes_them(table, tmp_path, capfd, targets, writing, line):
    table(Tags if targets == "tags" else Values, *writing)
    flags = [f"--dataset_dir={tmp_path}", f"--output_dir={tmp_path}/.out", "--model_name=tiny"]
    check_data.main([*flags, f"--targets={targets}"])
    assert line in capfd.readouterr().out


@pytest.mark.parametrize(
    ("separator", "cells", "values"),
    [
        (";", ["1.250", "3,5", "12.000", "1.000.950,25"], [1250, 3.5, 12000, 1000950.25]),
        (";", ["1.250", "0.125", "1,200.5", "7"], [1.25, 0.125, 1200.5, 7]),
        (";", ["1,250", "3,5", "-2", "1e+3"], [1.25, 3.5, -2, 1000]),
        ("\t", ["1.250", "12.000", "3", "4"], [1.25, 12, 3, 4]),
        (";", ["1.250", "12.000", "3", "4"], None),
        (";", ["1.250", "3,5", "2.5", "4"], None),
    ],
)
def test_the_other_cells_tell_a_decimal_mark_from_one_of_thousands(
    tmp_path, separator, cells, values
):
    write_files(tmp_path, [f"{n}.png" for n in range(4)])
    rows = (f"{n}.png{separator}{cell}" for n, cell in enumerate(cells))
    write_lines(tmp_path, "train.csv", [f"file{separator}grams", *rows])
    if values:
        assert datasets.open_dataset(tmp_path, Values).split().labels.ravel().tolist() == values
    else:
        with pytest.raises(UserError, match=r"line 2 .* two readings"):
            datasets.open_dataset(tmp_path, Values)
