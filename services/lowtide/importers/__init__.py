"""Reads a study's files as events. `open_sources` is the way in; docs/files.md is the manual."""

from .base import ImportOptions, RefusedRow, Source
from .files import UnreadableFile
from .registry import open_sources

__all__ = ["ImportOptions", "RefusedRow", "Source", "UnreadableFile", "open_sources"]
