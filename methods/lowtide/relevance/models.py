"""The behaviour models, by the name that study files, scores and alerts use."""

from lowtide.relevance.base import Classifier
from lowtide.relevance.classifier import RelevanceClassifier
from lowtide.relevance.levels import LevelsClassifier

MODELS: dict[str, type[Classifier]] = {"relevance": RelevanceClassifier, "levels": LevelsClassifier}
