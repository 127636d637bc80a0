"""Files, paths and the limits on input."""
