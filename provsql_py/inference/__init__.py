"""From a model to its posterior. `routes` lists the methods in the order they are tried."""
