"""Reads posts from the archives of X, Mastodon and Reddit, and from plain tables."""
