"""Predictions in the Moment-DETR form: one JSON object a line."""

from typing import Annotated

import msgspec

from input_pipeline.annotations.sentences import Seconds

# Start, end and score. Without scores, windows rank in the order given.
Window = Annotated[tuple[Seconds, ...], msgspec.Meta(min_length=2, max_length=3)]


class Prediction(msgspec.Struct, kw_only=True, omit_defaults=True):
    qid: int | str
    vid: str | int | None = None
    query: str | None = None
    pred_relevant_windows: list[Window]
    presence: float | None = None  # the probability that it happens in this video at all
    pred_saliency_scores: list[Seconds] | None = None  # for each of QVHighlights' clips


def submission(split: str, predictions: list[Prediction]) -> tuple[str, bytes]:
    """A file of QVHighlights' submission."""
    return f"hl_{split}_submission.jsonl", msgspec.json.Encoder().encode_lines(predictions)
