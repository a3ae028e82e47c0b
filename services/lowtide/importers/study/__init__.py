"""Reads a study's own files: labels, texts to train on, and the cells of feature tables."""
