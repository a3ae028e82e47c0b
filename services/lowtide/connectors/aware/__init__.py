"""Polls the MySQL database that AWARE's phones upload to."""

from .polling import Aware

__all__ = ["Aware"]
