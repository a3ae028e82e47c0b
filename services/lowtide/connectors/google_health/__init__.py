"""Steps, sleep and heart rate from the Google Health API v4."""

from .polling import GoogleHealth

__all__ = ["GoogleHealth"]
