"""Meta-training and evaluation. Only this package adds the task axis and knows of devices."""

from kernmeta.training.evaluation import Evaluation, evaluate
from kernmeta.training.loop import train, train_many
from kernmeta.training.runs import History, Plan, Run, Trained

__all__ = ["Evaluation", "History", "Plan", "Run", "Trained", "evaluate", "train", "train_many"]
