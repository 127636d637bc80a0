"""Finding, naming and decoding videos, and extracting their features."""
