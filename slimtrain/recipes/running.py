"""A recipe's program: from `--mode` to a verb."""

from typing import Any

from slimtrain.console import log
from slimtrain.flags.draft import Command
from slimtrain.flags.recipes import RecipeFlags
from slimtrain.recipes.frame import Recipe
from slimtrain.storage import files
from slimtrain.tasks import run_file, splits
from slimtrain.tasks.verbs import dispatch

__all__ = ["run"]


def run(method: type[Recipe[Any]], options: RecipeFlags) -> None:
    """Trains, evaluates or exports, as `--mode` says.

    Args:
        method: The recipe's class.
        options: Its flags, as `program.entry_point` hands them over.
            Their class becomes its `flags`.
    """
    method.flags = type(options)
    options.check()
    if options.mode == "train":
        _train(method, options)
    elif options.mode == "eval":
        split = options.validation_split_name or options.dataset_split_name
        stated = _evaluation_flags(options, split) | options.for_evaluation()
        dispatch.perform("evaluate", method, _for_trained(method, options, stated))
    else:
        stated = options.pick(["output_file", "format"])
        dispatch.perform("export", method, _for_trained(method, options, stated))


def _train(method: type[Recipe[Any]], options: RecipeFlags) -> None:
    """Trains or resumes, and then scores the last checkpoint if a split is held out."""
    trained = dispatch.perform("train", method, Command.from_options(options))
    assert trained
    final: Any = trained.options
    if final.dry_run or not trained.is_chief:
        return
    held_out = splits.can_validate(trained.dataset, final) or trained.dataset.held_out_split
    if not held_out or trained.dataset.held_out_split == (final.dataset_split_name or "train"):
        log.info("No split is held out, so there is no evaluation.")
        return
    stated = _evaluation_flags(final, final.validation_split_name)
    stated |= {"checkpoint_path": trained.checkpoint, **final.pick(["dataset_dir", "dataset_name"])}
    dispatch.perform("evaluate", method, Command(stated | {"follow": False}))


def _evaluation_flags(options: RecipeFlags, split: str | None) -> dict[str, Any]:
    named = {"dataset_split_name": split} if split else {}
    return named | {"eval_dir": options.eval_dir or options.train_dir}


def _for_trained(
    method: type[Recipe[Any]], options: RecipeFlags, stated: dict[str, Any]
) -> Command:
    """The command that trained works with only `--mode` changed, so the rest of it is left out."""
    path = options.checkpoint_path
    own = run_file.read(files.normalize(options.train_dir)) if path else None
    # That command still names the weights that the run started from.
    if not path or (own and run_file.anchored(path) == own.flags.get("checkpoint_path")):
        path = options.train_dir
    program = method.evaluation_flags if options.mode == "eval" else method.export_flags
    fields = {*program.declarations(), *method.inherited_flags()} - {"dataset_split_name"}
    if options.mode == "export":
        fields -= {"batch_size"}
    given = Command.from_options(options).only(
        [d.key for f, d in options.declarations().items() if f in fields]
    )
    return Command({**given.stated, "checkpoint_path": path, **stated}, given.filed)
