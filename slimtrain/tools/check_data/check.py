"""From the flags to the report, the files and the exit status."""

import functools
import os
from collections.abc import Iterable, Sequence
from typing import Any

from slimtrain import console
from slimtrain.console import log
from slimtrain.datasets import checks
from slimtrain.datasets.splits import split_names
from slimtrain.flags.data_check import DataCheck, Samples, WrongLabels
from slimtrain.flags.segmentation import Augmentation
from slimtrain.report import wrong_labels_page
from slimtrain.storage import csv_files, files
from slimtrain.tools import any_data
from slimtrain.tools.check_data import sheet, summary, survey, wrong_labels

_WRONG_LABEL_FILES = "wrong_labels.csv", "wrong_labels.html"


def check(options: DataCheck) -> int:
    flags = Augmentation.declarations(), [*Samples.declarations(), *WrongLabels.declarations()]
    dataset = any_data.open_dataset(options, options.dataset_name, *flags)
    sources = dataset.every_split(options.splits, options.validation_fraction)
    sources = sorted(sources, key=lambda one: split_names.role(one.split) != split_names.TRAIN)
    groups = [dataset.named_groups(source) or () for source in sources]
    options.refuse(sorted(dataset.idle_flags), "on this data")
    if split_names.role(sources[0].split) not in split_names.HELD_OUT:
        checks.check_trainable(sources[0])
    backbone = wrong_labels.backbone(options, sources[0])
    view = sheet.viewer(options, sources[0], backbone)
    directory = files.normalize(options.output_dir)
    files.make_directory(directory)
    surveys = [survey.survey(source) for source in sources]
    problems = [*survey.problems(surveys), *survey.divided_groups(surveys, groups)]

    header = ["label", "class", *(one.split for one in surveys)]
    _write(os.path.join(directory, "classes.csv"), header, summary.class_rows(surveys))
    _write(os.path.join(directory, "problems.csv"), survey.Problem._fields, problems)
    written = ["classes.csv", "problems.csv"]
    if len(surveys[0].images):
        files.write(
            os.path.join(directory, "samples.png"), sheet.draw(surveys[0], view, options.seed)
        )
        written.append("samples.png")
    console.show(f"\n{summary.text(surveys, problems)}\n")
    if backbone:
        doubts = wrong_labels.find(backbone, dataset, source := sources[0])
        table, page = (os.path.join(directory, name) for name in _WRONG_LABEL_FILES)
        _write(table, wrong_labels.HEADER, wrong_labels.rows_of(doubts, source))
        name_of = functools.partial(survey.class_name, source)
        wrong_labels_page.write(
            page, doubts, source, name_of, dataset.root, backbone.options.model_name
        )
        written += _WRONG_LABEL_FILES
        console.show(f"{wrong_labels.text(doubts, source)}\n")
    log.info("Wrote to %s: %s.", directory, ", ".join(written))
    return int(any(problem.kind not in survey.HARMLESS for problem in problems))


def _write(path: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with csv_files.writing(path, header) as write_row:
        for row in rows:
            write_row(row)
