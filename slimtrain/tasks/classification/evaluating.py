"""Evaluating a classifier's checkpoints."""

import dataclasses
import itertools
import os

from slimtrain import (
    checkpoints,
    csv_files,
    datasets,
    errors,
    evaluation,
    files,
    quantization,
    report,
)
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.flags.classification import ClassifierEvaluation
from slimtrain.model_deploy import DeploymentConfig
from slimtrain.tasks import deployment, following, quantized
from slimtrain.tasks.classification import pretrained, trained, validating
from slimtrain.tasks.classification.classifier import Classifier, open_data


def evaluate(options: ClassifierEvaluation) -> None:
    config = deployment.on_this_machine(options)
    published = pretrained.row(options)
    if published and options.follow:
        raise UserError("--follow needs a run's folder, and --pretrained is one file. Drop one.")
    options = pretrained.with_its_flags(options, published, "eval_image_size")
    path = published.url if published else options.checkpoint_path
    arrivals = following.checkpoints_to_score(options, path)
    first = next(arrivals)
    evaluator = _Evaluator(options, first, config)
    for checkpoint in itertools.chain([first], arrivals):
        with following.unless_pruned(checkpoint):
            evaluator.evaluate(checkpoint)


def _open(options: ClassifierEvaluation, class_names: list[str] | None) -> datasets.Source:
    source = open_data(
        options,
        options.stated("dataset_split_name"),
        default_split="test",
        labels_offset=options.labels_offset,
        class_names=class_names,
        validation_fraction=options.validation_fraction,
    )
    return datasets.shrunk(source, options.shrink_images_to)


def _check_classes(classifier: Classifier, source: datasets.Source) -> None:
    stored, count = classifier.num_classes, source.num_classes
    if not count:
        raise UserError("the data has no labels. Give a folder for each class, or records.")
    # Records with no list of classes may simply lack the last of them.
    if count == stored or (count < stored and not source.class_names):
        return
    cure = "Use data with the classes that it was trained on."
    if count == stored + 1:
        cure = "If the data has a background class and the net has none, add --labels_offset=1."
    raise UserError(
        f"the checkpoint has {stored} classes, against {count} in {source.description}. {cure}"
    )


class _Evaluator:
    """The model and the data, which serve every checkpoint of a run."""

    def __init__(
        self,
        options: ClassifierEvaluation,
        checkpoint: checkpoints.Checkpoint,
        config: DeploymentConfig,
    ) -> None:
        run = trained.record_of(checkpoint)
        classifier = trained.describe(options, checkpoint, image_size=options.eval_image_size)
        options = dataclasses.replace(options, shrink_images_to=trained.shrunk_side(options, run))
        self._options = options = validating.with_its_fraction(trained.inherit(options, run), run)
        self._source = source = _open(options, run.class_names if run else None)
        if offset := pretrained.offset_for(options, source):
            self._options = options = dataclasses.replace(options, labels_offset=offset)
            self._source = source = _open(options, None)
        _check_classes(classifier, source)
        if source.class_names:
            classifier = dataclasses.replace(classifier, class_names=source.class_names)
        self._classifier = classifier
        log.info("Data: %s, %s.", source.description, errors.counted(source.num_examples, "image"))
        log.info("Model: %s.", classifier)
        self._directory = files.normalize(options.eval_dir)
        files.make_directory(self._directory)
        with config.scope():
            self._model = classifier.build_for_inference()
            if options.quantize:
                self._model = quantization.quantize(self._model)
        self._scorer = evaluation.ClassifierScorer(
            self._model,
            source,
            classifier.transform(is_training=False),
            batch_size=options.batch_size,
            max_batches=options.max_num_batches,
            num_threads=options.stated("num_preprocessing_threads"),
            config=config,
        )

    def evaluate(self, checkpoint: checkpoints.Checkpoint) -> None:
        averaged = bool(self._options.moving_average_decay)
        trained.restore(self._model, checkpoint, averaged)
        if self._options.quantize:
            transform = self._classifier.transform(is_training=False)
            quantized.load_ranges(self._model, checkpoint, self._calibration_data, transform)
        scores = self._scorer.score()
        self._write_answers(scores)
        self._write_confusion(scores)
        metrics = {
            "global_step": checkpoint.global_step or 0,
            "examples": len(scores.labels),
            **scores.metrics,
            "unreadable": len(self._source.unreadable),
            "checkpoint": checkpoint.path,
            "moving_averages": averaged,
            "quantized": self._options.quantize,
        }
        evaluation.write_metrics(self._directory, metrics)
        evaluation.append_to_history(self._directory, metrics, scores.metrics)
        classifier = self._classifier
        subject = report.Subject(
            str(classifier),
            checkpoint,
            self._source,
            classifier.name_of,
            averaged=averaged,
            quantized=self._options.quantize,
        )
        page = report.write_classification(self._directory, subject, scores, classifier.num_classes)
        right = f"{scores.correct} of {len(scores.labels)} right"
        print(f"{evaluation.describe(scores.metrics)} ({right})", flush=True)
        log.info("The results are in %s.", self._directory)
        log.info("Report: %s", page)

    def _calibration_data(self) -> datasets.Source:
        """The training split, or failing that the one that is scored."""
        try:
            return open_data(self._options, None)
        except UserError:
            return self._source

    def _write_answers(self, scores: evaluation.ClassifierScores) -> None:
        header = ("file", "label", "name", "predicted_label", "predicted_name", "probability")
        name_of = self._classifier.name_of
        columns = scores.indices, scores.labels, scores.predictions, scores.probabilities
        with csv_files.writing(os.path.join(self._directory, "predictions.csv"), header) as write:
            for index, label, answer, probability in zip(*columns, strict=True):
                file = self._source.name_of(index)
                write((file, label, name_of(label), answer, name_of(answer), probability))

    def _write_confusion(self, scores: evaluation.ClassifierScores) -> None:
        names = [self._classifier.name_of(i) for i in range(self._classifier.num_classes)]
        path = os.path.join(self._directory, "confusion_matrix.csv")
        with csv_files.writing(path, ["truth \\ prediction", *names]) as write:
            for label, name in enumerate(names):
                write([name, *scores.confusions_of(label, len(names)).tolist()])
