"""The train and evaluation steps of each family and task, as the programs that XLA gets.

`python -m tests.acceleration.lowering FOLDER [CASE ...]` writes them there, for `make check-tpu`.
"""

import logging
import sys
import tempfile
from pathlib import Path

from slimtrain import errors
from tests.acceleration import steps

PRECISIONS = ("float32", "mixed_bfloat16")
# The least side that each takes, and its options.
FAMILIES = {
    "lenet": (12, ""),
    "cifarnet": (16, ""),
    "alexnet_v2": (224, ""),
    "overfeat": (231, ""),
    "vgg_a": (224, ""),
    "resnet_v1_50": (32, ""),
    "resnet_v2_50": (32, ""),
    "mobilenet_v1_025": (32, ""),
    "mobilenet_v2_035": (32, ""),
    "mobilenet_v3_small": (32, ""),
    "mobilenet_edgetpu_075": (32, ""),
    "inception_v1": (32, ""),
    "inception_v2": (32, ""),
    "inception_v3": (139, ""),
    "inception_v4": (75, "create_aux_logits=False"),
    "inception_resnet_v2": (75, "create_aux_logits=False"),
    "nasnet_cifar": (32, ""),
    "pnasnet_mobile": (64, "use_aux_head=False"),
    "densenet121": (32, ""),
    "xception_41": (33, ""),
}
DEEPLAB = {"model_variant": "mobilenet_v2", "depth_multiplier": 0.35, "train_batch_size": 2}
DEEPLAB |= {"atrous_rates": "1,2,3", "output_stride": 16, "decoder_output_stride": 4}
TASKS = {name: (name, flags) for name, flags in steps.TASKS.items()}
TASKS["deeplab"] = ("segmentation", DEEPLAB | {"train_crop_size": 33})
CASES = TASKS | {
    net: (
        "classification",
        {"model_name": net, "train_image_size": side, "batch_size": 2}
        | ({"model_options": options} if options else {}),
    )
    for net, (side, options) in FAMILIES.items()
}


def programs(case, precision, data):
    """Returns the StableHLO of both steps. An op that XLA lacks is an error."""
    name, flags = CASES[case]
    task, batch = steps.task_and_batch(name, data, **flags, precision=precision)
    with steps.plain_ops():
        return {
            kind: function.experimental_get_compiler_ir(batch)(stage="stablehlo")
            for kind, function in steps.functions(task, jit_compile=True).items()
        }


def main(folder, *cases):
    for case in (case for case in cases if case not in CASES):
        sys.exit(f"error: {errors.unknown('case', case, CASES)}")
    logging.disable(logging.INFO)
    with tempfile.TemporaryDirectory() as scratch:
        data = steps.write_data(Path(scratch))
        for case in cases or CASES:
            print(f"Lowering {case}.", flush=True)
            for precision in PRECISIONS:
                for kind, text in programs(case, precision, data).items():
                    # StableHLO has no such op, and a conversion to the same type does as much.
                    text = text.replace("mhlo.copy", "stablehlo.convert")
                    Path(folder, f"{case}.{precision}.{kind}.mlir").write_text(text)


if __name__ == "__main__":
    main(*sys.argv[1:])
