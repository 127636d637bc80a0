"""Finding the boundaries in a video, which the paper takes as given."""
