"""The layers from a detector's maps to its boxes."""
