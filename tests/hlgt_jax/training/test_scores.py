"""Highlights, intervals and calibration, against values worked out by hand."""

import numpy as np
import pytest

from hlgt_jax.training import calibration
from hlgt_jax.training.metrics import clip_scores, highlight_scores, mark, row_ratings
from hlgt_jax.training.predictions import Prediction
from input_pipeline.annotations.sentences import Sentence
from whenwhat.evaluation import summarize
from whenwhat_core.calibration import fit_platt
from whenwhat_core.training.scores import ItemScores, calibration_error

RATED = Sentence(0, "v", "", ((2, 6),), 8, ((1, (4, 2)), (2, (3, 1))))


def test_highlights_by_hand():
    # The clips rank 2, 0, 1, 3. Fair: the first annotator likes ranks 1 and 3, the second rank 3.
    scores = highlight_scores(RATED, [0.8, 0.5, 0.9, 0.1])
    assert scores["HL-Fair-mAP"] == pytest.approx(((1 + 2 / 3) / 2 + 1 / 3) / 2)
    assert scores["HL-VeryGood-mAP"] == pytest.approx((1 / 3 + 0) / 2)
    assert [scores[f"HL-{level}-Hit1"] for level in ("Fair", "Good", "VeryGood")] == [1, 1, 0]
    assert highlight_scores(RATED, [1.0] * 4)["HL-Good-mAP"] == pytest.approx((2 / 4 + 0) / 2)
    assert not any(highlight_scores(RATED, []).values())


def test_rows_and_clips_meet_at_their_middles():
    assert clip_scores(np.array([0, 1, 0.5, 0.5, 0]), 5, 5) == [0.5, 0.5]
    np.testing.assert_allclose(row_ratings(RATED, 4, 8), [0.75, 0.75, 0.5, 0.5])


def test_intervals_resample_videos_not_sentences():
    hits = np.arange(100) % 2
    one_each = ItemScores({"R": hits}, [str(n) for n in range(100)], {})
    ten_each = ItemScores({"R": hits.repeat(10)}, [str(n // 10) for n in range(1000)], {})
    assert one_each.intervals()["R"] == pytest.approx([50 - 9.8, 50 + 9.8], abs=1.3)
    assert ten_each.intervals() == one_each.intervals()


def test_several_runs_give_mean_spread_and_recall_by_length():
    sentences = [Sentence(n, "v", "", ((0, end),), None) for n, end in enumerate((4, 4, 60))]

    def run(*ends):
        rows = [Prediction(qid=n, pred_relevant_windows=[(0, e, 0.75)]) for n, e in enumerate(ends)]
        return {"val": mark(sentences, rows)}

    summary = summarize([run(4, 4, 60), run(4, 1, 1)])
    assert summary["val"]["R1@0.5"] == pytest.approx(200 / 3)
    assert summary["spread"]["val"]["R1@0.5"] == pytest.approx(200 / 3 / 2**0.5)
    by_length = {name: (s["sentences"], s["R1@0.5"]) for name, s in summary["by_length"].items()}
    assert by_length == {"to 5 s": (2, 75), "30 to 120 s": (1, 50)}
    assert summary["interval"] is None and "calibration_error" not in summary  # of one video

    sentences = [Sentence(n, str(n), "", ((0, 4),), None) for n in range(6)]
    summary = summarize([run(4, 4, 4, 4, 4, 4), run(4, 4, 1, 1, 1, 1)])
    assert summary["calibration_error"] == pytest.approx((0.25 + 0.75 - 1 / 3) / 2)


def test_calibration_undoes_overconfidence_and_keeps_the_order():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=8000)
    outcomes, stated = (
        rng.random(8000) < 1 / (1 + np.exp(-logits)),
        1 / (1 + np.exp(-2 * logits - 1)),
    )
    fit = fit_platt(stated[:4000], outcomes[:4000])
    assert fit == pytest.approx([0.5, -0.5], abs=0.06)
    fitted = {"best": fit, "others": np.float32([1, 5]), "presence": fit}
    scores, presence = calibration.calibrate(
        stated[4000:, None] * [1, 0.5, 0], stated[4000:], fitted
    )
    assert calibration_error(np.asarray(presence), outcomes[4000:]) < 0.03
    assert calibration_error(stated, outcomes) > 0.1
    assert (np.diff(scores) <= 0).all() and not scores[:, 2].any()


def test_a_val_split_that_is_all_hits_gives_finite_coefficients():
    slope, offset = fit_platt(np.full(50, 0.9), np.ones(50))
    assert 0.9 < 1 / (1 + np.exp(-slope * np.log(9) - offset)) < 1
