"""Speed-ups for a CPU. They change no result, and are inactive on any other device."""
