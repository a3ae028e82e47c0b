"""A two-layer bidirectional LSTM of 16 units, with each person's days as one sequence."""

from __future__ import annotations

import numpy as np

from lowtide.relevance.base import Flags
from lowtide.relevance.baselines.inputs import scaled
from lowtide.relevance.cohort import Cohort

_UNITS = 16
_STEPS = 30
_LEARNING_RATE = 0.01


def lstm(training: Cohort, positive: Flags, test: Cohort) -> Flags:
    """Classify from the last layer's two final states."""
    import torch  # An optional extra.

    known, new = (torch.tensor(days).float() for days in scaled(training.values, test.values))
    torch.manual_seed(0)
    layers = torch.nn.LSTM(known.shape[2], _UNITS, 2, batch_first=True, bidirectional=True)
    head = torch.nn.Linear(2 * _UNITS, 1)

    def logits(days: torch.Tensor) -> torch.Tensor:
        _, (final, _) = layers(days)
        scores: torch.Tensor = head(torch.cat([final[-2], final[-1]], dim=1))[:, 0]
        return scores

    optimiser = torch.optim.Adam([*layers.parameters(), *head.parameters()], _LEARNING_RATE)
    loss, truth = torch.nn.BCEWithLogitsLoss(), torch.tensor(positive).float()
    for _ in range(_STEPS):
        optimiser.zero_grad()
        loss(logits(known), truth).backward()
        optimiser.step()
    return np.array((logits(new) > 0).tolist())
