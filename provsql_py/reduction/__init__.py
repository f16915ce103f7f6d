"""Integrating variables out of a model, and recovering them for readouts."""
