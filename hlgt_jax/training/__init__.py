"""What trains and scores HLGT: its batches, its task for the training loop, and the metrics."""
