"""An ONNX model in float32, which tf2onnx writes and ONNX Runtime runs."""

import contextlib
import importlib
import json
import logging
import os
import re
import traceback
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np
import tensorflow as tf

from slimtrain import __version__
from slimtrain.errors import UserError
from slimtrain.export import other_runtimes
from slimtrain.export.exportable import Contents, Exportable, Port, Trial, ports_of
from slimtrain.storage import files

OPSET = 17
PRODUCER = METADATA_KEY = "slimtrain"
# A model's first fields are the version of its format and the name of its producer.
_OURS = rb"(?s)\x08.\x12\x09" + PRODUCER.encode()
_LARGEST = 2**31
_FATAL_ONLY = 4
_CATCH_ERRORS = "TF2ONNX_CATCH_ERRORS"


def library(name: str) -> ModuleType:
    """Imports a library that comes with the extra `onnx`."""
    # ONNX Runtime would report to its maker from the moment that it loads.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise UserError(
            f"ONNX models need the extra `onnx` ({error}). In slimtrain's folder, run: "
            'pip install ".[onnx]"'
        ) from error


def write(exportable: Exportable, path: str) -> None:
    check(exportable)
    signature, model = exportable.signature, exportable.model
    function = tf.function(lambda x: signature.function(model, x), autograph=False)
    with other_runtimes.dilating_natively(model), _unlogged(), _weights_left_in_place():
        traced = function.get_concrete_function(signature.input)
        proto = _converted(function, signature.input)
    if ops := sorted(set(_foreign_ops(proto.graph))):
        raise UserError(
            f"ONNX has nothing for {', '.join(ops)}, which this net uses. Use another --format."
        )
    _store_captures(proto.graph, traced)
    source, outputs = ports_of(traced)
    for node in proto.graph.node:
        _pad_explicitly(node)
    # Callers who go by position find the main output first.
    proto.graph.output.sort(key=lambda output: [x.name for x in outputs].index(output.name))
    proto.producer_name, proto.producer_version = PRODUCER, __version__
    proto.metadata_props.add(key=METADATA_KEY, value=exportable.as_json(source, outputs))
    files.write(path, proto.SerializeToString())


def read(path: str) -> Contents | None:
    if tf.io.gfile.isdir(path) or not re.match(_OURS, files.peek(path, 0, 32)):
        return None
    try:
        model = Runtime(files.read_bytes(path))
    except ValueError as error:
        if isinstance(error, UserError) or "INVALID_PROTOBUF" in str(error):
            raise
        raise UserError(
            f"this ONNX Runtime cannot load {path}. Upgrade it, or export again.\n{error}"
        ) from error
    call = other_runtimes.in_a_graph(model, model.source, model.outputs)
    return Contents(json.loads(model.metadata.get(METADATA_KEY, "{}")), lambda: call)


def try_out(exportable: Exportable, path: str) -> list[Trial]:
    signature = exportable.signature
    try:
        model = Runtime(files.read_bytes(path))
        return [Trial(signature, model.source, model.outputs, model(signature.example))]
    except ValueError as error:
        raise UserError(
            f"ONNX Runtime cannot run this net, so it was not kept. Use another --format.\n{error}"
        ) from error


class Runtime:
    """Raises `ValueError` where ONNX Runtime fails."""

    def __init__(self, data: bytes) -> None:
        runtime = library("onnxruntime")
        options = runtime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        with _as_value_error():
            self._session = runtime.InferenceSession(data, options, ["CPUExecutionProvider"])
        (self.source,) = map(_port, self._session.get_inputs())
        self.outputs = [_port(output) for output in self._session.get_outputs()]
        self.metadata = self._session.get_modelmeta().custom_metadata_map

    def __call__(self, values: np.ndarray) -> dict[str, np.ndarray]:
        with _as_value_error():
            results = self._session.run(None, {self.source.name: values})
        return {port.name: x for port, x in zip(self.outputs, results, strict=True)}


def check(exportable: Exportable) -> None:
    if exportable.is_quantized:
        raise UserError("an ONNX export is in float32. For int8, use --format=tflite.")
    if exportable.is_training:
        raise UserError("an ONNX export is for inference. Use --format=graphdef.")
    if sum(v.shape.num_elements() * v.dtype.size for v in exportable.variables.values()) > _LARGEST:
        raise UserError(
            "an ONNX file holds 2 GB, less than these weights. Use --format=saved_model."
        )


