"""The classes or the features of loose images."""

import contextlib
from collections.abc import Iterator

import numpy as np

from slimtrain import checkpoints, csv_files, datasets
from slimtrain.console import log, progress_bar
from slimtrain.errors import UserError
from slimtrain.flags.prediction import Prediction
from slimtrain.tasks import deployment, feature_files, loose_images
from slimtrain.tasks.classification import pretrained, trained
from slimtrain.tasks.classification.classifier import Classifier
from slimtrain.tasks.classification.encoding import Encoder
from slimtrain.tasks.feature_files import Rows

COLUMNS = ("file", "rank", "label", "name", "probability")


def predict(options: Prediction) -> None:
    published = pretrained.row(options)
    options = pretrained.with_its_flags(options, published, "image_size")
    path = published.url if published else options.checkpoint_path
    if not path:
        raise UserError("there are no weights to use. Give --checkpoint_path, or --pretrained.")
    source = loose_images.source(options.arguments)
    output = _output_file(options)
    config = deployment.on_this_machine(options)
    checkpoint = checkpoints.open_checkpoint(path)
    classifier = trained.describe(
        options,
        checkpoint,
        image_size=options.image_size,
        labels_file=options.labels_file,
        needs_head=not options.end_point,
    )
    source = datasets.shrunk(source, trained.shrunk_side(options, trained.record_of(checkpoint)))
    with config.scope():
        encoder = Encoder(classifier, options.end_point, options.batch_size, config=config)
    trained.restore(encoder.model, checkpoint, bool(options.moving_average_decay))

    rows = _rows(encoder, source)
    if not options.end_point:
        _report_classes(rows, classifier, options.top_k, output)
    elif output:
        feature_files.write(output, rows, encoder.width)
    else:
        for name, values in rows:
            loose_images.show(f"{name}\t{' '.join(map(str, values))}")
    loose_images.conclude(source, output)


def _output_file(options: Prediction) -> str | None:
    """Refuses flags that do not go with the kind of result, and makes the file's folder."""
    if options.output_dir:
        raise UserError("--output_dir is for a segmentation model's masks. Use --output_file.")
    for name in ("top_k", "labels_file"):
        if options.end_point and name in options.given:
            raise UserError(f"--{name} is for classes, and --end_point gives features. Drop one.")
    suffixes = feature_files.SUFFIXES if options.end_point else (".csv",)
    return loose_images.output_file(options.output_file, suffixes)


def _rows(encoder: Encoder, source: datasets.Source) -> Iterator[tuple[str, np.ndarray]]:
    with progress_bar("Predicting", source.num_examples, "image") as bar:
        for indices, rows in encoder.over(source):
            if not np.isfinite(rows).all():
                raise UserError(
                    "the model's output is not finite. inspect_checkpoint names the variables that "
                    "hold NaN. Use an earlier checkpoint."
                )
            yield from zip(map(source.name_of, indices), rows, strict=True)
            bar.update(len(indices))


def _report_classes(rows: Rows, classifier: Classifier, top_k: int, output: str | None) -> None:
    if not classifier.class_names:
        kind = (
            "ImageNet's labels.txt, or another" if classifier.num_classes in (1000, 1001) else "a"
        )
        log.info(
            "The classes have no names. Give --labels_file %s file with a line for each class, "
            "such as `0:daisy` or `daisy`, or put it beside the checkpoint as labels.txt.",
            kind,
        )
    with csv_files.writing(output, COLUMNS) if output else contextlib.nullcontext() as write:
        for file, logits in rows:
            weights = np.exp(logits - logits.max())
            probabilities = weights / weights.sum()
            lines = [file]
            for rank, label in enumerate(np.argsort(-logits, kind="stable")[:top_k], start=1):
                name = classifier.name_of(label)
                lines.append(f"  {probabilities[label]:7.2%}  {name}")
                if write:
                    write((file, rank, label, name, probabilities[label]))
            loose_images.show("\n".join(lines))
