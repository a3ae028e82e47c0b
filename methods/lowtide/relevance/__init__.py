"""Behaviour models: classification by relevance (Xu et al. 2021, section 3.1), and by levels.

For relevance, a person is compared, feature by feature and day by day, with people whose label is
known. Those whose days rise and fall with theirs, or against theirs, weigh most in the prediction.
"""

from lowtide.relevance.base import Classifier, Contribution, Prediction, Vote
from lowtide.relevance.classifier import RelevanceClassifier
from lowtide.relevance.cohort import Cohort
from lowtide.relevance.levels import LevelsClassifier

__all__ = [
    "MODELS",
    "Cohort",
    "Contribution",
    "LevelsClassifier",
    "Prediction",
    "RelevanceClassifier",
    "Vote",
]

MODELS: dict[str, type[Classifier]] = {"relevance": RelevanceClassifier, "levels": LevelsClassifier}
"""The behaviour models, by the name that study files, scores and alerts use."""
