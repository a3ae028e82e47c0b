"""Steps, sleep and heart rate from the Google Health API v4."""