def _converted(function: Any, spec: tf.TensorSpec) -> Any:
    """Runs tf2onnx, which by default copies all weights before each optimiser pass so that it can
    skip a pass that fails. That takes gigabytes, so it is allowed only after a pass has failed."""
    handlers = {"BroadcastArgs": (_broadcast_shapes, ()), "Erfc": (_one_less_erf, ())}
    from_function = library("tf2onnx").convert.from_function

    def convert() -> Any:
        return from_function(function, [spec], opset=OPSET, custom_op_handlers=handlers)[0]

    if _CATCH_ERRORS in os.environ:
        return convert()
    os.environ[_CATCH_ERRORS] = "false"
    try:
        return convert()
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        if all(frame.name != "optimize_graph" for frame in frames):
            raise
    finally:
        del os.environ[_CATCH_ERRORS]
    return convert()


@contextlib.contextmanager
def _weights_left_in_place() -> Iterator[None]:
    """After each optimiser pass, tf2onnx copies every node's attributes into its protobuf, which
    never frees the old ones. Constants are skipped here, since it does not read their protobufs."""
    node_class = library("tf2onnx").graph.Node
    update = node_class.update_proto
    node_class.update_proto = lambda node, *args: None if node.is_const() else update(node, *args)
    try:
        yield
    finally:
        node_class.update_proto = update


def _store_captures(graph: Any, function: Any) -> None:
    """Stores captured tensors, such as a ViT's, as weights. tf2onnx makes them inputs."""
    captured = {inner.name: outer for outer, inner in function.graph.captures}
    for port in [port for port in graph.input if port.name in captured]:
        value = np.asarray(captured[port.name])
        graph.initializer.append(library("onnx").numpy_helper.from_array(value, port.name))
        graph.input.remove(port)


def _broadcast_shapes(graph: Any, node: Any, *_: Any) -> None:
    """Converts `BroadcastArgs`, which `tf.linspace` leaves, by broadcasting zeros."""

    def op(kind: str, *inputs: str, **attributes: int) -> str:
        return graph.make_node(kind, list(inputs), attributes).output[0]

    first, second = (op("Cast", x, to=library("onnx").TensorProto.INT64) for x in node.input)
    shape = op("Shape", op("Expand", op("ConstantOfShape", first), second))
    node.type = "Cast"
    node.set_attr("to", graph.get_dtype(node.output[0]))
    graph.replace_inputs(node, [shape])


def _one_less_erf(graph: Any, node: Any, *_: Any) -> None:
    """Converts `Erfc`, which is part of GELU."""
    dtype = library("onnx").helper.tensor_dtype_to_np_dtype(graph.get_dtype(node.output[0]))
    one = graph.make_const(f"{node.name}/one", np.ones((), dtype))
    erf = graph.make_node("Erf", list(node.input))
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])


def _pad_explicitly(node: Any) -> None:
    """Replaces the automatic padding that a map of any size is given, where the size has no say.

    Under it, ONNX Runtime cannot dilate, and pads a window of 1 with a stride by less than 0.
    """
    named = {attribute.name: attribute for attribute in node.attribute}
    if "auto_pad" not in named or named["auto_pad"].s != b"SAME_UPPER":
        return
    sides = named["kernel_shape"].ints
    rates = named["dilations"].ints if "dilations" in named else [1] * len(sides)
    totals = [(side - 1) * rate for side, rate in zip(sides, rates, strict=True)]
    if node.op_type == "ConvTranspose" or (any(totals) and max(named["strides"].ints) > 1):
        return
    pads = [total // 2 for total in totals] + [total - total // 2 for total in totals]
    node.attribute.remove(named["auto_pad"])
    node.attribute.append(library("onnx").helper.make_attribute("pads", pads))


def _foreign_ops(graph: Any) -> Iterator[str]:
    """Yields the ops that are not in ONNX, which tf2onnx leaves in the graph unconverted."""
    for node in graph.node:
        if not library("onnx").defs.has(node.op_type, node.domain):
            yield node.op_type
        for attribute in node.attribute:
            yield from _foreign_ops(attribute.g)


def _port(declared: Any) -> Port:
    kind = declared.type.removeprefix("tensor(").removesuffix(")")
    shape = [side if isinstance(side, int) else None for side in declared.shape]
    return Port(declared.name, {"float": "float32", "double": "float64"}.get(kind, kind), shape)


@contextlib.contextmanager
def _as_value_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors have no class in common.
        raise ValueError(str(error).partition("\n")[0]) from error


@contextlib.contextmanager
def _unlogged() -> Iterator[None]:
    """Silences tf2onnx's tracebacks for unknown ops, and TensorFlow's deprecation warnings."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        yield
    finally:
        logging.disable(before)
