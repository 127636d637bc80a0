"""Videos of plain colours, for the backbone of `write_colour_backbone`."""

import numpy as np

from input_pipeline.video.clips import write_video

COLOURS = {"r": (250, 0, 0), "g": (0, 250, 0), "b": (0, 0, 250), "y": (250, 250, 0)}


def write_colours(path, seconds):
    """A second for each letter."""
    colours = np.array([COLOURS[letter] for letter in seconds], np.uint8)
    write_video(path, np.tile(colours[:, None, None], (1, 32, 32, 1)), 1)
    return path


def add_video(path, seed, seconds=12):
    """A random colour for every four seconds."""
    colours = np.random.default_rng(seed).integers(0, 256, (seconds // 4, 1, 1, 3), np.uint8)
    write_video(path, np.tile(colours, (1, 32, 32, 1)).repeat(4, 0), 1)
