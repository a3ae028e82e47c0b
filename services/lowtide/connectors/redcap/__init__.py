"""Polls a REDCap project for questionnaires and enrolments."""
