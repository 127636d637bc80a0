"""What this project adds to the paper: pooling, sentence memory, consensus and detection."""
