"""Runs a model over a dataset, and computes metrics from its predictions."""

from slimtrain.evaluation.class_scores import ClassifierScorer, ClassifierScores
from slimtrain.evaluation.inference import Inference
from slimtrain.evaluation.means import Mean
from slimtrain.evaluation.one_pass import Pass
from slimtrain.evaluation.retrieval import score_retrieval

__all__ = [
    "ClassifierScorer",
    "ClassifierScores",
    "Inference",
    "Mean",
    "Pass",
    "score_retrieval",
]
