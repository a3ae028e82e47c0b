"""Polls a REDCap project for questionnaires and enrolments."""

from .polling import Redcap

__all__ = ["Redcap"]
