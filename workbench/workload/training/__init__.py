"""One iteration of training a transformer, as a graph. docs/training.md derives every count."""

from workbench.workload.training.shape import ModelShape
from workbench.workload.training.step import TrainingStep, training_step

__all__ = ["ModelShape", "TrainingStep", "training_step"]
