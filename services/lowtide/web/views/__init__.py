"""Reads from Redis what the console's pages and the report show. It knows nothing of HTTP."""
