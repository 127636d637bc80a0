"""Recall, mean IoU and mAP, in float64 since an IoU often lands exactly on a threshold."""

from collections.abc import Sequence

import numpy as np

from hlgt_jax.predictions import Prediction
from input_pipeline import audit
from input_pipeline.annotations import Sentence
from input_pipeline.video_ids import bare
from whenwhat_core.errors import InputError

RECALL_THRESHOLDS = (0.1, 0.3, 0.5, 0.7)
MAP_THRESHOLDS = np.arange(50, 100, 5) / 100
MAP_WINDOWS = 10


def iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """[..., 2] x [..., 2] -> [...]. An empty or reversed span overlaps nothing."""
    overlap = np.minimum(a[..., 1], b[..., 1]) - np.maximum(a[..., 0], b[..., 0])
    hull = np.maximum(a[..., 1], b[..., 1]) - np.minimum(a[..., 0], b[..., 0])
    return np.divide(overlap, hull, out=np.zeros_like(overlap), where=overlap > 0)


def stack(rows: Sequence[Sequence[Sequence[float]]], count: int, width: int) -> np.ndarray:
    """Lists of spans -> [rows, count, width], cut or filled with zeros."""
    blank = (0.0,) * width
    flat: list[float] = []
    for row in rows:
        for span in row[:count]:
            flat += span if len(span) == width else (*span, *blank)[:width]
        flat += blank * (count - len(row))
    return np.array(flat, np.float64).reshape(len(rows), count, width)


def average_precision(overlaps: np.ndarray, truths: np.ndarray, strict: bool) -> np.ndarray:
    """overlaps [S, K, G], best window first, and the counts of true spans [S] -> [thresholds, S].

    A window takes the true span that it overlaps most among those that are not yet taken.
    """
    thresholds = MAP_THRESHOLDS[:, None]
    free = np.ones((len(thresholds), len(overlaps), overlaps.shape[2]), bool)
    found = []
    for window in overlaps.swapaxes(0, 1):
        available = np.where(free, window, 0)
        hit = available.max(-1) > thresholds if strict else available.max(-1) >= thresholds
        taken = available.argmax(-1)[..., None] == np.arange(overlaps.shape[2])
        free &= ~(taken & hit[..., None])
        found.append(hit)
    hits = np.array(found)  # [K, thresholds, S]
    precision = hits.cumsum(0) / np.arange(1, len(hits) + 1)[:, None, None]
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    return (envelope * hits).sum(0) / truths


def score(
    sentences: Sequence[Sentence], predictions: Sequence[Prediction], *, strict: bool = False
) -> dict[str, float]:
    """Scores in percent over the labelled sentences. One with no prediction is a miss."""
    windows = _windows_by_qid(sentences, predictions)
    labelled = [sentence for sentence in sentences if sentence.spans]
    if not labelled:
        raise InputError("The annotations have no true spans to score against.")
    missing = (f"qid {s.qid}" for s in labelled if str(s.qid) not in windows)
    audit.note("sentences with no prediction, which count as misses", missing)
    ranked = [windows.get(str(sentence.qid), []) for sentence in labelled]
    predicted = stack(ranked, MAP_WINDOWS, 3)
    truths = np.array([len(sentence.spans) for sentence in labelled])
    truth = stack([sentence.spans for sentence in labelled], truths.max(), 2)
    overlaps = iou(predicted[:, :, None], truth[:, None])

    scores = {}
    for rank in (1, 5):
        best = overlaps[:, :rank].max((1, 2))
        for threshold in RECALL_THRESHOLDS:
            scores[f"R{rank}@{threshold}"] = best > threshold if strict else best >= threshold
    scores["mIoU"] = overlaps[:, 0].max(-1)
    # Recall follows the file's order and mAP the scores', as in Moment-DETR's evaluator.
    given = np.arange(MAP_WINDOWS) < np.array([len(row) for row in ranked])[:, None]
    order = np.argsort(np.where(given, -predicted[..., 2], np.inf), axis=1, kind="stable")
    by_score = np.take_along_axis(overlaps, order[..., None], axis=1)
    scores["mAP"] = average_precision(by_score, truths, strict)
    return {name: 100 * float(values.mean()) for name, values in scores.items()}


def _windows_by_qid(
    sentences: Sequence[Sentence], predictions: Sequence[Prediction]
) -> dict[str, list[tuple[float, ...]]]:
    videos = {str(sentence.qid): sentence.video for sentence in sentences}
    windows = {}
    for prediction in predictions:
        qid, video = str(prediction.qid), prediction.vid
        if qid in windows:
            raise InputError(f"The predictions have qid {qid} twice.")
        if qid not in videos:
            raise InputError(f"The predictions have qid {qid}, which the annotations do not.")
        if video not in (None, videos[qid]) and bare(str(video)) != bare(videos[qid]):
            raise InputError(
                f"qid {qid} is about the video {video} in the predictions but {videos[qid]} in the "
                "annotations. The two files number their sentences differently."
            )
        windows[qid] = prediction.pred_relevant_windows
    return windows
