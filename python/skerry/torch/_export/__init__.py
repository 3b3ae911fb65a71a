"""Records one call of a model as a `Network`."""
