"""Runs a whole study on this machine, with its own Kafka and Redis: `demo`, `replay` and `up`."""
