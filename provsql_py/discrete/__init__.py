"""Exact inference on finite discrete models: factor graphs and junction trees."""
