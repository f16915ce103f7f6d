"""From a model to the target of a sampler: coordinates, a traced density, and the way back."""
