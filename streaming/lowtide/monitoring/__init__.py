"""Metrics, health and logs. docs/operations.md describes them."""
