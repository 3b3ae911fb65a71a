"""What `skerry convert` does: one network, from points to boxes, of another project's model."""
