"""Kafka and Redis on this machine without Docker, and every quirk that comes with them."""
