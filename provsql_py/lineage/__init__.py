"""Uncertain rows: rewriting queries, and the probability and explanation of their answers."""
