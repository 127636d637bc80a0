"""The run folder: its manifest, checkpoints, weights and history."""
