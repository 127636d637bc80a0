"""Searching many videos: the library, its index, ranking, and results as files and clips."""
