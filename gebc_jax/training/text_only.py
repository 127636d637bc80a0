"""Training on captions alone, with no videos.

The embedding of "subject + status" stands in for the frames on that side of a boundary. The trained
run reads real frames through a `SentenceMemory`.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from jax import Array

from gebc_jax.config import CaptionDataConfig
from gebc_jax.extensions.sentence_memory import SENTENCE_MEMORY, SentenceMemory
from gebc_jax.inputs import END, Windows
from gebc_jax.training.dataset import CaptionDataset
from gebc_jax.training.preprocessing import caption_words
from gebc_jax.training.task import CaptioningTask
from input_pipeline.annotations.boundaries import MARKERS, Boundary
from input_pipeline.features.collection import DEFAULT_BACKBONE, DEFAULT_STEP
from input_pipeline.features.recipe import Recipe, Stream
from input_pipeline.features.video_set import VideoSet
from input_pipeline.text.embedding_cache import cached_embeddings
from input_pipeline.text.vocabulary import Vocabulary, join_words
from whenwhat_core.backbones.families import weights_id
from whenwhat_core.backbones.text_encoder import text_encoder
from whenwhat_core.errors import InputError
from whenwhat_core.training.task import Params

SIDE_ROWS = 5  # the rows on each side of a boundary
# One training boundary in this many takes its before from another video. Many changes in real
# videos are cuts, where each status must follow its own side.
CUT_EVERY = 4


def text_recipe(data: CaptionDataConfig) -> Recipe:
    """The recipe of the frames that the run will read, which share a space with its sentences."""
    backbone = data.backbone or DEFAULT_BACKBONE
    width = text_encoder(backbone).embedding_width
    stream = Stream("features", width, backbone, weights_id(backbone))
    return Recipe((stream,), data.step or DEFAULT_STEP, normalize=True)


def embed(texts: Sequence[str], recipe: Recipe) -> np.ndarray:
    return cached_embeddings(text_encoder(recipe.streams[0].backbone), texts)


def words_of(boundary: Boundary) -> list[str]:
    return [word for text in boundary.captions or () for word in caption_words(text)]


def most_telling(boundaries: Sequence[Boundary], per_video: int) -> list[Boundary]:
    """Each video's boundaries with the rarest words, since those tell the videos apart.

    One whose subject comes or goes is left out: no sentence stands for absence.
    """
    videos: dict[str, list[Boundary]] = {}
    for boundary in boundaries:
        if boundary.captions and not any(text.strip() in MARKERS for text in boundary.captions):
            videos.setdefault(boundary.video, []).append(boundary)
    if not videos:
        raise InputError("With no features, captions stand in for them, but there are none.")
    words = {boundary.id: words_of(boundary) for own in videos.values() for boundary in own}
    uses = Counter(w for own in videos.values() for w in {w for b in own for w in words[b.id]})

    def rarity(boundary: Boundary) -> float:
        own = words[boundary.id]  # a word that only one video has is often a typing error
        total = math.fsum(math.log(len(videos) / uses[w]) for w in set(own) if uses[w] > 1)
        return total / math.sqrt(len(own) or 1)

    ranked = (sorted(own, key=rarity, reverse=True) for own in videos.values())
    return [boundary for own in ranked for boundary in own[:per_video]]


class _RepeatedEmbeddings:
    """Each boundary's two embeddings, as a video of its own."""

    def __init__(self, embeddings: np.ndarray) -> None:
        self._embeddings = embeddings
        self.lengths = self.source_rows = np.full(len(embeddings), 2 * SIDE_ROWS)

    def __getitem__(self, video: int) -> np.ndarray:
        return self._embeddings[video].repeat(SIDE_ROWS, axis=0)


class StandIns(NamedTuple):
    boundaries: list[Boundary]  # each in a video of its own
    videos: VideoSet


def stand_ins(boundaries: Sequence[Boundary], recipe: Recipe, *, with_cuts: bool) -> StandIns:
    """Makes a short video of sentence embeddings for each boundary."""
    boundaries, rng = sorted(boundaries, key=lambda each: each.id), np.random.default_rng(0)
    captions = np.array([boundary.captions for boundary in boundaries], object)
    sentences = [
        join_words(caption_words(f"{subject} {status}"))
        for subject, *statuses in captions
        for status in statuses
    ]
    embeddings = embed(sentences, recipe).reshape(len(boundaries), 2, -1).copy()
    if with_cuts:
        cut = rng.permutation(len(boundaries))[::CUT_EVERY]
        other = np.roll(cut, 1)
        captions[cut, 1], embeddings[cut, 0] = captions[other, 1], embeddings[other, 0]
    # Anywhere between the last row before and the first row after.
    times = ((SIDE_ROWS - rng.uniform(0.05, 0.95, len(boundaries))) * recipe.step).tolist()
    duration = 2 * SIDE_ROWS * recipe.step
    placed = [
        msgspec.structs.replace(
            b, video=b.id, time=time, previous=0, next=duration, captions=(*own,), duration=duration
        )
        for b, time, own in zip(boundaries, times, captions, strict=True)
    ]
    durations = dict.fromkeys((boundary.id for boundary in placed), duration)
    return StandIns(placed, VideoSet(durations, _RepeatedEmbeddings(embeddings), recipe))


def sentence_memory(training: CaptionDataset, vocabulary: Vocabulary, recipe: Recipe) -> Params:
    """The collection of weights that holds the training sentences and the vocabulary's words."""
    words = embed(vocabulary.words[END + 1 :], recipe)
    sentences = training.some_rows("features", per_video=2)
    return {SENTENCE_MEMORY: SentenceMemory.of(sentences, words, END + 1)._asdict()}


class TextOnlyTask(CaptioningTask):
    """Trains on noisy sentence embeddings, and predicts from frames that it projects onto them."""

    @property
    def whitened(self) -> tuple[str, ...]:
        return ()  # the memory's sentences are centred already

    def model_inputs(self, params: Params, windows: Windows, key: Array | None = None) -> Windows:
        memory, frames = SentenceMemory(**params[SENTENCE_MEMORY]), windows.frames["features"]
        frames = memory.project(frames) if key is None else memory.add_noise(frames, key)
        return windows._replace(frames={"features": frames})

    def word_bonus(self, params: Params, windows: Windows) -> Array:
        memory = SentenceMemory(**params[SENTENCE_MEMORY])
        return memory.word_bonus(windows.frames["features"], windows.fields)
