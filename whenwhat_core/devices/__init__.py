"""The device mesh, many hosts, compilation, and stopping on a signal."""
