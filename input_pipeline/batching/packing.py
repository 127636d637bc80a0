"""Packing sentences with their videos into examples of one shape.

A *pack* has room for a few videos and a few more sentences. A video's sentences are cut into
*pieces*, and each piece takes one video slot. Which sizes share a pack is settled once, so every
epoch has the same number of packs; which videos and sentences fill them is drawn for each epoch.

    videos     [ A     | B | C     | - ]
    sentences  [ a a a | b | c c c | - ]
"""

import math
from collections import Counter

import numpy as np


class Packing:
    def __init__(self, videos: np.ndarray, *, capacity: int, per_video: int) -> None:
        """`videos` numbers each sentence's video; a piece has at most `per_video` sentences."""
        self._videos = videos
        self.capacity = capacity
        most = min(per_video, capacity)
        sizes = []
        for count in np.bincount(videos):
            sizes += [most] * (count // most) + [count % most]
        self._sizes = np.array([size for size in sizes if size])
        # Rounding down leaves sentence slots empty and rounding up video slots: take the nearer.
        self.slots = max(1, math.floor(capacity / self._sizes.mean() + 0.7))
        self._plan = _plan(Counter(self._sizes.tolist()), self.slots, capacity)

    def __len__(self) -> int:
        return len(self._plan)

    def arrange(self, rng: np.random.Generator | None) -> np.ndarray:
        """[packs, capacity, 2]: each place's sentence and video slot, or -1 where it is empty."""

        def order(keys: np.ndarray) -> np.ndarray:
            """Sorts by `keys`, and at random among equals."""
            ties = np.arange(len(keys)) if rng is None else rng.random(len(keys))
            return np.lexsort((ties, keys))

        packs, slots = np.nonzero(self._plan)
        sizes = self._plan[packs, slots]
        pieces = np.empty_like(sizes)
        pieces[np.argsort(sizes, kind="stable")] = order(self._sizes)
        piece_starts = np.cumsum(self._sizes) - self._sizes
        place_starts = (np.cumsum(self._plan, axis=1) - self._plan)[packs, slots]

        owner = np.repeat(np.arange(len(sizes)), sizes)
        offset = np.arange(len(owner)) - (np.cumsum(sizes) - sizes)[owner]
        sentences = order(self._videos)[piece_starts[pieces][owner] + offset]
        indices = np.full((len(self), self.capacity, 2), -1)
        indices[packs[owner], place_starts[owner] + offset] = np.stack(
            [sentences, slots[owner]], -1
        )
        return indices if rng is None else rng.permutation(indices)


def _plan(pieces: Counter[int], slots: int, capacity: int) -> np.ndarray:
    """[packs, slots]: the size of the piece in each slot, or 0.

    Each slot takes the largest piece that leaves room to fill the others, so that large pieces
    meet small ones and neither kind of slot runs out long before the other.
    """
    plan = []
    while pieces:
        pack = [0] * slots
        for slot in range(slots):
            room = capacity - sum(pack)
            fitting = [size for size in pieces if size <= room]
            if not fitting:
                break
            reserve = min(fitting) * (slots - slot - 1)
            pack[slot] = max([size for size in fitting if size + reserve <= room] or fitting)
            pieces -= Counter([pack[slot]])
        plan.append(pack)
    return np.array(plan)
