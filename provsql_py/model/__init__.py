"""From a circuit to a model: its variables, its likelihood terms and its independent parts."""
