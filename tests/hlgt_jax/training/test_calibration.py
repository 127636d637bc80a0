import pytest

from hlgt_jax.training import calibration
from hlgt_jax.training.predictions import Prediction
from input_pipeline.annotations.sentences import Sentence


@pytest.mark.parametrize(
    ("distinct_texts", "wrong_presence", "rate"),
    [(99, 0.9, 0.05), (99, 0.1, 2 / 100), (3, 0.9, 32 / 98)],
)
def test_the_base_rate_lies_within_what_val_shows(distinct_texts, wrong_presence, rate):
    sentences = [
        Sentence(qid=n, video=str(n), text=str(n % distinct_texts), spans=((0, 1),), duration=2)
        for n in range(99)
    ]
    right, wrong = (
        [Prediction(qid=0, pred_relevant_windows=[(0, 1, 1)], presence=p, support=0.5)] * 99
        for p in (0.8, wrong_presence)
    )
    fitted = calibration.fit_events(sentences, right, wrong)[calibration.EVENTS]
    assert fitted["base_rate"] == pytest.approx([rate])
