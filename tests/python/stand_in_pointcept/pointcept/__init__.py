"""As much of Pointcept's interface as `skerry convert` uses, with a small transformer."""
