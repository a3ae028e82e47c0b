"""Polls the MySQL database that AWARE's phones upload to."""
