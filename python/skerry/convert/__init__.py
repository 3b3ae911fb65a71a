"""What `skerry convert` does: another project's model as one network, from points to results."""
