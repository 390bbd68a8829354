"""Tasks, and the four things that are done with any of them: train, evaluate, predict, export."""

from slimtrain.tasks.answers import Answer, Ranking, Values
from slimtrain.tasks.calls import compare, evaluate, export, load, predict, train
from slimtrain.tasks.class_task import ClassTask
from slimtrain.tasks.option_sources import OptionSources, Setting
from slimtrain.tasks.registry import register
from slimtrain.tasks.scores import Metric, Scores
from slimtrain.tasks.task import Task, TrainingRun
from slimtrain.tasks.updates import optimizer, schedule
from slimtrain.tasks.verbs.compare import Compared
from slimtrain.tasks.verbs.evaluate import Evaluated
from slimtrain.tasks.verbs.train import Trained
from slimtrain.tasks.weights import Weights

__all__ = [
    "Answer",
    "ClassTask",
    "Compared",
    "Evaluated",
    "Metric",
    "OptionSources",
    "Ranking",
    "Scores",
    "Setting",
    "Task",
    "Trained",
    "TrainingRun",
    "Values",
    "Weights",
    "compare",
    "evaluate",
    "export",
    "load",
    "optimizer",
    "predict",
    "register",
    "schedule",
    "train",
]
