"""Lets Keras load any of slimtrain's models after `import slimtrain.layers` alone.

Keras looks each class up by its name, and imports nothing. So each name has a placeholder, until
its module is imported and registers the class itself.
"""

import dataclasses
import importlib
from typing import Any

import keras

# The classes that `slimtrain.layers` does not import, by module.
CLASSES = {
    "layers.channels": ("ChannelNorm", "LayerScale", "ResponseNorm"),
    "layers.fake_quant": ("RoundedActivations", "RoundedKernel", "UnitConv"),
    "layers.squeeze": ("SpatialSqueeze",),
    "layers.tokens": ("Attention", "PatchMap", "Tokens"),
    "layers.verdict": ("Verdict",),
    "legacy.graphs.model": ("GraphLayer", "GraphModel"),
    "nets.act_layers": ("Flops", "Skippable"),
    "nets.cifarnet": ("LocalResponseNorm",),
    "nets.segmentation.any_backbone": ("OnGrid",),
    "nets.segmentation.image_level": ("WindowMean",),
    "nets.segmentation.jitnet": ("Shrink",),
    "nets.segmentation.scales": ("MergedLogits",),
    "nets.segmentation.separable": ("AtrousDepthwiseConv",),
    "recipes.deep_sort.net": ("CosineLogits",),
    "recipes.distribution_net.net": ("GaussianSamples",),
    "recipes.spatial_transformer.net": ("Transformer",),
    "recipes.ws_dan.net": ("AttentionPooling", "Model"),
}


@dataclasses.dataclass(frozen=True)
class _Placeholder:
    module: str
    name: str

    def from_config(self, config: dict[str, Any]) -> Any:
        module = importlib.import_module(f"slimtrain.{self.module}")
        return getattr(module, self.name).from_config(config)


def register() -> None:
    known = keras.saving.get_custom_objects()
    for module, names in CLASSES.items():
        for name in names:
            known.setdefault(f"slimtrain>{name}", _Placeholder(module, name))
