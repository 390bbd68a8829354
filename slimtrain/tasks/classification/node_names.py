"""The names that slim's graphs had for a classifier's outputs."""

import keras

from slimtrain import layers
from slimtrain.legacy.graphs.model import GraphLayer

# By how the names of the nets begin: the nodes of the logits and of the probabilities. `{}` is the
# net's scope. Slim's AlexNet, OverFeat and VGG had no softmax, so theirs is named as in a new net.
_NODES = {
    ("alexnet", "overfeat", "vgg"): ("{}/fc8/squeezed", "{}/Predictions"),
    ("cifarnet",): ("{}/logits/BiasAdd", "{}/Predictions/Reshape_1"),
    ("densenet", "resnet"): ("{}/SpatialSqueeze", "{}/predictions/Reshape_1"),
    ("inception_v1", "i3d", "s3dg"): (
        "{}/Logits/SpatialSqueeze",
        "{}/Logits/Predictions/Reshape_1",
    ),
    ("inception_v2", "inception_v3", "mobilenet_v1"): (
        "{}/Logits/SpatialSqueeze",
        "{}/Predictions/Reshape_1",
    ),
    ("inception_v4", "inception_resnet"): ("{}/Logits/Logits/BiasAdd", "{}/Logits/Predictions"),
    ("lenet",): ("{}/fc4/BiasAdd", "Predictions/Reshape_1"),
    ("mobilenet",): ("{}/Logits/output", "{}/Predictions/Reshape_1"),
    ("nasnet", "pnasnet"): ("{}/final_layer/FC/BiasAdd", "{}/final_layer/predictions"),
}
_NODES_OF_A_NEW_NET = ("{}/Logits", "{}/Predictions")


def find(model_name: str, scope: str, model: keras.Model | None = None) -> dict[str, str]:
    """Returns the names for a net. If its `model` is of old code, those that the code gave win."""
    rows = (nodes for starts, nodes in _NODES.items() if model_name.startswith(starts))
    logits, probabilities = (n.format(scope).lstrip("/") for n in next(rows, _NODES_OF_A_NEW_NET))
    graphs = layers.find_layers(model, GraphLayer) if model else []
    own = {output: name for graph in graphs for output, name in graph.node_names.items()}
    return {"logits": logits, "probabilities": probabilities} | own
