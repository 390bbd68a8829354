"""The types that describe a model to export, its inputs and outputs, and a loaded file."""

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from slimtrain import variables
from slimtrain.layers import Tensor
from slimtrain.layers.fake_quant import quantization_ranges
from slimtrain.variables import Variable

Arrays = Mapping[str, np.ndarray]
Call = Callable[[Tensor], dict[str, Tensor]]


@dataclasses.dataclass(frozen=True)
class Signature:
    """One way to call an exported model: its input, and the outputs that are computed from it.

    Attributes:
        input: The name, the type and the shape of what it takes.
        function: `function(model, input)` gives the outputs by name, the main one first.
        example: An input, on which the export is compared with the model.
    """

    input: tf.TensorSpec
    function: Callable[[keras.Model, Tensor], dict[str, Tensor]]
    example: np.ndarray

    def trace(self, model: keras.Model) -> Any:
        """Returns the concrete `tf.function` from `input` to the model's outputs."""
        function = tf.function(lambda x: self.function(model, x), autograph=False)
        return function.get_concrete_function(self.input)

    def run(self, model: keras.Model) -> Arrays:
        """Returns the model's outputs for `example`, as NumPy arrays by name."""
        outputs = self.function(model, tf.constant(self.example, self.input.dtype))
        return {name: value.numpy() for name, value in outputs.items()}


@dataclasses.dataclass(frozen=True)
class Exportable:
    """What `write` exports: a model, and the inputs and outputs that the file is to have.

    Attributes:
        model: Holds the weights.
        signature: What every format computes.
        node_names: The name of each output in a GraphDef, where it is not the output's own.
        more_signatures: Further ones by name, which only a SavedModel can hold.
        is_training: Whether the signature runs the model in training mode, which is random.
        metadata: What the file tells of itself besides its ports, as JSON can hold it. Of these
            keys, `class_names` and the `mean` and `std` of `preprocessing` go into TFLite's own.
        integer_ports: Whether a quantised TFLite model takes and gives int8 in place of floats.
        weight_type: What TFLite stores a float model's kernels as: "float32", "float16" or "int8".
    """

    model: keras.Model
    signature: Signature
    node_names: Mapping[str, str] = dataclasses.field(default_factory=dict)
    more_signatures: Mapping[str, Signature] = dataclasses.field(default_factory=dict)
    is_training: bool = False
    metadata: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    integer_ports: bool = True
    weight_type: str = "float32"

    @property
    def variables(self) -> dict[str, Variable]:
        named = variables.by_name(self.model) | quantization_ranges(self.model)
        return {name: variables.backing(variable) for name, variable in named.items()}

    def as_json(self, source: "Port", outputs: Sequence["Port"], **more: Any) -> str:
        # The ports are the file's own. `more` is what a format needs to read the weights back.
        ports = {"input": source.as_dict(), "outputs": [port.as_dict() for port in outputs]}
        return json.dumps({**ports, **self.metadata, **more})

    @property
    def is_quantized(self) -> bool:
        """Whether the model came from `quantization.quantize`."""
        return bool(quantization_ranges(self.model))


class Contents(NamedTuple):
    """What a format reads from one of its files.

    Attributes:
        metadata: What `Exportable.as_json` gave.
        load: Returns the function that runs the file in a graph, or of a Keras file the model.
        tensors: Reads the weights, in a format that has them by name.
    """

    metadata: dict[str, Any]
    load: Callable[[], Call | keras.Model]
    tensors: Callable[[], Arrays] | None = None


def shapes(named: Mapping[str, Variable]) -> dict[str, list[int]]:
    return {name: list(variable.shape) for name, variable in named.items()}


@dataclasses.dataclass(frozen=True)
class Port:
    """An input or an output, as a file declares it.

    If it has a `scale`, its integers stand for `(level - zero_point) * scale`.
    """

    name: str
    dtype: str
    shape: Sequence[int | None]
    note: str = ""
    scale: float | None = None
    zero_point: int = 0

    @classmethod
    def from_tensor(cls, name: str, tensor: Any, note: str = "") -> "Port":
        return cls(name, tf.as_dtype(tensor.dtype).name, tuple(tensor.shape), note)

    def as_dict(self) -> dict[str, Any]:
        levels = {"scale": self.scale, "zero_point": self.zero_point} if self.scale else {}
        return {"name": self.name, "dtype": self.dtype, "shape": list(self.shape), **levels}

    def __str__(self) -> str:
        sides = ",".join("?" if side is None else str(side) for side in self.shape)
        note = (
            f"(scale {self.scale:.9g}, zero point {self.zero_point})" if self.scale else self.note
        )
        return f"{self.name}  {self.dtype} [{sides}]  {note}".rstrip()


def ports_of(function: Any) -> tuple[Port, list[Port]]:
    """Returns the input and the outputs of what `Signature.trace` gave."""
    (spec,), _ = function.structured_input_signature
    return Port.from_tensor(spec.name, spec), [
        Port.from_tensor(*x) for x in function.structured_outputs.items()
    ]


@dataclasses.dataclass(frozen=True)
class Trial:
    """What one signature of a file declared and gave, once the file was loaded back."""

    signature: Signature
    input: Port
    outputs: Sequence[Port]
    results: Arrays
    title: str = ""
