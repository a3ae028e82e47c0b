"""Daily-epoch behaviour features (Xu et al. 2021, section 4.2) as pure functions of samples."""

from .offline import compute_features
from .settings import FeatureSettings

__all__ = ["FeatureSettings", "compute_features"]
