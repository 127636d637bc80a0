"""What the models share: layers, the training loop, the mesh and the run folder."""
