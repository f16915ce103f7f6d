"""How much each observation moved an answer."""
