"""Vocabularies, word vectors and text encoders."""
