"""SS3, the text classifier of Burdisso, Errecalde and Montes-y-Gómez (2019)."""

from lowtide.ss3.model import Model
from lowtide.ss3.values import Hyperparameters

__all__ = ["Hyperparameters", "Model"]
