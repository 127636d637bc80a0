"""The settings of the model and of its loss."""

import dataclasses
from typing import Annotated, Literal

import msgspec

from whenwhat_core.config import Count, Fraction, Size, Weight


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """`config.model`. "Table" refers to the paper's tables of ablations."""

    width: Size = 32
    heads: Size = 4
    # Width inside a feed-forward network, as a multiple of `width`.
    expansion: Size = 2
    dropout: Fraction = 0.3
    # Dropout on the features and on the word vectors.
    feature_dropout: Fraction = 0.75
    word_dropout: Fraction = 0.3
    # Initial size of each residual branch. When it is small, the model starts out shallow.
    branch_scale: Weight = 0.1
    # Adds an encoder's output, at a learned scale that starts small, to its input.
    skip: bool = True
    # A video with more rows is averaged down to this many; None keeps every row.
    max_rows: Size | None = None
    # Attention reaches over chapters of this many rows, so the cost is linear in a video's length.
    chapter: Size = 128
    # Subtracts the video's mean row, and adds a motion cue from each row's neighbours.
    centre: bool = True
    # With `centre`, training adds this much of another video's rows, or takes it away.
    blend: Weight = 0.7
    # Rows in a clip and words in a phrase, and the distance from one's start to the next.
    clip_length: Size = 8
    clip_stride: Size = 8
    phrase_length: Size = 4
    phrase_stride: Size = 4
    # Table IV: the clip and phrase level, and the level of the whole video and sentence.
    local_level: bool = True
    global_level: bool = True
    # Table VI.
    temporal_layers: Count = 1
    global_local_layers: Count = 1
    decoder_layers: Count = 1
    # The head, which makes the segment queries and reads spans from them (Table VII).
    # "dense": a query for each row, scaled by the sentence. "anchored": learned queries that each
    # own a span of the video. "learned": `slots` free learned queries. "none": the video's clips.
    # For sentences and features that share a pretrained space, "formula" only refits a few weights,
    # and "matching" also adapts the match and trains a correction. None in a config chooses between
    # those by the number of sentences, or else "dense".
    queries: str = "dense"
    slots: Size = 10
    # With anchored queries: the shortest anchor as a share of the video, and how many lengths
    # there are from that to the whole video.
    shortest_anchor: Annotated[float, msgspec.Meta(ge=0.001, lt=1)] = 1 / 16
    anchor_lengths: Size = 7
    # Table VIII: whether the local and the global level share these weights.
    share_temporal: bool = True
    share_fusion: bool = True
    # What the decoder attends to. "pooled" is only the vectors of Eqs. 12 and 13.
    memory: Literal["tokens", "pooled"] = "tokens"
    # The weight of what the model learned from the video. The dense head adds it to the sentence's
    # prior, so 0 is video-blind, and training may double the weight if that is better on val. The
    # matching head adds it to the formula. None in a config is 0.5 for the one and 1 for the other.
    evidence_weight: Weight = 0.5

    def __post_init__(self) -> None:
        if self.width % self.heads or self.width % 2:
            raise ValueError("`width` must be even and a multiple of `heads`")
        if self.clip_length % self.clip_stride or self.phrase_length % self.phrase_stride:
            raise ValueError("a clip's or phrase's length must be a multiple of its stride")


@dataclasses.dataclass(frozen=True, kw_only=True)
class LossConfig:
    """`config.loss`."""

    # Table IX: Eq. 21 ("exp_cos") and its rivals. The paper's L1 is squared, which makes it "l2";
    # "l1" is not squared. Table IV's models i to iv have "none".
    cycle: Literal["exp_cos", "cos", "l1", "l2", "none"] = "exp_cos"
    cycle_weight: Weight = 0.02
    # Table IV. Off, the boundaries are trained by their L1 distance alone.
    boundary: bool = True
    # Eq. 22's lambda_l1 and lambda_IoU, and Eq. 23's lambda_f.
    l1_weight: Weight = 0.8
    iou_weight: Weight = 0.5
    boundary_weight: Weight = 1.0
    # With dense or anchored queries: the target over spans is softmax(sharpness x generalised IoU).
    sharpness: Weight = 12.0
    relevance_weight: Weight = 1.0
    # With dense queries: telling a sentence's own video from the others in its pack.
    presence_weight: Weight = 1.0
