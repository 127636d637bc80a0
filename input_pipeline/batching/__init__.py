"""Packing, padding and loading batches."""
