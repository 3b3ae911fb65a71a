"""The blocks that MinkowskiEngine ships."""
