"""Learning from hundreds of labels which rows match: a matrix on the sentence's embedding.

The rows stay as they are, so an index that was made with no training serves the adapted match too.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import optax
import scipy.special

from hlgt_jax.training.refitting import Label
from input_pipeline.features.recipe import unit_rows

# A step changes each entry of the matrix by about this much, divided by the scale of the logits.
STEP = 0.015
MOST_STEPS, PATIENCE = 60, 8
OTHER_ROWS = 128  # from other videos, which compete with a video's own in each step
MOST_ROWS = 200_000  # that are held in memory
VIDEO_ROWS = 2048  # A longer video has only evenly spaced rows.


class _Video(NamedTuple):
    rows: np.ndarray  # [T, F] without repeats
    sentences: np.ndarray  # [S, F]
    inside: np.ndarray  # [S, T] whether the row is in one of the sentence's true spans


def _videos(labels: Sequence[Label], columns: np.ndarray) -> Iterator[_Video]:
    held = 0
    for _, group in itertools.groupby(sorted(labels, key=lambda x: x.video), lambda x: x.video):
        first, *_ = own = [*group]
        kept = np.arange(0, len(first.rows), len(first.rows) // VIDEO_ROWS + 1)
        times = (kept + 0.5) * first.seconds / len(first.rows)
        inside = np.array(
            [((x.spans[:, :1] < times) & (times < x.spans[:, 1:])).any(0) for x in own]
        )
        rows = unit_rows(first.rows[kept].astype(np.float32))[:, columns]
        starts = np.flatnonzero(np.r_[True, np.abs(np.diff(rows, axis=0)).max(1) > 1e-3])
        inside = np.logical_or.reduceat(inside, starts, axis=1)
        sentences = np.array([x.embedding for x in own])
        if (usable := inside.any(1)).any():
            yield _Video(rows[starts], unit_rows(sentences)[usable][:, columns], inside[usable])
        if (held := held + len(starts)) > MOST_ROWS:
            return


def _mean_reciprocal_rank(videos: Sequence[_Video], matrix: np.ndarray) -> float:
    ranks = []
    for rows, sentences, inside in videos:
        match = sentences @ matrix @ rows.T
        ranks += [*((match >= match.max(1, where=inside, initial=-np.inf)[:, None]).sum(1))]
    return float(np.mean(np.reciprocal(ranks, dtype=float)))


def _gradient(video: _Video, others: np.ndarray, matrix: np.ndarray, scale: float) -> np.ndarray:
    """Of the log loss that a softmax over its rows and the others falls inside the true spans."""
    rows = np.vstack([video.rows, others])
    logits = scale * video.sentences @ matrix @ rows.T
    inside = np.pad(video.inside, [(0, 0), (0, len(others))])
    target = scipy.special.softmax(np.where(inside, logits, -np.inf), axis=1)
    return (scipy.special.softmax(logits, axis=1) - target) @ rows


def _true_match(videos: Sequence[_Video], matrix: np.ndarray) -> float:
    """The mean, over sentences, of the best match inside their true spans."""
    best = [(v.sentences @ matrix @ v.rows.T).max(1, where=v.inside, initial=-1) for v in videos]
    return float(np.concatenate(best).mean())


def fit_adapter(train: Sequence[Label], val: Sequence[Label], scale: float) -> np.ndarray:
    """[F, F]. It starts as the identity, and stops at the step that ranks val's rows best.

    `scale` turns a cosine into a logit.
    """
    used = np.abs([label.embedding for label in train[:100]]).max(0)
    whole, columns = np.eye(len(used), dtype=np.float32), np.flatnonzero(used)
    videos, held_out = [*_videos(train, columns)], [*_videos(val, columns)]
    if not (videos and held_out):
        return whole
    pool, rng = np.vstack([video.rows for video in videos]), np.random.default_rng(0)
    sentences = np.vstack([video.sentences for video in videos])
    optimizer = optax.adam(STEP / scale, b2=0.99)
    matrix = best = identity = np.eye(len(columns), dtype=np.float32)
    state, best_rank, waited = optimizer.init(matrix), _mean_reciprocal_rank(held_out, matrix), 0
    for _ in range(MOST_STEPS):
        errors = [
            _gradient(video, pool[rng.integers(len(pool), size=OTHER_ROWS)], matrix, scale)
            for video in videos
        ]
        update, state = optimizer.update(sentences.T @ np.vstack(errors), state)
        matrix, waited = matrix + np.asarray(update), waited + 1
        if (rank := _mean_reciprocal_rank(held_out, matrix)) > best_rank:
            best, best_rank, waited = matrix, rank, 0
        if waited == PATIENCE:
            break
    # The true rows match as well as before on average, so that a score keeps its meaning.
    before, after = (_true_match(held_out, each) for each in (identity, best))
    whole[np.ix_(columns, columns)] = best * (before / after if min(before, after) > 0 else 1)
    return whole
