"""`slimtrain PROGRAM [flags]`, which is `python -m slimtrain.PROGRAM [flags]`."""

import importlib
import sys
import textwrap
from collections.abc import Sequence

from slimtrain import __version__, console, errors
from slimtrain.program import reporting_errors

PROGRAMS = {
    "train_image_classifier": "Train or fine-tune a classifier.",
    "eval_image_classifier": "Score a classifier's checkpoint.",
    "train_segmentation": "Train or fine-tune a segmentation model.",
    "eval_segmentation": "Score a segmentation model: mIoU, overall and by class.",
    "vis_segmentation": "Draw what a segmentation model predicts.",
    "export_segmentation": "Export a segmenter: GraphDef, SavedModel, Keras, TFLite or ONNX.",
    "predict": "Print any model's answers for images, or write their features.",
    "compare": "Rank runs on the same images, and tell which gaps are more than chance.",
    "inspect_checkpoint": "Tell what a checkpoint holds, and how to fine-tune it.",
    "export_inference_graph": "Export a model: GraphDef, SavedModel, Keras, TFLite or ONNX.",
    "check_data": "Count a dataset, find bad files and duplicates, and draw samples.",
    "download_and_convert_data": "Write a dataset as slim's or DeepLab's records.",
    "doctor": "Test this machine's devices, its input and a folder, before a job.",
    "launch": "Run a trainer as a cluster on this machine.",
    "run": "Run a TensorFlow 1 script unchanged.",
}


def main(argv: Sequence[str] | None = None) -> None:
    name, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in PROGRAMS:
        importlib.import_module(f"slimtrain.{name}").main(arguments)
        return
    with reporting_errors():
        if name == "--version":
            print(f"slimtrain {__version__}")
        elif name in ("--help", "-h", "help"):
            print("usage: slimtrain PROGRAM [--flag=value ...]\n")
            print(textwrap.indent(console.table(PROGRAMS.items()), "  "))
            print("\n`slimtrain PROGRAM --help` lists a program's flags.")
            print("Published methods run as `python -m slimtrain.recipes.NAME`.")
        elif name.endswith(".py"):
            own = " For slimtrain's own program, leave out the .py." * (name[:-3] in PROGRAMS)
            raise errors.UserError(f"a TensorFlow 1 script runs as `slimtrain run {name}`.{own}")
        else:
            raise errors.unknown("program", name, PROGRAMS)


if __name__ == "__main__":
    main()
