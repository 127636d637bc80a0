"""How backbones run on a CPU."""

# Bytes of prepared pictures in a batch. A CPU is fastest when they stay in its cache.
BATCH_BYTES_ON_CPU = 4 * 224 * 224 * 3
