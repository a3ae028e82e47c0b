"""Reads a study's own files: rosters, labels, REDCap's exports and texts to train on."""
