"""How a run that was trained on captions alone reads frames, and the noise that prepares it.

A backbone's frames and sentences share a space, but lie apart in it. So a frame is replaced by a
mean of the training sentences that match it, which is like what the model saw. Decoding also
favours the single words that match the frames, since a sentence match misses rare objects.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from chex import Array

from gebc_jax.inputs import Frames
from input_pipeline.features.recipe import unit_rows
from whenwhat_core.nn.masking import masked_softmax

SENTENCE_MEMORY = "memory"  # the name under which runs store it with their weights

SHARPNESS = 4.0  # of the softmax over the sentences' standardised matches
# A word's bonus is its field's gain times the amount by which its standardised match exceeds the
# threshold. The subject's gain is lower, since it would otherwise be named after the activity.
WORD_GAINS, WORD_THRESHOLD = np.array([[1], [2], [2]], np.float32), 2.0
# The words of the subject, before and after are matched with the frames around these seconds.
FIELD_CENTRES, FIELD_REACHES = np.array([(0, 4), (-2, 1.5), (2, 1.5)], np.float32).T[..., None]
# The weights of other sentences that are added to a whole window, to each side and to each frame.
WINDOW_NOISE, SIDE_NOISE, FRAME_NOISE = 0.4, 0.7, 0.5


def _standardized(matches: Array) -> Array:
    return jax.nn.standardize(matches, epsilon=1e-12)


class SentenceMemory(NamedTuple):
    """The embeddings of the training sentences and words, centred and scaled to length 1."""

    sentences: Array  # [M, F]
    words: Array  # [U, F], with zeros for the ids that are no words
    mean_sentence: Array  # [F]

    @staticmethod
    def of(sentences: np.ndarray, words: np.ndarray, reserved: int) -> "SentenceMemory":
        def centred(rows: np.ndarray) -> np.ndarray:
            return unit_rows(rows - rows.mean(0, np.float32)).astype(np.float16)

        padded = np.pad(centred(words), ((reserved, 0), (0, 0)))
        return SentenceMemory(centred(sentences), padded, sentences.mean(0, np.float32))

    def project(self, frames: Frames) -> Frames:
        """Replaces each frame by a weighted mean of the sentences that match it."""
        sentences = self.sentences.astype(jnp.float32)
        matches = frames.features.astype(jnp.float32) @ sentences.T
        weights = jax.nn.softmax(SHARPNESS * _standardized(matches))
        return frames._replace(features=unit_rows(weights @ sentences))

    def word_bonus(self, frames: Frames, fields: Array) -> Array:
        """[B, C, U] what decoding adds to a caption's log probability for using each word."""
        distances = (frames.times[:, None] - FIELD_CENTRES) / FIELD_REACHES
        weights = masked_softmax(-jnp.square(distances) / 2, frames.mask[:, None])
        matches = weights @ frames.features.astype(jnp.float32) @ self.words.astype(jnp.float32).T
        bonus = WORD_GAINS * jax.nn.relu(_standardized(matches) - WORD_THRESHOLD)
        return jnp.take_along_axis(bonus, fields[..., None], axis=1)

    def add_noise(self, stand_ins: Frames, key: Array) -> Frames:
        """For training: the sentences that stand in for frames, mixed with others."""
        batch, length = stand_ins.mask.shape
        picks = jax.random.randint(key, (batch, 5 + length), 0, len(self.sentences))
        others = jnp.asarray(self.sentences)[picks].astype(jnp.float32)
        sides = (others[:, 1:3] + others[:, 3:5]) / 2**0.5
        noise = (
            WINDOW_NOISE * others[:, :1]
            + SIDE_NOISE * jnp.where(stand_ins.times[..., None] < 0, sides[:, :1], sides[:, 1:])
            + FRAME_NOISE * others[:, 5:]
        )
        own = unit_rows(stand_ins.features.astype(jnp.float32) - self.mean_sentence)
        return stand_ins._replace(features=unit_rows(own + noise))
