"""Searching the heads of branches for text or a pattern, with no index."""
