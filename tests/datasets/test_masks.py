import shlex

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from slimtrain import datasets
from slimtrain.datasets import open_segmentation
from slimtrain.datasets.segmentation import label_map, mask_survey, masks
from slimtrain.errors import UserError
from tests.datasets.support import encode, mask, read_all, write_files, write_lines, write_pairs

RED, GREEN, BLACK = (128, 0, 0), (0, 128, 0), (0, 0, 0)
decode = tf.function(masks.decode, [tf.TensorSpec([], tf.string)], autograph=False)


def ramp(limit):
    return np.random.default_rng(limit).integers(0, limit, (5, 13))


def with_palette(values, kind="PNG", **options):
    image = Image.fromarray(values.astype(np.uint8))
    image.putpalette(np.random.default_rng(0).bytes(3 * 2 ** options.get("bits", 8)))
    return encode(image, kind, **options)


def labels_of(source):
    return [source.read_slowly(index)["label"].tolist() for index in range(source.num_examples)]


PNGS = {
    "grey": (256, lambda v: encode(v.astype(np.uint8))),
    "one bit": (2, lambda v: encode(v.astype(bool))),
    "16 bits": (65536, lambda v: encode(v.astype(np.uint16))),
    "grey with alpha": (256, lambda v: encode(np.dstack([v, v * 0 + 9]).astype(np.uint8))),
    "grey as RGB": (256, lambda v: encode(np.dstack([v] * 3).astype(np.uint8))),
    "grey as RGBA": (256, lambda v: encode(np.dstack([v] * 4).astype(np.uint8))),
    "transparent palette": (256, lambda v: with_palette(v, transparency=3)),
    **{f"palette {n}": (2**n, lambda v, n=n: with_palette(v, bits=n)) for n in (1, 2, 4, 8)},
}


@pytest.mark.parametrize("kind", PNGS)
def test_a_png_is_read_by_index_in_a_graph_and_in_python(kind):
    limit, save = PNGS[kind]
    values = ramp(limit)
    np.testing.assert_array_equal(decode(save(values)), values)
    np.testing.assert_array_equal(masks.decode_slowly(save(values)), values)


def test_other_formats_and_weights_come_through_the_pipeline(tmp_path):
    values = ramp(7)
    write_pairs(tmp_path, {kind: with_palette(values, kind) for kind in ("BMP", "PNG", "TIFF")})
    fractions = encode((values / 4).astype(np.float32), "TIFF")
    whole = encode(values.astype(np.uint8))
    write_files(tmp_path / "weights", {"BMP.png": whole, "PNG.png": whole, "TIFF.tif": fractions})
    examples = read_all(open_segmentation(tmp_path, None, label_map="6:255"))
    for example, scale in zip(examples, (1, 1, 4), strict=True):
        np.testing.assert_array_equal(example["label"], np.where(values == 6, 255, values))
        np.testing.assert_array_equal(example["weight"], values / scale)
        assert (example["label"].dtype, example["weight"].dtype) == (np.int32, np.float32)


