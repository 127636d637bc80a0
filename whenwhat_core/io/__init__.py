"""Files, paths, buckets, the limits on input, and the cache with its one catalogue."""
