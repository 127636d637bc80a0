"""CIDEr-D and ROUGE-L as the GEBC challenge computes them, and SPICE through pycocoevalcap."""

import contextlib
import math
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from gebc_jax.training.predictions import Prediction
from gebc_jax.training.treebank import tokenize
from input_pipeline import audit
from input_pipeline.annotations.boundaries import FIELDS, Boundary
from whenwhat_core.errors import InputError
from whenwhat_core.training.scores import ItemScores

Tokens = tuple[str, ...]


def _ngrams(tokens: Tokens) -> list[Counter[Tokens]]:
    return [Counter(tokens[i : i + n] for i in range(len(tokens) - n + 1)) for n in (1, 2, 3, 4)]


def cider(candidates: Sequence[Tokens], references: Sequence[Tokens]) -> np.ndarray:
    """CIDEr-D, with one reference for each candidate and the references as the corpus."""
    ngrams = {tokens: _ngrams(tokens) for tokens in {*candidates, *references}}
    documents = Counter(gram for tokens in references for n in ngrams[tokens] for gram in n)
    rarest = math.log(len(references))
    rarity = {gram: rarest - math.log(count) for gram, count in documents.items()}
    vectors = {
        tokens: [{gram: k * rarity.get(gram, rarest) for gram, k in n.items()} for n in counts]
        for tokens, counts in ngrams.items()
    }
    totals = []
    for candidate, reference in zip(candidates, references, strict=True):
        total = 0.0
        penalty = math.exp(-((max(len(candidate), 1) - max(len(reference), 1)) ** 2) / (2 * 6**2))
        for ours, theirs in zip(vectors[candidate], vectors[reference], strict=True):
            if shared := sum(min(ours[g], theirs[g]) * theirs[g] for g in ours if g in theirs):
                total += (
                    penalty * shared / math.hypot(*ours.values()) / math.hypot(*theirs.values())
                )
        totals.append(total)
    return 10 * np.array(totals) / 4


def _common_subsequence(a: Tokens, b: Tokens) -> int:
    """The length of the longest common subsequence, by the bit-parallel method."""
    places: dict[str, int] = {}
    for place, word in enumerate(a):
        places[word] = places.get(word, 0) | 1 << place
    unmatched = ones = (1 << len(a)) - 1  # a bit for each word of `a`
    for word in b:
        matches = unmatched & places.get(word, 0)
        unmatched = (unmatched + matches) | (unmatched - matches)
    return len(a) - (unmatched & ones).bit_count()


def rouge_l(candidates: Sequence[Tokens], references: Sequence[Tokens]) -> np.ndarray:
    values, beta_squared = [], 1.2**2
    for candidate, reference in zip(candidates, references, strict=True):
        a, b = candidate or ("",), reference or ("",)  # two empty captions agree
        common = _common_subsequence(a, b)
        values.append((1 + beta_squared) * common / (len(a) + beta_squared * len(b)))
    return np.array(values)


def spice(candidates: Sequence[Tokens], references: Sequence[Tokens]) -> np.ndarray:
    try:
        from pycocoevalcap.spice.spice import Spice
    except ImportError:
        raise InputError("SPICE needs an extra: pip install '.[spice]' in the checkout.") from None
    truth, ours = ({i: [" ".join(t)] for i, t in enumerate(c)} for c in (references, candidates))
    try:
        with contextlib.redirect_stdout(sys.stderr):
            return np.array([each["All"]["f"] for each in Spice().compute_score(truth, ours)[1]])
    except (OSError, subprocess.CalledProcessError) as error:
        raise InputError(
            f"SPICE failed: {error}. It needs Java 8 to 14, and downloads CoreNLP on first use."
        ) from None


def mark(
    boundaries: Sequence[Boundary], predictions: Sequence[Prediction], *, with_spice: bool = False
) -> ItemScores:
    """Each metric for each field, and its mean. A missing prediction counts as empty captions."""
    known = {boundary.id for boundary in boundaries}
    captions: dict[str, tuple[str, str, str]] = {}
    for prediction in predictions:
        name = str(prediction.boundary_id)
        if name in captions or name not in known:
            problem = " twice" if name in captions else ", which the annotations do not"
            raise InputError(f"The predictions have the boundary {name}{problem}.")
        captions[name] = prediction.captions
    truth = {boundary.id: boundary.captions for boundary in boundaries if boundary.captions}
    if not truth:
        raise InputError("The annotations have no captions to score against.")
    missing = (name for name in truth if name not in captions)
    audit.note("boundaries with no prediction, which score zero", missing)

    corpora = {
        field: (
            [tokenize(captions[name][index]) if name in captions else () for name in truth],
            [tokenize(reference[index]) for reference in truth.values()],
        )
        for index, field in enumerate(FIELDS)
    }
    means: dict[str, np.ndarray] = {}
    per_field: dict[str, np.ndarray] = {}
    metrics = {"CIDEr": cider, "ROUGE_L": rouge_l} | ({"SPICE": spice} if with_spice else {})
    for name, metric in metrics.items():
        values = {f"{name}_{field}": metric(*corpus) for field, corpus in corpora.items()}
        means[name] = np.mean(list(values.values()), axis=0)
        per_field |= values
    if with_spice:
        means["AVG"] = np.mean(list(means.values()), axis=0)
    items = [(boundary, captions.get(boundary.id)) for boundary in boundaries if boundary.captions]
    return ItemScores(means | per_field, [boundary.video for boundary, _ in items], {}, items=items)


def error_rows(marks: ItemScores) -> Iterator[dict[str, object]]:
    """Each boundary with its true and its predicted captions, lowest CIDEr first."""
    for boundary, captions, scores in marks.worst_first("CIDEr"):
        row = {"boundary_id": boundary.id, "video": boundary.video, "timestamp": boundary.time}
        row |= {name: scores[name] for name in ("CIDEr", "ROUGE_L")}
        for index, field in enumerate(FIELDS):
            row[f"true_{field}"] = boundary.captions[index]
            row[f"predicted_{field}"] = captions[index] if captions else None
        yield row
