import math
import random
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from gebc_jax.training import metrics
from gebc_jax.training.predictions import Prediction
from gebc_jax.training.treebank import tokenize
from input_pipeline.annotations.boundaries import Boundary
from whenwhat_core.errors import InputError


def boundaries(*texts):
    return [Boundary(str(i), "v", 1, 0, 2, None, (text,) * 3, None) for i, text in enumerate(texts)]


def test_hand_computed_scores():
    scores = metrics.mark(boundaries("a b", "c"), [Prediction(0, "A b.", "a", "")]).scores()
    assert scores["CIDEr_subject"] == pytest.approx(1000 * (1 + 1) / 4 / 2)
    assert scores["CIDEr_status_before"] == pytest.approx(
        1000 * 0.5**0.5 * math.exp(-1 / 72) / 4 / 2
    )
    rouge = 2.44 * 0.5 / (0.5 + 1.44)
    assert scores["ROUGE_L"] == pytest.approx(100 * (1 + rouge + 0) / 2 / 3)
    assert "AVG" not in scores


CAPTION = st.lists(st.sampled_from("abcd"), max_size=9).map(tuple)


@given(st.lists(st.tuples(CAPTION, CAPTION.filter(len)), min_size=1, max_size=8))
def test_metrics_equal_pycocoevalcap(pairs):
    candidates, references = zip(*pairs, strict=True)
    truth, ours = ({i: [" ".join(t)] for i, t in enumerate(c)} for c in (references, candidates))
    assert metrics.cider(candidates, references) == pytest.approx(
        Cider().compute_score(truth, ours)[1]
    )
    assert metrics.rouge_l(candidates, references) == pytest.approx(
        Rouge().compute_score(truth, ours)[1]
    )


def test_tokens():
    text = 'The man\'s T-shirt (red), "cannot" fit... /0!'
    assert " ".join(tokenize(text)) == "the man 's t-shirt -lrb- red -rrb- can not fit / 0"


@pytest.mark.skipif(not shutil.which("java"), reason="Stanford's tokeniser needs Java")
def test_tokens_equal_stanfords_on_capitalised_punctuated_text():
    rng = random.Random(0)
    words = (
        "man's dogs' isn't won\u2019t cannot o'clock t-shirt and/or /1 3.5 50% 2nd R&B e.g. café"
    )
    forms = ["{}", "{},", "({})", '"{}"', "{};", "{}!", "{} -", "\u201c{}\u201d", "{} walks..."]
    texts = [
        rng.choice([str.capitalize, str.upper, str])(
            " ".join(rng.choice(forms).format(rng.choice(words.split())) for _ in range(5))
        )
        + " here."
        for _ in range(300)
    ]
    expected = PTBTokenizer().tokenize({i: [{"caption": text}] for i, text in enumerate(texts)})
    assert [[" ".join(tokenize(text))] for text in texts] == list(expected.values())


def test_avg_comes_only_with_spice(monkeypatch):
    class Spice:  # the real one downloads CoreNLP
        def compute_score(self, truth, ours):
            assert (truth, ours) == ({0: ["a b"]}, {0: ["a b"]})
            return 0.5, [{"All": {"f": 0.5}}]

    monkeypatch.setattr("pycocoevalcap.spice.spice.Spice", Spice)
    scores = metrics.mark(
        boundaries("a b"), [Prediction(0, *["A b!"] * 3)], with_spice=True
    ).scores()
    assert (scores["SPICE"], scores["AVG"]) == (50, pytest.approx((0 + 100 + 50) / 3))


@pytest.mark.parametrize(("ids", "message"), [([0, "0"], "0 twice"), ([7], "7, which the annot")])
def test_predictions_for_other_boundaries_are_refused(ids, message):
    with pytest.raises(InputError, match=message):
        metrics.mark(boundaries("a"), [Prediction(name, "", "", "") for name in ids])
