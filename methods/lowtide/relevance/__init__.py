"""Classification by behavioural relevance (Xu et al. 2021, section 3.1).

A person is compared, feature by feature and day by day, with people whose label is known. Those
whose days rise and fall with theirs, or against theirs, weigh most in the prediction.
"""

from lowtide.relevance.classifier import Prediction, RelevanceClassifier, Vote
from lowtide.relevance.cohort import Cohort

__all__ = ["Cohort", "Prediction", "RelevanceClassifier", "Vote"]