@pytest.mark.parametrize(
    ("data", "flag", "labels"),
    [
        (mask([0, 255, 0]), "0:0,255:1", [0, 1, 0]),
        (mask([75, 0, 38]), "0:0,38:1,75:2", [2, 0, 1]),
        (mask([RED, BLACK, GREEN]), "#000000:0,#008000:1,#800000:2", [2, 0, 1]),
    ],
)
def test_masks_made_for_the_eye_are_refused_with_a_flag_that_works(data, flag, labels, tmp_path):
    write_pairs(tmp_path, {"a": data})
    with pytest.raises(UserError, match=r"masks/a\.png|shades of grey") as refusal:
        open_segmentation(tmp_path, None)
    assert shlex.split(str(refusal.value).splitlines()[-1]) == [f"--label_map={flag}"]
    source = open_segmentation(tmp_path, None, label_map=flag)
    assert source.read(tf.constant(0))["label"].numpy().tolist() == [labels]
    assert (source.num_classes, source.label_map) == (max(labels) + 1, flag)


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_soft_masks_are_refused_until_they_have_a_threshold(tmp_path, kind):
    soft = np.repeat([[0] * 40 + [*range(0, 256, 8)] + [255] * 40], 8, axis=0)
    write_pairs(tmp_path, {"a": mask(*soft, kind=kind)})
    with pytest.raises(UserError, match="--mask_threshold=128"):
        open_segmentation(tmp_path, None)
    source = datasets.open_dataset(tmp_path, datasets.Masks, mask_threshold=124).split()
    assert (source.num_classes, read_all(source)[0]["label"].tolist()) == (2, (soft > 124).tolist())
    write_pairs(tmp_path, {"a": mask([0, 1])})
    with pytest.raises(UserError, match=r"no pixel .* reaches"):
        datasets.open_dataset(tmp_path, datasets.Masks, mask_threshold=124).split()


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("class_dict.csv", ["name,r,g,b", "background,0, 0, 0", "fox,128,0,0", "owl 2,0,128,0"]),
        (
            "class_dict.csv",
            ["id;B;G;R;name", "0;0;0;0;background", "1;0;0;128;fox", "2;0;128;0;owl 2"],
        ),
        (
            "labelmap.txt",
            ["# label:color_rgb", "fox:128,0,0::", "owl 2:0,128,0::", "background:0,0,0::"],
        ),
        ("label_colors.txt", ["0 0 0\tbackground", "128 0 0\t\tfox", "0 128 0\towl 2"]),
        ("classes.csv", ["background,#000000", "fox,#800000", "owl 2,#008000"]),
    ],
)
def test_a_table_of_colours_gives_the_labels_and_their_names(tmp_path, name, lines):
    write_lines(write_pairs(tmp_path, {"a": mask([GREEN, BLACK, RED])}), name, lines)
    source = open_segmentation(tmp_path, None)
    assert (labels_of(source), source.class_names) == (
        [[[2, 0, 1]]],
        ["background", "fox", "owl 2"],
    )
    write_pairs(tmp_path, {"b": mask([(1, 1, 1), RED])})
    with pytest.raises(UserError, match=rf"{name} lacks 1 colour .* #010101 in .*b\.png"):
        open_segmentation(tmp_path, None)


@pytest.mark.parametrize(
    ("name", "lines", "names"),
    [
        ("_classes.csv", ["Pixel Value, Class", "0, ground", "1, a", "2, b"], ["ground", "a", "b"]),
        ("class_names.txt", ["_background_", "a", "b", "c"], ["_background_", "a", "b", "c"]),
        ("labels.txt", ["__ignore__", "_background_", "a", "b"], ["_background_", "a", "b"]),
        ("labels.txt", ["a", "b"], ["background", "a", "b"]),
        ("classes.txt", ["a"], None),
        ("class_dict.csv", ["name,r,g,b", "a,0,0,0", "b,9,8,7"], None),
    ],
)
def test_a_file_of_classes_names_the_labels_if_it_fits_them(tmp_path, name, lines, names):
    write_lines(write_pairs(tmp_path, {"a": mask([0, 1, 2, 255])}), name, lines)
    source = open_segmentation(tmp_path, None)
    assert (labels_of(source), source.class_names) == ([[[0, 1, 2, 255]]], names)


def test_a_colour_that_the_table_lacks_is_named_or_taken_by_the_star(tmp_path):
    write_pairs(tmp_path, {"a": mask([RED, BLACK, GREEN])})
    with pytest.raises(UserError, match=r"lacks #008000.*\n.*#800000:1,#008000:2"):
        open_segmentation(tmp_path, None, label_map="#800000:1")
    source = open_segmentation(tmp_path, None, label_map="#800000:1,0:0,*:255")
    assert labels_of(source) == [[[1, 0, 255]]]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (mask([0, 1, 1]), r"masks/b\.png: the mask is 3 x 1 and its image 2 x 1"),
        (mask([0, 3]), r"outside the 3 classes.*--ignore_label=3.*\n.*masks/b\.png: label 3"),
        (mask([0, 1])[:45], r"masks/b\.png: the mask cannot be read"),
        (mask([0, 1], kind="JPEG"), r"masks/b\.png: .*JPEG"),
        (mask([0, 0.5], dtype=np.float32, kind="TIFF"), r"masks/b\.png: .*floats"),
        (None, r"1 image has no mask.*\n.*images/b\.png"),
    ],
)
def test_a_wrong_mask_is_named_unless_none_is_needed(data, message, tmp_path):
    write_pairs(tmp_path, {"a": mask([0, 1]), "b": mask([0, 1])})
    open_segmentation(tmp_path, None, num_classes=3)
    (tmp_path / "masks/b.png").unlink()
    write_files(tmp_path, {"masks/b.png": data} if data else {})
    with pytest.raises(UserError, match=message):
        open_segmentation(tmp_path, None, num_classes=3)
    source = open_segmentation(tmp_path, None, num_classes=3, needs_labels=False)
    assert (source.has_labels, list(source.read_slowly(1))) == (False, ["image"])


