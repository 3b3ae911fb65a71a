"""Stands in for the package `MinkowskiEngineBackend`."""
