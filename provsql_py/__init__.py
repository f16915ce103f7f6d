"""Probabilistic provenance circuits and Bayesian inference inside PostgreSQL."""

__version__ = "0.1.0"
