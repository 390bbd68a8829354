"""Does a verb for any program: it prints what the Python call would return."""

from collections.abc import Sequence

from slimtrain import console
from slimtrain.flags.draft import Command
from slimtrain.tasks.answers import Answer
from slimtrain.tasks.registry import Kind
from slimtrain.tasks.verbs import evaluate, export, predict, train


def perform(
    verb: str, kind: Kind | None, command: Command, images: Sequence[str] = ()
) -> train.Trained | None:
    """Without a `kind`, the checkpoint tells the task. Only training returns its result."""
    if verb == "train" and kind:
        if (trained := train.train(kind, command)).cross_validation:
            console.show(trained.cross_validation)
        return trained
    if verb == "evaluate":
        evaluate.evaluate(kind, command, _show_or_go_on)
    elif verb == "predict":
        stated = {**command.filed, **command.stated}
        writes = stated.get("output_file") or stated.get("output_dir")
        predict.predict(kind, command, images, _show_beside_files if writes else console.show)
    else:
        console.show(export.export(kind, command))
    return None


def _show_or_go_on(result: object) -> None:
    """The files that are being written are still wanted when the printed results are not."""
    try:
        console.show(result)
    except BrokenPipeError:
        console.discard_stdout()


def _show_beside_files(answer: Answer) -> None:
    if answer.is_for_reading:
        _show_or_go_on(answer)
