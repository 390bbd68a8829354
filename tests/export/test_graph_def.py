"""GraphDefs keep slim's names, with weights and without."""

import pytest
import tensorflow as tf
from google.protobuf import text_format

from slimtrain import checkpoints, export_inference_graph, nets
from slimtrain.flags.classification import ClassifierExport
from slimtrain.flags.command_line import flag_values
from slimtrain.tasks.classification import node_names
from tests.export.support import exported, read_graph, run_graph, write_checkpoint
from tests.nets.recipes import load_case, recipe_images, recipe_net
from tests.support import reference, refusal, relative_error

# The nodes of the logits and of the probabilities in the original's graphs.
NODES = {
    "alexnet_v2": ("alexnet_v2/fc8/squeezed", None),
    "cifarnet": ("CifarNet/logits/BiasAdd", "CifarNet/Predictions/Reshape_1"),
    "i3d": ("InceptionV1/Logits/SpatialSqueeze", "InceptionV1/Logits/Predictions/Reshape_1"),
    "inception_resnet_v2": (
        "InceptionResnetV2/Logits/Logits/BiasAdd",
        "InceptionResnetV2/Logits/Predictions",
    ),
    "inception_v1": (
        "InceptionV1/Logits/SpatialSqueeze",
        "InceptionV1/Logits/Predictions/Reshape_1",
    ),
    "inception_v2": ("InceptionV2/Logits/SpatialSqueeze", "InceptionV2/Predictions/Reshape_1"),
    "inception_v3": ("InceptionV3/Logits/SpatialSqueeze", "InceptionV3/Predictions/Reshape_1"),
    "inception_v4": ("InceptionV4/Logits/Logits/BiasAdd", "InceptionV4/Logits/Predictions"),
    "lenet": ("LeNet/fc4/BiasAdd", "Predictions/Reshape_1"),
    "mobilenet_v1_025": ("MobilenetV1/Logits/SpatialSqueeze", "MobilenetV1/Predictions/Reshape_1"),
    "mobilenet_v2_035": ("MobilenetV2/Logits/output", "MobilenetV2/Predictions/Reshape_1"),
    "nasnet_cifar": ("final_layer/FC/BiasAdd", "final_layer/predictions"),
    "overfeat": ("overfeat/fc8/squeezed", None),
    "pnasnet_mobile": ("final_layer/FC/BiasAdd", "final_layer/predictions"),
    "resnet_v1_50": ("resnet_v1_50/SpatialSqueeze", "resnet_v1_50/predictions/Reshape_1"),
    "resnet_v2_50": ("resnet_v2_50/SpatialSqueeze", "resnet_v2_50/predictions/Reshape_1"),
    "vgg_16": ("vgg_16/fc8/squeezed", None),
}
QUICK = ("lenet", "mobilenet_v1_025")
FAMILIES = [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in NODES]


def flags_of(case):
    *clip, size, _, channels = case["input_shape"][1:]
    video = {"is_video_model": True, "num_frames": clip[0]} if clip else {}
    return {"model_name": case["name"], "image_size": size, "use_grayscale": channels == 1} | video


def variable_shapes(graph):
    nodes = [node for node in graph.node if node.op == "VariableV2"]
    return {node.name: [side.size for side in node.attr["shape"].shape.dim] for node in nodes}


def input_shape(graph):
    (node,) = (node for node in graph.node if node.op == "Placeholder")
    assert node.name == "input"
    return [side.size for side in node.attr["shape"].shape.dim]


def test_the_flags_have_the_originals_defaults():
    values = flag_values(ClassifierExport)
    for name, original in reference("flags/export_inference_graph.json").items():
        assert (values[name].flag_type(), values[name].default) == tuple(original.values())


@pytest.mark.parametrize("name", NODES)
def test_the_outputs_have_the_originals_names(name):
    ours = node_names.find(name, nets.spec(name).scope)
    assert ours["logits"] == NODES[name][0]
    assert NODES[name][1] in (None, ours["probabilities"])


@pytest.mark.parametrize("name", FAMILIES)
def test_a_frozen_graph_gives_the_originals_logits_and_reads_as_a_checkpoint(name, tmp_path):
    case = load_case(name)
    model = recipe_net(case)
    source = write_checkpoint(tmp_path / "run", model)
    path = exported(tmp_path, checkpoint_path=source, **flags_of(case))
    logits = run_graph(read_graph(path), recipe_images(case), NODES[name][0])
    assert relative_error(logits, case["inference"]["logits"]) <= case["inference"]["tolerance"]
    wanted = {v["name"] for v in case["variables"] if "aux" not in v["name"].lower()}
    assert wanted == set(checkpoints.open_checkpoint(path).shapes)


