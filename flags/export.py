"""The flags that every export has."""

import dataclasses

from slimtrain.errors import UserError
from slimtrain.flags.declaring import flag
from slimtrain.flags.evaluate import Trained


@dataclasses.dataclass(frozen=True, kw_only=True)
class Export(Trained):
    """Exports a model with its weights."""

    output_file: str = flag("", "The file to write, or the folder of a SavedModel.")
    format: str = flag(
        "graphdef", "What to write.", choices=("graphdef", "saved_model", "keras", "tflite", "onnx")
    )
    weight_type: str = flag(
        "float32",
        "How a TFLite model stores its weights. It needs no images, and still takes floats.",
        choices=("float32", "float16", "int8"),
    )
    labels_file: str | None = flag(None, "The names of the classes, which the export carries.")
    write_text_graphdef: bool = flag(False, "Writes a GraphDef as text.")
    save_inference_graph: bool = flag(False, "Also writes inference_graph.pbtxt, with no weights.")

    # Whether the program also writes a graph without any weights.
    may_lack_weights = False

    @property
    def fixed_batch_size(self) -> int | None:
        """The only size of batch that the export takes, or None for any."""
        return None

    def check(self) -> None:
        super().check()
        if not self.output_file:
            flag = self.spelling("output_file")
            raise UserError(f"there is nowhere to write to. Name a file in {flag}.")
        if self.write_text_graphdef and self.format != "graphdef":
            raise UserError(f"--format={self.format} has no text. Leave out --write_text_graphdef.")
