"""`report.html`: an evaluation as one page, which needs no other file, no network and no script."""

from slimtrain.report.classification import write_classification
from slimtrain.report.page import FILE_NAME, Subject
from slimtrain.report.segmentation import Overlays, write_segmentation

__all__ = ["FILE_NAME", "Overlays", "Subject", "write_classification", "write_segmentation"]
