"""Pretrained networks that turn frames or text into features, loaded from published files."""
