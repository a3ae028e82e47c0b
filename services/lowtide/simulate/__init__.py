"""A simulated study for the demo. Nobody in it is real, and it says nothing about accuracy."""

from lowtide.simulate.study import ZONE, simulate_study

__all__ = ["ZONE", "simulate_study"]
