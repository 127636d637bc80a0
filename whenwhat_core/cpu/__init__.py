"""Speed-ups for a CPU. Only `int8` changes a result. All are inactive on any other device."""
