"""The layers that both models share."""
