"""Recall, mean IoU and mAP, and the scores of QVHighlights' highlight detection."""

from collections.abc import Iterator, Sequence

import numpy as np

from hlgt_jax.training.predictions import Prediction
from input_pipeline import audit
from input_pipeline.annotations.sentences import Sentence
from input_pipeline.video.ids import may_be_same
from whenwhat_core.errors import InputError
from whenwhat_core.training.scores import ItemScores

RECALL_THRESHOLDS = (0.1, 0.3, 0.5, 0.7)
MAP_THRESHOLDS = np.arange(50, 100, 5) / 100
MAP_WINDOWS = 10
# An IoU often lies exactly on a threshold, as 1.0 s of 2.0 s does, but 2.3 - 1.3 is not 1.0 in
# binary. Rounded to this many decimals, it is a tie again, and with times in milliseconds no other
# IoU becomes one.
IOU_DECIMALS = 9
# Groups of sentences by the mean length of their true spans: each group's upper bound, in seconds.
LENGTHS = {"to 5 s": 5, "5 to 10 s": 10, "10 to 30 s": 30, "30 to 120 s": 120, "over 120 s": np.inf}
# Highlights are rated for clips of this length.
CLIP_SECONDS = 2.0
BEST_RATING = 4
# The lowest rating that counts as a highlight, under the benchmark's names.
LEVELS = {"Fair": 2, "Good": 3, "VeryGood": 4}
_NOTHING = Prediction(qid="", pred_relevant_windows=[])

SpanLists = Sequence[Sequence[Sequence[float]]]  # for each sentence, its spans or windows


def iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """[..., 2] x [..., 2] -> [...]. An empty or reversed span overlaps nothing."""
    overlap = np.minimum(a[..., 1], b[..., 1]) - np.maximum(a[..., 0], b[..., 0])
    hull = np.maximum(a[..., 1], b[..., 1]) - np.minimum(a[..., 0], b[..., 0])
    return np.divide(overlap, hull, out=np.zeros_like(overlap), where=overlap > 0)


def stack(lists: SpanLists, count: int, width: int) -> np.ndarray:
    """Lists of spans -> [lists, count, width], cut or filled with zeros."""
    blank = (0.0,) * width
    flat: list[float] = []
    for spans in lists:
        for span in spans[:count]:
            flat += span if len(span) == width else (*span, *blank)[:width]
        flat += blank * (count - len(spans))
    return np.array(flat, np.float64).reshape(len(lists), count, width)


def _by_span_count(truths: SpanLists) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Groups the sentences that have equally many true spans, G, so that none needs padding.

    Yields each group's indices and its spans [S, G, 2]. Unlabelled sentences are in no group.
    """
    groups: dict[int, list[int]] = {}
    for index, spans in enumerate(truths):
        if spans:
            groups.setdefault(len(spans), []).append(index)
    for count, indices in groups.items():
        yield np.array(indices), stack([truths[index] for index in indices], count, 2)


def best_ious(windows: np.ndarray, truths: SpanLists) -> np.ndarray:
    """windows [S, K, 2 or 3] -> [S, K]: each one's best IoU with a true span of its sentence.

    Rounded to `IOU_DECIMALS`, so that it can be compared with a threshold.
    """
    best = np.zeros(windows.shape[:2])
    for indices, spans in _by_span_count(truths):
        best[indices] = iou(windows[indices, :, None], spans[:, None]).max(-1)
    return best.round(IOU_DECIMALS)


def average_precision(overlaps: np.ndarray, strict: bool) -> np.ndarray:
    """The IoUs [S, K, G] of K windows, best first, with G true spans -> [thresholds, S].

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
    return (envelope * hits).sum(0) / overlaps.shape[2]


def clip_scores(relevance: np.ndarray, extent: float, duration: float) -> list[float]:
    """Each clip's relevance, from that of rows that cover `extent` seconds."""
    clips = (np.arange(max(int(duration / CLIP_SECONDS), 1)) + 0.5) * CLIP_SECONDS
    rows = (np.arange(len(relevance)) + 0.5) * extent / len(relevance)
    return np.interp(clips, rows, relevance).round(6).tolist()


def row_ratings(sentence: Sentence, rows: int, extent: float) -> np.ndarray:
    """[rows]: the mean rating, from 0 to 1, of the nearest rated clips."""
    if not sentence.ratings:
        return np.ones(rows)
    clips, means = np.array(sorted((clip, np.mean(each)) for clip, each in sentence.ratings)).T
    times = (np.arange(rows) + 0.5) * extent / rows
    return np.interp(times, (clips + 0.5) * CLIP_SECONDS, means / BEST_RATING).clip(0, 1)


