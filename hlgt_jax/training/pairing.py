"""Choosing a run's text encoder, and finding the stream of features that shares its space."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hlgt_jax.training.words import TokenFeatures
from input_pipeline.annotations.sentences import Sentence
from input_pipeline.features.recipe import Recipe
from input_pipeline.features.video_set import VideoSet
from input_pipeline.text.encoders import encoder_of
from whenwhat_core.backbones.families import has_text_tower
from whenwhat_core.errors import InputError

logger = logging.getLogger(__name__)

SAMPLED_SENTENCES = 300
# Sentences must match their spans better than their whole videos by this many standard errors.
SIGNIFICANCE = 3.0


def own_text_tower(features: Recipe) -> str:
    """The first of the features' backbones that has a text tower, or ""."""
    for backbone in filter(None, (stream.backbone for stream in features.streams)):
        try:
            if has_text_tower(backbone):
                return backbone
        except InputError as error:  # features can be trained on without their backbone
            logger.warning("Not using a text tower of %s: %s", backbone, error)
    return ""


def matches_its_spans(
    sentences: Sequence[Sentence], words: TokenFeatures, videos: VideoSet
) -> bool:
    """A t-test of whether the sentences' embeddings are in the space of the videos' rows."""
    numbers, gains = {video: number for number, video in enumerate(videos.ids)}, []
    for index in range(0, len(sentences), len(sentences) // SAMPLED_SENTENCES + 1):
        video, spans = numbers[sentences[index].video], np.reshape(sentences[index].spans, (-1, 2))
        embedding = np.asarray(words.for_formula(index).embeddings)[0]
        match = videos.take(video).astype(np.float32) @ embedding
        times = (np.arange(len(match))[:, None] + 0.5) * videos.extents[video] / len(match)
        if (inside := ((spans[:, 0] <= times) & (times <= spans[:, 1])).any(1)).any():
            gains.append((match[inside].mean() - match.mean()) / (match.std() + 1e-9))
    return len(gains) > 2 and bool(
        np.mean(gains) * len(gains) ** 0.5 > SIGNIFICANCE * np.std(gains)
    )


class MatchScales(NamedTuple):
    """What turns a backbone's cosine into a logit: a scale and a threshold for each question.

    The logit is scale x (cosine - threshold).
    """

    detection: tuple[float, float]  # Does this row show the sentence? It starts from even odds.
    score: tuple[float, float]  # How strong a match is this, on the scale that people are shown?
    # One picture may match by chance, so it is averaged with its neighbours. Speech is not.
    are_pictures: bool = True


def match_scales(text: Recipe) -> MatchScales:
    encoder = encoder_of(text) if text.streams[0].backbone else None
    if encoder and (scale := encoder.logit_scale) and (bias := encoder.logit_bias):
        # SigLIP's own logit is for one caption among thousands.
        return MatchScales((scale, (-5 - bias) / scale), (0.38 * scale, (-2.25 - bias) / scale))
    if encoder and not encoder.logit_scale:  # a sentence encoder
        return MatchScales((15.0, 0.35), (7.0, 0.62), are_pictures=False)
    return MatchScales((50.0, 0.24), (35.0, 0.275))  # CLIP, and files of text features
