"""The Dual-Stream Transformer: what changed at an event boundary?"""