@pytest.mark.parametrize("name", QUICK)
def test_a_graph_without_weights_has_the_originals_variables(name, tmp_path):
    case = load_case(name)
    offset = 1001 - case["num_classes"]
    graph = read_graph(exported(tmp_path, labels_offset=offset, **flags_of(case)))
    assert variable_shapes(graph) == {v["name"]: v["shape"] for v in case["variables"]}
    assert input_shape(graph) == [-1, *case["input_shape"][1:]]
    # `freeze_graph` keeps only what the probabilities need, and callers read the logits too.
    (softmax,) = (node for node in graph.node if node.name == NODES[name][1])
    assert softmax.input == [NODES[name][0]]


def test_a_graph_has_no_attribute_that_tensorflow_1_lacks(tmp_path):
    graph = read_graph(exported(tmp_path, model_name="tiny"))
    used = {key for node in graph.node for key in node.attr}
    assert not used & {"explicit_paddings", "exponential_avg_factor", "grad_a", "grad_b"}


@pytest.mark.parametrize(("name", "count"), [("flowers", 5), ("mnist", 10), ("imagenet", 1001)])
def test_a_datasets_name_gives_the_classes_with_no_data(name, count, tmp_path):
    path = exported(tmp_path, model_name="tiny", dataset_name=name, dataset_dir=tmp_path / "none")
    assert variable_shapes(read_graph(path))["Tiny/Logits/biases"] == [count]


def test_data_with_no_name_gives_its_own_classes(photos, tmp_path):
    path = exported(tmp_path, model_name="tiny", dataset_dir=photos)
    assert variable_shapes(read_graph(path))["Tiny/Logits/biases"] == [3]


def test_only_a_folder_without_data_stands_for_imagenet(tmp_path, capfd):
    flags = {"model_name": "tiny", "dataset_dir": tmp_path}
    graph = read_graph(exported(tmp_path, **flags))
    assert variable_shapes(graph)["Tiny/Logits/biases"] == [1001]
    (tmp_path / "own_train.tfrecord").write_text("<html>")
    flags["output_file"] = tmp_path / "other.pb"
    assert "cut off" in refusal(export_inference_graph, flags, capfd)


def test_a_text_graph_has_the_batch_size_and_the_channels_asked_for(tmp_path):
    options = {"batch_size": 3, "image_size": 11, "use_grayscale": True}
    path = exported(tmp_path, model_name="tiny", write_text_graphdef=True, **options)
    graph = text_format.Parse(path.read_text(), tf.compat.v1.GraphDef())
    assert input_shape(graph) == [3, 11, 11, 1]


def test_a_training_graph_drops_out_and_moves_its_statistics(tmp_path):
    options = {"model_options": "dropout_keep_prob=0.5", "is_training": True}
    graph = read_graph(exported(tmp_path, model_name="tiny", **options))
    assert "RandomUniform" in {node.op for node in graph.node}
    moved = {node.input[0] for node in graph.node if node.op.startswith("Assign")}
    assert moved == {name for name in variable_shapes(graph) if "moving" in name}


def test_a_quantised_graph_without_weights_fits_a_quantised_run(quantized_run, photos, tmp_path):
    graph = read_graph(exported(tmp_path, model_name="tiny", dataset_dir=photos, quantize=True))
    assert "FakeQuantWithMinMaxVars" in {node.op for node in graph.node}
    assert variable_shapes(graph).keys() <= checkpoints.open_checkpoint(quantized_run).shapes.keys()


def test_a_registered_video_net_takes_clips(tmp_path):
    def net(s, x, num_classes):
        x = nets.heads.conv_logits(s / "conv", x, num_classes)
        return x[:, 0, 0, 0]

    nets.register("tiny_video", net, scope="Video", image_size=4, frames=2)
    path = exported(tmp_path, model_name="tiny_video", is_video_model=True, num_frames=5)
    assert input_shape(read_graph(path)) == [-1, 5, 4, 4, 3]


@pytest.mark.parametrize(
    ("given", "cure"),
    [
        ({"output_file": ""}, "--output_file"),
        ({"format": "tflite"}, "Add --checkpoint_path"),
        ({"moving_average_decay": 0.9}, "Add --checkpoint_path"),
        ({"is_training": True, "checkpoint_path": "."}, "--is_training"),
        ({"format": "keras", "write_text_graphdef": True}, "Leave out --write_text_graphdef"),
        ({"model_name": "i3d"}, "Add --is_video_model"),
        ({"model_name": "i3d", "is_video_model": True}, "Add --num_frames"),
        ({"is_video_model": True, "num_frames": 4}, "Leave out --is_video_model"),
        ({"dataset_name": "flower"}, "flowers"),
        ({"dataset_name": "flowers", "labels_offset": 5}, "Lower --labels_offset"),
    ],
)
def test_flags_that_cannot_work_are_refused(given, cure, tiny_run, tmp_path, capfd, monkeypatch):
    monkeypatch.chdir(tiny_run)
    given = {"model_name": "tiny", "output_file": tmp_path / "m.pb"} | given
    assert cure in refusal(export_inference_graph, given, capfd)
    assert not list(tmp_path.iterdir())
