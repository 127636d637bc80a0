"""HLGT, the Hierarchical Local-Global Transformer: when does a sentence happen in a video?"""
