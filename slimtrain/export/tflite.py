"""A TFLite model: float32, with smaller weights, or if it is quantised int8 throughout."""

import dataclasses
import itertools
import json
import os
import re
import threading
from typing import Any

import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tools import flatbuffer_utils

from slimtrain.checkpoints import foreign
from slimtrain.errors import UserError
from slimtrain.export import other_runtimes, tflite_metadata
from slimtrain.export.exportable import Call, Contents, Exportable, Port, Trial
from slimtrain.export.saved_model import owner_of
from slimtrain.layers.fake_quant import has_layer_norm
from slimtrain.storage import files

METADATA_KEY = b"slimtrain"


def write(exportable: Exportable, path: str) -> None:
    with other_runtimes.dilating_natively(exportable.model):
        function = exportable.signature.trace(exportable.model)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], owner_of(function))
    if exportable.weight_type != "float32":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.target_spec.supported_types = [tf.float16] * (exportable.weight_type == "float16")
    if exportable.is_quantized:
        # The converter takes the ranges from the graph's fake quantisation, and needs no data.
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        if exportable.integer_ports and exportable.signature.input.dtype.is_floating:
            converter.inference_input_type = tf.int8
        if exportable.integer_ports and all(x.dtype.is_floating for x in function.outputs):
            converter.inference_output_type = tf.int8
    model = flatbuffer_utils.convert_bytearray_to_object(bytearray(_convert(converter)))
    if exportable.is_quantized and not has_layer_norm(exportable.model):
        _check_integer(model)
    _name_tensors(model, list(function.structured_outputs))
    _describe(model, exportable)
    data = bytes(flatbuffer_utils.convert_object_to_bytearray(model))
    files.write(path, tflite_metadata.with_labels(data, exportable.metadata.get("class_names")))


def read(path: str) -> Contents | None:
    if tf.io.gfile.isdir(path) or not re.match(foreign.TFLITE, files.peek(path, 0, 8)):
        return None
    data = files.read_bytes(path)
    try:
        model = schema.ModelT.InitFromPackedBuf(data)
    except TypeError as error:  # An offset leads nowhere.
        raise ValueError(error) from error
    ours = [model.buffers[x.buffer].data for x in model.metadata or () if x.name == METADATA_KEY]
    return Contents(
        json.loads(ours[0].tobytes()) if ours else {}, lambda: Runtime(data).in_a_graph()
    )


class Runtime:
    """Takes and gives real values, also where the file has int8 levels for them."""

    def __init__(self, data: bytes) -> None:
        interpreter = Interpreter(model_content=data, num_threads=os.cpu_count())
        self.source, self.outputs = _ports(schema.ModelT.InitFromPackedBuf(data))
        self._run, self._lock = interpreter.get_signature_runner(), threading.Lock()

    def __call__(self, values: np.ndarray) -> dict[str, np.ndarray]:
        with self._lock:
            levels = self._run(**{self.source.name: _to_levels(values, self.source)})
        return {one.name: _from_levels(levels[one.name], one) for one in self.outputs}

    def in_a_graph(self) -> Call:
        outputs = [dataclasses.replace(x, dtype="float32") if x.scale else x for x in self.outputs]
        return other_runtimes.in_a_graph(self, self.source, outputs)


def try_out(exportable: Exportable, path: str) -> list[Trial]:
    model, signature = Runtime(files.read_bytes(path)), exportable.signature
    return [Trial(signature, model.source, model.outputs, model(signature.example))]


def _convert(converter: Any) -> bytes:
    try:
        return converter.convert()
    except Exception as error:  # The converter's own class of error is not public.
        ops = sorted(set(re.findall(r"'tf\.(\w+)' op is neither", str(error))))
        if not ops:
            raise
        raise UserError(
            f"TFLite has no kernel for {', '.join(ops)}, which this net uses. Use another --format."
        ) from error


def _check_integer(model: schema.ModelT) -> None:
    """Refuses a model in which the converter silently left ops in float."""
    graph = model.subgraphs[0]
    floats = {i for i, t in enumerate(graph.tensors) if t.type == schema.TensorType.FLOAT32}

    def is_float(op: schema.OperatorT) -> bool:
        return bool(floats.intersection(op.inputs) and floats.intersection(op.outputs))

    # What scales a float input or output, outside all rounding, is no part of the net.
    later = [*itertools.dropwhile(is_float, graph.operators)]
    inner = itertools.dropwhile(is_float, reversed(later))
    ops = {flatbuffer_utils.opcode_to_name(model, op.opcodeIndex) for op in filter(is_float, inner)}
    if ops:
        raise UserError(
            f"TFLite cannot do this net's {', '.join(sorted(ops))} in int8. Leave out --quantize, "
            "or use another net."
        )


def _name_tensors(model: schema.ModelT, order: list[str]) -> None:
    """Names and orders the tensors as the signature does, for callers who do not use it."""
    graph, signature = model.subgraphs[0], model.signatureDefs[0]
    for entry in (*signature.inputs, *signature.outputs):
        graph.tensors[entry.tensorIndex].name = entry.name
    indices = {entry.name.decode(): entry.tensorIndex for entry in signature.outputs}
    graph.outputs = [indices[name] for name in order]


def _describe(model: schema.ModelT, exportable: Exportable) -> None:
    source, outputs = _ports(model)
    entries = {
        METADATA_KEY: exportable.as_json(source, outputs).encode(),
        tflite_metadata.KEY: tflite_metadata.flatbuffer(exportable.metadata, source, outputs),
    }
    for name, data in entries.items():
        entry, buffer = schema.MetadataT(), schema.BufferT()
        entry.name, entry.buffer = name, len(model.buffers)
        buffer.data = np.frombuffer(data, np.uint8)
        model.buffers.append(buffer)
        model.metadata = [*(model.metadata or ()), entry]


def _to_levels(values: np.ndarray, port: Port) -> np.ndarray:
    if not port.scale:
        return values
    limits, levels = np.iinfo(port.dtype), np.rint(values / port.scale) + port.zero_point
    return np.clip(levels, limits.min, limits.max).astype(port.dtype)


def _from_levels(levels: np.ndarray, port: Port) -> np.ndarray:
    return (levels.astype(np.float32) - port.zero_point) * port.scale if port.scale else levels


def _ports(model: schema.ModelT) -> tuple[Port, list[Port]]:
    graph = model.subgraphs[0]
    source, *outputs = (_port(graph.tensors[index]) for index in (*graph.inputs, *graph.outputs))
    return source, outputs


def _port(tensor: schema.TensorT) -> Port:
    sides = tensor.shape if tensor.shapeSignature is None else tensor.shapeSignature
    shape = [None if side < 0 else int(side) for side in sides]
    port = Port(tensor.name.decode(), flatbuffer_utils.type_to_name(tensor.type).lower(), shape)
    if not (levels := tensor.quantization) or not np.any(levels.scale):
        return port
    scale, zero_point = float(levels.scale[0]), int(levels.zeroPoint[0])
    return dataclasses.replace(port, scale=scale, zero_point=zero_point)
