"""Using trained captioners on videos."""
