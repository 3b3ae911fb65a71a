"""PyG's layers, on the pattern ops."""
