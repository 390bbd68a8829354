"""`slimtrain inspect_checkpoint`: describes what a checkpoint holds."""

import json
from typing import Any

from slimtrain import checkpoints
from slimtrain.checkpoints.path_kinds import open_any
from slimtrain.errors import UserError, counted, listing
from slimtrain.export.exported import open_export
from slimtrain.flags.inspection import Inspection
from slimtrain.tools.inspect import contents, models, text


def inspect(options: Inspection) -> None:
    if not options.checkpoint_path:
        raise UserError("there is nothing to inspect. Give --checkpoint_path.")
    exported = open_export(options.checkpoint_path)
    if exported and not exported.has_weights:
        print(json.dumps(exported.metadata, indent=2))
        return
    report = report_on(exported or open_any(options.checkpoint_path))
    print(
        json.dumps(report, indent=2)
        if options.json
        else text.format_report(report, options.list_variables)
    )


def report_on(checkpoint: checkpoints.Checkpoint) -> dict[str, Any]:
    """Returns all that is known, as `--json` prints it."""
    non_finite = contents.non_finite(checkpoint)
    graph, graph_warnings = contents.describe_graph(checkpoint)
    found, warnings = models.models_in(checkpoint, graph)
    warnings += graph_warnings
    if non_finite:
        warnings.insert(
            0,
            f"NaN or infinity is in {counted(len(non_finite), 'tensor')}. Use an earlier "
            f"checkpoint, and train with a lower learning rate.\n{listing(non_finite, limit=3)}",
        )
    return {
        "path": checkpoint.path,
        "format": checkpoint.format,
        "global_step": checkpoint.global_step,
        **contents.summary(checkpoint),
        "graph": graph,
        "models": found,
        "non_finite": non_finite,
        "warnings": warnings,
        "tensors": {
            name: {"shape": list(shape), "dtype": checkpoint.dtypes[name].name}
            for name, shape in checkpoint.shapes.items()
        },
    }
