"""What answers questions with a trained run, or with a backbone and no training."""
