"""CIDEr-D and ROUGE-L as the GEBC challenge computes them, and SPICE through pycocoevalcap."""

import contextlib
import math
import statistics
import subprocess
import sys
from collections import Counter
from collections.abc import Sequence

from gebc_jax.predictions import Prediction
from gebc_jax.treebank import tokenize
from input_pipeline import audit
from input_pipeline.boundaries import FIELDS, Boundary
from whenwhat_core.errors import InputError

Tokens = tuple[str, ...]


def _ngrams(tokens: Tokens) -> list[Counter[Tokens]]:
    return [Counter(tokens[i : i + n] for i in range(len(tokens) - n + 1)) for n in (1, 2, 3, 4)]


def cider(candidates: Sequence[Tokens], references: Sequence[Tokens]) -> float:
    """CIDEr-D, with one reference for each candidate and the references as the corpus."""
    ngrams = {tokens: _ngrams(tokens) for tokens in {*candidates, *references}}
    documents = Counter(gram for tokens in references for n in ngrams[tokens] for gram in n)
    rarest = math.log(len(references))
    rarity = {gram: rarest - math.log(count) for gram, count in documents.items()}
    vectors = {
        tokens: [{gram: k * rarity.get(gram, rarest) for gram, k in n.items()} for n in counts]
        for tokens, counts in ngrams.items()
    }
    total = 0.0
    for candidate, reference in zip(candidates, references, strict=True):
        penalty = math.exp(-((max(len(candidate), 1) - max(len(reference), 1)) ** 2) / (2 * 6**2))
        for ours, theirs in zip(vectors[candidate], vectors[reference], strict=True):
            if shared := sum(min(ours[g], theirs[g]) * theirs[g] for g in ours if g in theirs):
                total += (
                    penalty * shared / math.hypot(*ours.values()) / math.hypot(*theirs.values())
                )
    return 10 * total / 4 / len(references)


def _common_subsequence(a: Tokens, b: Tokens) -> int:
    """The length of the longest, by the bit-parallel method: a zero bit is a matched word."""
    places: dict[str, int] = {}
    for place, word in enumerate(a):
        places[word] = places.get(word, 0) | 1 << place
    row = ones = (1 << len(a)) - 1
    for word in b:
        matches = row & places.get(word, 0)
        row = (row + matches) | (row - matches)
    return len(a) - (row & ones).bit_count()


def rouge_l(candidates: Sequence[Tokens], references: Sequence[Tokens]) -> float:
    total, beta_squared = 0.0, 1.2**2
    for candidate, reference in zip(candidates, references, strict=True):
        a, b = candidate or ("",), reference or ("",)  # two empty captions agree
        total += (1 + beta_squared) * _common_subsequence(a, b) / (len(a) + beta_squared * len(b))
    return total / len(references)


def spice(candidates: Sequence[Tokens], references: Sequence[Tokens]) -> float:
    try:
        from pycocoevalcap.spice.spice import Spice
    except ImportError:
        raise InputError("SPICE needs an extra: pip install '.[spice]' in the checkout.") from None
    truth, ours = ({i: [" ".join(t)] for i, t in enumerate(c)} for c in (references, candidates))
    try:
        with contextlib.redirect_stdout(sys.stderr):
            return float(Spice().compute_score(truth, ours)[0])
    except (OSError, subprocess.CalledProcessError) as error:
        raise InputError(
            f"SPICE failed: {error}. It needs Java 8 to 14, and downloads CoreNLP on first use."
        ) from None


def score(
    boundaries: Sequence[Boundary], predictions: Sequence[Prediction], *, with_spice: bool = False
) -> dict[str, float]:
    """Each metric for each field and averaged, times 100. No prediction is an empty one."""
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
    means: dict[str, float] = {}
    per_field: dict[str, float] = {}
    metrics = {"CIDEr": cider, "ROUGE_L": rouge_l} | ({"SPICE": spice} if with_spice else {})
    for name, metric in metrics.items():
        values = {f"{name}_{field}": 100 * metric(*corpus) for field, corpus in corpora.items()}
        means[name] = statistics.fmean(values.values())
        per_field |= values
    if with_spice:
        means["AVG"] = statistics.fmean(means.values())
    return means | per_field
