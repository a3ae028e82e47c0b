"""A simulated study for the demo. Nobody in it is real, and it says nothing about accuracy."""

from .study import ZONE, later_posts, simulate_study

__all__ = ["ZONE", "later_posts", "simulate_study"]
