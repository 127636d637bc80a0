"""The device mesh, many hosts, compilation and the sharded optimiser."""
