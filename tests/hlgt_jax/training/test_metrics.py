import json
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hlgt_jax.training.metrics import best_ious, mark
from hlgt_jax.training.predictions import Prediction
from input_pipeline.annotations.sentences import Sentence
from whenwhat_core.errors import InputError


def scored(truths, windows, **options):
    sentences = [Sentence(qid, "v", "", tuple(spans), None) for qid, spans in enumerate(truths)]
    predictions = [Prediction(qid=qid, pred_relevant_windows=w) for qid, w in enumerate(windows)]
    return mark(sentences, predictions, **options).scores()


def test_hand_computed_scores():
    # IoUs of 0.5; then 0 and 1; and a sentence with no prediction.
    truths, windows = [[(0, 4)], [(2, 3)], [(0, 1)]], [[(0, 2, 1)], [(5, 6, 0.9), (2, 3, 0.1)]]
    scores = scored(truths, windows)
    assert scores["R1@0.5"] == pytest.approx(100 / 3)
    assert scores["R1@0.7"] == 0
    assert scores["R5@0.5"] == pytest.approx(200 / 3)
    assert scores["mIoU"] == pytest.approx(50 / 3)
    assert scores["mAP"] == pytest.approx((10 + 50) / 3)
    assert scored(truths, windows, strict=True)["R1@0.5"] == 0


def test_empty_and_reversed_spans_are_misses_that_keep_their_place():
    scores = scored([[(1, 3)], [(3, 1)]], [[(3, 1, 0.9), (2, 2, 0.8), (1, 3, 0.7)], [(3, 1, 1)]])
    assert (scores["R1@0.1"], scores["R5@0.7"]) == (0, 50)
    assert scores["mAP"] == pytest.approx(100 / 6)


@given(st.integers(0, 80_000_000), st.integers(10, 300_000), st.sampled_from([1, 3, 5, 7]))
def test_an_iou_that_is_on_a_threshold_in_decimals_is_a_tie(start, tenth, tenths):
    def recall(extra, **options):  # all in milliseconds
        truth = (start / 1000, (start + 10 * tenth) / 1000)
        window = ((start + tenth) / 1000, (start + tenth + tenths * tenth + extra) / 1000, 1)
        return scored([[truth]], [[window]], **options)[f"R1@0.{tenths}"]

    assert (recall(-1), recall(0)) == (0, 100)
    assert (recall(0, strict=True), recall(1, strict=True)) == (0, 100)


def test_a_tie_counts_for_recall_and_for_map(write, cli):
    truth = write("tie.csv", "video,start,end,sentence\nclip,1.1,3.1,a dog sits down\n")
    predictions = write("tie.jsonl", '{"qid": 0, "pred_relevant_windows": [[1.3, 2.3, 1]]}')
    scores = json.loads(cli("score", truth, predictions, "--json"))
    assert (scores["R1@0.5"], scores["mAP"]) == (100, pytest.approx(10))


def test_best_ious_takes_any_number_of_true_spans():
    windows = np.array([[(0, 2), (4, 8)]] * 3, float)
    truths = [[(0, 4)], [], [(0, 1), (4, 8), (0, 2)]]
    assert best_ious(windows, truths).tolist() == [[0.5, 0], [0, 0], [1, 1]]


def test_one_sentence_with_many_true_spans_costs_the_others_no_memory():
    def peak(most):
        truths = [[(n, n + 1) for n in range(most)]] + [[(0, 1)]] * 1000
        tracemalloc.start()
        scored(truths, [[(0, 1, 1)]] * len(truths))
        _, size = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return size

    assert peak(100) < 1.2 * peak(1)


def plain_iou(a, b):
    overlap = min(a[1], b[1]) - max(a[0], b[0])
    return overlap / (a[1] - a[0] + b[1] - b[0] - overlap) if overlap > 0 else 0


def plain_average_precision(truth, windows, threshold):
    free, hits = list(truth), []
    for window in sorted(windows[:10], key=lambda w: -w[2]):
        best = max(free, key=lambda span: plain_iou(window, span), default=None)
        hits.append(best is not None and plain_iou(window, best) >= threshold)
        if hits[-1]:
            free.remove(best)
    precisions = [sum(hits[: rank + 1]) / (rank + 1) for rank in range(len(hits))]
    return sum(max(precisions[rank:]) for rank, hit in enumerate(hits) if hit) / len(truth)


TIME = st.integers(0, 8)
TRUTH = st.lists(st.tuples(TIME, TIME), min_size=1, max_size=4)
WINDOWS = st.lists(st.tuples(TIME, TIME, st.integers(-2, 2)), max_size=12)


@given(st.lists(st.tuples(TRUTH, WINDOWS), min_size=1, max_size=4))
def test_scores_equal_a_plain_implementation(cases):
    scores = scored(*zip(*cases, strict=True))
    precisions = [plain_average_precision(*c, t / 100) for c in cases for t in range(50, 100, 5)]
    assert scores["mAP"] == pytest.approx(100 * np.mean(precisions))
    for rank in (1, 5):
        hits = [any(plain_iou(w, s) >= 0.5 for w in ws[:rank] for s in t) for t, ws in cases]
        assert scores[f"R{rank}@0.5"] == pytest.approx(100 * np.mean(hits))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([(0, "a"), ("0", "a")], "qid 0 twice"),
        ([(5, "a")], "qid 5, which the annotations do not"),
        ([(0, "b")], "number their sentences differently"),
    ],
)
def test_predictions_for_other_sentences_are_refused(rows, message):
    predictions = [Prediction(qid=qid, vid=vid, pred_relevant_windows=[]) for qid, vid in rows]
    with pytest.raises(InputError, match=message):
        mark([Sentence(0, "a", "", ((0, 1),), None)], predictions)


def test_the_score_command_prints_flat_json_without_importing_jax(write):
    truth = write("truth.txt", "A 0 4##x\nA 0 2##y\n")
    predictions = write("p.jsonl", '{"qid": 1, "pred_relevant_windows": [[0, 2]]}\n')
    program = "import sys, whenwhat.cli as c; c.main(sys.argv[1:]); assert 'jax' not in sys.modules"
    command = [sys.executable, "-c", program, "score", truth, predictions, "--json"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    names = [f"R{k}@{t}" for k in (1, 5) for t in (0.1, 0.3, 0.5, 0.7)] + ["mIoU", "mAP"]
    assert json.loads(result.stdout) == dict.fromkeys(names, 50)
    assert "no prediction, which count as misses (1): qid 0" in result.stderr
