"""Wire formats: every message on a Lowtide topic, and where it goes."""
