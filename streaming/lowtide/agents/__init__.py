"""The worker: Faust agents that fold batches of events into Redis, and the outbox's relay."""
