"""From files to batches: annotations, features, text, the prepared store and the demo world."""
