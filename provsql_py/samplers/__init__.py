"""Monte Carlo methods over a `Target`, and the diagnostics that judge them."""