def test_masks_are_read_once(tmp_path, monkeypatch):
    open_segmentation(write_pairs(tmp_path, {"a": mask([0, 4])}), None)
    monkeypatch.delattr(mask_survey, "_look")
    assert open_segmentation(tmp_path, None).num_classes == 5


def test_an_unreadable_image_is_left_to_the_pipeline(tmp_path):
    write_pairs(tmp_path, dict.fromkeys("abc", mask([0, 1])))
    (tmp_path / "images/b.png").write_bytes(b"")
    source = open_segmentation(tmp_path, None)
    assert (source.read_slowly(1), source.unreadable) == (None, {1: "it is empty"})


def test_a_mask_fits_its_image_once_that_is_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    photo = encode(np.zeros((1, 2, 3), np.uint8), "JPEG", exif=exif)
    write_files(tmp_path, {"images/a.jpg": photo, "masks/a.png": mask([0], [1])})
    assert open_segmentation(tmp_path, None).read_slowly(0)["image"].shape == (2, 1, 3)
    write_files(tmp_path, {"masks/a.png": mask([0, 1])})
    with pytest.raises(UserError, match="EXIF"):
        open_segmentation(tmp_path, None)


@pytest.mark.parametrize(
    ("values", "names", "options", "expected"),
    [
        ([0, 2, 255], None, {}, (3, 255, None)),
        ([0, 2, 3], None, {"ignore_label": 3}, (3, 3, None)),
        ([*range(256), 300], None, {}, (301, 65535, None)),
        ([0, 2], None, {"dataset": "pascal_voc_seg"}, (21, 255, "tvmonitor")),
        ([0, 2], None, {"dataset": "pascal_voc_seg", "num_classes": 4}, (4, 255, None)),
        ([0, 2], None, {"dataset": "ade20k"}, (151, 0, None)),
        ([0, 2], None, {"dataset": "mine", "label_map": "7:5"}, (6, 255, None)),
        ([0, 1], "0:a\n1:b\n2:c\n255:void", {"dataset": "cityscapes"}, (3, 255, "c")),
        ([0, 2], "0:a\n1:b\n2:void", {"ignore_label": 2}, (2, 2, "b")),
        ([0, 255], None, {"num_classes": 256}, (256, 65535, None)),
    ],
)
def test_classes_come_from_flags_then_names_then_masks(values, names, options, expected, tmp_path):
    write_pairs(tmp_path, {"a": mask(values, dtype=np.uint16)})
    write_files(tmp_path, {"labels.txt": names.encode()} if names else {})
    source = open_segmentation(tmp_path, None, **options)
    last_name = source.class_names and source.class_names[-1]
    assert (source.num_classes, source.ignore_label, last_name) == expected


@pytest.mark.parametrize(
    "text",
    [
        "0:0\n#FF0000:1\n7:255\n",
        "value,label\r\n0,0\r\n\r\n#ff0000,1\r\n7,255,",
        '# mine\n"0";"0"\n"#ff0000";"1"  # car\n7\t255',
        "0:0,#ff0000:1,7:255",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_table_is_read_as_people_write_it(text, encoding, tmp_path):
    (tmp_path / "map.txt").write_bytes(text.encode(encoding))
    assert str(label_map.parse(str(tmp_path / "map.txt"))) == "#000000:0,#ff0000:1,#070707:255"


@pytest.mark.parametrize(
    ("text", "message"),
    [("0:0,1", "has '1'"), ("0:0,0:1", "second label"), ("0:a", "'0:a'"), ("map.txt", "no file")],
)
def test_a_wrong_table_is_refused(text, message):
    with pytest.raises(UserError, match=message):
        label_map.parse(text)


def test_a_table_with_its_columns_swapped_is_refused(tmp_path):
    (tmp_path / "map.csv").write_text("label,value\n1,255\n")
    with pytest.raises(UserError, match=r"line 1 .* labels first"):
        label_map.parse(str(tmp_path / "map.csv"))


@given(
    st.dictionaries(
        st.integers(0, 65535) | st.integers(0, 2**24 - 1).map(masks.colour_value),
        st.integers(-1, 300),
        min_size=1,
    ),
    st.none() | st.integers(0, 255),
)
def test_a_table_survives_its_text(labels, others):
    table = label_map.LabelMap(labels, others)
    assert label_map.parse(str(table)) == table
