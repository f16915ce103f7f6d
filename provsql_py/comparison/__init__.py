"""Marginal likelihoods, Bayes factors and cross-validation."""
