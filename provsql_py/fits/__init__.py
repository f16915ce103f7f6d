"""Posteriors kept inside a value, and continued when evidence is added."""
