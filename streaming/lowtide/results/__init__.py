"""What a study has found, read from Redis: features, scores, rankings, alerts and reviews."""