def highlight_scores(sentence: Sentence, scores: Sequence[float]) -> dict[str, float]:
    """Average precision, and whether the top clip is a highlight for any annotator, from 0 to 1."""
    count = int((sentence.duration or 0) / CLIP_SECONDS)
    count = max(count, *(clip + 1 for clip, _ in sentence.ratings))
    ratings = np.zeros((count, len(sentence.ratings[0][1])))
    for clip, each in sentence.ratings:
        ratings[clip] = each
    liked = ratings[..., None] >= list(LEVELS.values())  # [clips, annotators, levels]
    top = int(np.argmax(scores)) if scores else count
    hit = liked[top].any(0) if top < count else np.zeros(len(LEVELS))

    padded = np.array([*scores, *[0.0] * count][:count])
    order = np.argsort(-padded, kind="stable")
    cuts = np.flatnonzero(np.diff(padded[order], append=-np.inf))  # equal scores enter together
    found = liked[order].cumsum(0)[cuts]
    precision = np.maximum.accumulate((found / (cuts + 1)[:, None, None])[::-1])[::-1]
    grows = np.diff(found, axis=0, prepend=0) > 0
    average = ((precision * grows).sum(0) / grows.sum(0).clip(1)).mean(0) * bool(scores)
    return {
        f"HL-{level}-{name}": float(values[index])
        for index, level in enumerate(LEVELS)
        for name, values in (("mAP", average), ("Hit1", hit))
    }


def mark(
    sentences: Sequence[Sentence], predictions: Sequence[Prediction], *, strict: bool = False
) -> ItemScores:
    """The scores of each labelled sentence. One with no prediction is a miss."""
    given = _by_qid(sentences, predictions)
    labelled = [sentence for sentence in sentences if sentence.spans]
    if not labelled:
        raise InputError("The annotations have no true spans to score against.")
    missing = (f"qid {s.qid}" for s in labelled if str(s.qid) not in given)
    audit.note("sentences with no prediction, which count as misses", missing)
    own = [given.get(str(sentence.qid), _NOTHING) for sentence in labelled]
    ranked = [prediction.pred_relevant_windows for prediction in own]
    predicted = stack(ranked, MAP_WINDOWS, 3)

    # Recall follows the file's order and mAP the scores', as in Moment-DETR's evaluator.
    there = np.arange(MAP_WINDOWS) < np.array([len(windows) for windows in ranked])[:, None]
    order = np.argsort(np.where(there, -predicted[..., 2], np.inf), axis=1, kind="stable")
    best, (precision, lengths) = np.zeros(order.shape), np.zeros((2, len(labelled)))
    for indices, spans in _by_span_count([sentence.spans for sentence in labelled]):
        overlaps = iou(predicted[indices, :, None], spans[:, None])
        by_score = np.take_along_axis(overlaps, order[indices, :, None], axis=1)
        best[indices] = overlaps.max(-1)
        precision[indices] = average_precision(by_score.round(IOU_DECIMALS), strict).mean(0)
        lengths[indices] = (spans[..., 1] - spans[..., 0]).mean(1)

    scores = {}
    for rank in (1, 5):
        top = best[:, :rank].max(1).round(IOU_DECIMALS)
        for threshold in RECALL_THRESHOLDS:
            scores[f"R{rank}@{threshold}"] = top > threshold if strict else top >= threshold
    scores |= {"mIoU": best[:, 0], "mAP": precision}
    if any(prediction.pred_saliency_scores for prediction in own):
        for index, (sentence, prediction) in enumerate(zip(labelled, own, strict=True)):
            if sentence.ratings:
                marks = highlight_scores(sentence, prediction.pred_saliency_scores or [])
                for name, value in marks.items():
                    scores.setdefault(name, np.full(len(own), np.nan))[index] = value

    group = np.searchsorted(list(LENGTHS.values()), lengths)
    groups = {name: group == index for index, name in enumerate(LENGTHS) if index in group}
    forecasts = predicted[:, 0, 2], scores["R1@0.5"]
    items = [(sentence, given.get(str(sentence.qid))) for sentence in labelled]
    return ItemScores(scores, [sentence.video for sentence in labelled], groups, forecasts, items)


def error_rows(marks: ItemScores) -> Iterator[dict[str, object]]:
    """Each sentence with its best window and the true span nearest to that, lowest IoU first."""
    for sentence, prediction, scores in marks.worst_first("mIoU"):
        windows = (prediction or _NOTHING).pred_relevant_windows
        start, end, score = (*(windows[0] if windows else ()), None, None, None)[:3]
        spans, best = np.array(sentence.spans, np.float64), stack([windows], 1, 2)[0]
        nearest = np.lexsort([np.abs(spans - best).sum(1), -iou(spans, best)])[0]
        yield {
            "qid": sentence.qid,
            "video": sentence.video,
            "sentence": sentence.text,
            "IoU": scores["mIoU"],
            "true_start": sentence.spans[nearest][0],
            "true_end": sentence.spans[nearest][1],
            "true_spans": len(spans),
            "predicted_start": start,
            "predicted_end": end,
            "confidence": score,
        }


def _by_qid(
    sentences: Sequence[Sentence], predictions: Sequence[Prediction]
) -> dict[str, Prediction]:
    videos = {str(sentence.qid): sentence.video for sentence in sentences}
    found = {}
    for prediction in predictions:
        qid, video = str(prediction.qid), prediction.vid
        if qid in found:
            raise InputError(f"The predictions have qid {qid} twice.")
        if qid not in videos:
            raise InputError(f"The predictions have qid {qid}, which the annotations do not.")
        if video not in (None, videos[qid]) and not may_be_same(str(video), videos[qid]):
            raise InputError(
                f"qid {qid} is about the video {video} in the predictions but {videos[qid]} in the "
                "annotations. The two files number their sentences differently."
            )
        found[qid] = prediction
    return found
