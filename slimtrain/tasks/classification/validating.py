"""The images that a classifier's run does not train on."""

import os

import keras

from slimtrain import datasets, errors, evaluation, files
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.flags.classification import ClassifierEvaluation, ClassifierTraining
from slimtrain.tasks import optimization, run_file
from slimtrain.tasks.classification.classifier import Classifier, open_data, shrunk_and_kept
from slimtrain.tasks.run_file import RunFile
from slimtrain.tasks.training import Trainer
from slimtrain.tasks.validation import Validation


def check_fraction(trainer: Trainer[ClassifierTraining]) -> None:
    """Refuses to change what a run holds back."""
    options = trainer.options
    before = trainer.previous.flags.get("validation_fraction", 0.0) if trainer.previous else 0.0
    if trainer.checkpoint and options.validation_fraction != before:
        raise UserError(
            f"{options.train_dir} holds a run with --validation_fraction={before}. With another, "
            "its scores would count images that it has trained on. Leave the flag out, or train "
            "into a new --train_dir."
        )


def with_its_fraction(options: ClassifierEvaluation, run: RunFile | None) -> ClassifierEvaluation:
    """On the data of a run that held a part back, evaluation scores that part."""
    if not run or "validation_fraction" in options.given:
        return options
    fraction, name = run.flags.get("validation_fraction"), options.stated("dataset_name")
    if not fraction or datasets.has_held_out_split(options.dataset_dir, name):
        return options
    if _place(options.dataset_dir) == _place(run.flags.get("dataset_dir")):
        return options.falling_back_on({"validation_fraction": fraction}, run_file.NAME)
    log.info(
        "If these are the images of the run, which were in %s, add --validation_fraction=%s to "
        "score only those that it held back.",
        *(run.flags.get("dataset_dir"), fraction),
    )
    return options


def _place(path: str | None) -> str | None:
    path = run_file.anchored(path)
    return path and (os.path.realpath(path) if files.is_local(path) else path.rstrip("/"))


def validation(
    options: ClassifierTraining, classifier: Classifier, model: keras.Model, record: RunFile
) -> Validation | None:
    if not options.eval_every_n_steps:
        unused = ["validation_split_name"]
        optimization.warn_of_unused(options, unused, (), "without --eval_every_n_steps")
        return None
    source = shrunk_and_kept(options, _open(options, classifier))
    log.info(
        "Validation: %s, %s.", source.description, errors.counted(source.num_examples, "image")
    )
    scorer = evaluation.ClassifierScorer(
        model, source, classifier.transform(is_training=False), batch_size=options.batch_size
    )
    return Validation(lambda: scorer.score().metrics, "Accuracy", options, record)


def is_possible(options: ClassifierTraining) -> bool:
    """Whether there are images to validate on: a split that is named, found or held back."""
    return bool(
        options.validation_split_name
        or options.validation_fraction
        or datasets.has_held_out_split(options.dataset_dir, options.stated("dataset_name"))
    )


def _open(options: ClassifierTraining, classifier: Classifier) -> datasets.Source:
    if not is_possible(options):
        raise UserError(
            "--eval_every_n_steps needs images that training does not see. Hold some back with "
            f"--validation_fraction=0.1, or give {options.dataset_dir} a split called validation."
        )
    source = open_data(
        options,
        options.validation_split_name,
        default_split="validation",
        labels_offset=options.labels_offset,
        class_names=classifier.class_names,
        validation_fraction=options.validation_fraction,
    )
    if source.split is None:
        raise UserError(
            f"{options.dataset_dir} has no splits. In place of --validation_split_name, hold "
            "images back with --validation_fraction=0.1."
        )
    return source
