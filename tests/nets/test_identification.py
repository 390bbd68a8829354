"""Nets are told from the names and shapes that the original gave them."""

import dataclasses

import keras
import pytest

from slimtrain import layers, nets, variables
from slimtrain.nets import registry
from tests.nets.recipes import NAMES, load_case
from tests.tasks.classification.weights import shapes_of, under, with_classes

QUICK = ("alexnet_v2", "cifarnet", "i3d", "inception_v2", "mobilenet_v2_035", "resnet_v2_50")


def built(name, num_classes=5, **options):
    model = nets.build(name, num_classes, **options)
    return {name: tuple(v.shape) for name, v in variables.by_name(model).items()}


def only(shapes):
    (identity,) = nets.identify(shapes)
    assert not identity.unused
    return identity


@pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in NAMES]
)
def test_each_net_is_named(name):
    identity = only(shapes_of(name))
    assert (identity.name, identity.num_classes, identity.options) == (name, 11, {})
    assert identity.channels == load_case(name)["input_shape"][-1]
    assert not identity.is_renamed
    if not nets.spec(name).frames:
        heads = {n for n in shapes_of(name) if n.startswith(identity.head_scopes)}
        auxiliary = {n for n in shapes_of(name) if "aux" in n.lower()}
        assert heads == auxiliary | set(load_case(name)["headless"]["absent_variables"])


def test_slots_shadows_and_an_outer_scope_do_not_matter():
    shapes = under("tower/0", with_classes(shapes_of("mobilenet_v1_050"), 256))
    for suffix in ("RMSProp", "RMSProp_1", "ExponentialMovingAverage"):
        shapes |= {f"{name}/{suffix}": shape for name, shape in shapes.items()}
    identity = only(shapes | {"global_step": ()})
    assert (identity.name, identity.num_classes) == ("mobilenet_v1_050", 256)
    assert identity.scope == "tower/0/MobilenetV1"


@pytest.mark.parametrize("root", ["encoder/", "", "vgg_16/"])
def test_under_a_renamed_root_the_deepest_net_that_fits_wins(root):
    identity = only({n.replace("vgg_19/", root): s for n, s in shapes_of("vgg_19").items()})
    assert (identity.name, identity.scope) == ("vgg_19", root.rstrip("/"))


@pytest.mark.parametrize(("dropped", "classes"), [("AuxLogits", 11), ("Logits", 0)])
def test_a_head_may_be_missing(dropped, classes):
    identity = only({n: s for n, s in shapes_of("inception_v3").items() if dropped not in n})
    assert (identity.name, identity.num_classes) == ("inception_v3", classes)
    assert identity.head_scopes == ("InceptionV3/Logits", "InceptionV3/AuxLogits")


def test_the_shapes_tell_the_channels_and_the_image_size():
    identity = only(built("cifarnet", input_shape=(48, 48, 5)))
    assert (identity.name, identity.channels, identity.image_size) == ("cifarnet", 5, 48)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("mobilenet_v2", {"depth_multiplier": 0.5, "finegrain_classification_mode": True}),
        ("inception_v1", {"batch_norm_scale": True}),
        pytest.param("mobilenet_v2", {"depth_multiplier": 1.3}, marks=pytest.mark.slow),
        pytest.param("mobilenet_v3_small", {"depth_multiplier": 0.75}, marks=pytest.mark.slow),
    ],
)
def test_options_that_change_the_variables_are_found(name, options):
    identity = only(built(name, **options))
    assert (identity.name, identity.options) == (name, options)


def test_each_tower_and_each_net_of_one_layout_is_listed(monkeypatch):
    twin = dataclasses.replace(nets.spec("lenet"), name="twin")
    monkeypatch.setitem(registry._SPECS, "twin", twin)
    found = nets.identify(under("a", shapes_of("lenet")) | under("b", shapes_of("lenet")))
    assert {(i.name, i.scope) for i in found} == {
        (name, f"{tower}/LeNet") for name in ("lenet", "twin") for tower in "ab"
    }


def test_a_users_net_without_end_points_is_found(monkeypatch):
    def perceptron(s, x, num_classes):
        return layers.dense(s / "fc1", layers.dense(s / "fc10", layers.flatten(x), 7), num_classes)

    monkeypatch.setitem(
        registry._SPECS,
        "mlp",
        registry.NetSpec(name="mlp", function=perceptron, scope="MLP", image_size=8),
    )
    identity = only(built("mlp", input_shape=(12, 12, 3)))
    assert (identity.name, identity.num_classes, identity.image_size) == ("mlp", 5, 12)
    assert identity.head_scopes == ("MLP/fc1/",)


def test_a_net_that_lacks_a_layer_is_not_named():
    shapes = {n: s for n, s in shapes_of("cifarnet").items() if "conv2" not in n}
    assert nets.identify(shapes) == []


def test_no_variable_is_filled_then_or_at_the_next_build(monkeypatch):
    filled = []
    monkeypatch.setattr(keras.Variable, "_initialize", lambda self, value: filled.append(self))
    monkeypatch.setattr(keras.Variable, "_initialize_with_initializer", keras.Variable._initialize)
    only(shapes_of("vgg_16"))
    with keras.StatelessScope():
        pass
    assert not filled
