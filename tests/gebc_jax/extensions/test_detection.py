import numpy as np
import pytest

from gebc_jax.extensions import detection
from gebc_jax.extensions.detection import blocks, boundary_f1, by_novelty, find_boundaries, matches
from gebc_jax.extensions.learned_detector import LabelledVideo, LearnedDetector, fit_detector


def shots(lengths, width=32, noise=0.05, seed=0):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(len(lengths), width)).repeat(lengths, axis=0)
    return rows + noise * rng.normal(size=rows.shape)


def test_a_time_is_paired_once_and_as_many_are_paired_as_can_be():
    assert matches([5, 5.5], [5.2], 1) == 1
    assert matches([1.9, 3], [1, 2], 1) == 2  # pairing the nearest first would give one
    assert boundary_f1([[1, 9], []], [[1.5], [4, 7]], 0.5) == 200 * 1 / 5


def test_the_sides_of_an_edge_stop_at_the_videos_ends():
    (block,) = blocks(np.array([[1.0], [2], [4], [8]]), step=2)
    before, after = block.sides(2)
    assert (before.ravel().tolist(), after.ravel().tolist()) == ([1, 1.5, 3], [3, 6, 8])
    assert block.times.tolist() == [1, 3, 5]
    assert block.novelty(1) == pytest.approx(0.2)


@pytest.mark.parametrize(("step", "expected"), [(1, [19.5, 49.5]), (0.1, [1.95, 4.95])])
def test_novelty_finds_cuts_at_any_step(step, expected):
    assert [*find_boundaries(shots([20, 30, 40]), step, by_novelty)] == expected


@pytest.mark.parametrize("rows", [shots([500]), np.zeros((50, 4)), shots([1]), shots([2])])
def test_a_still_picture_has_no_boundaries(rows):
    assert not [*find_boundaries(rows, 1, by_novelty)]


def test_blocks_change_nothing(monkeypatch):
    rows = shots(np.random.default_rng(0).integers(1, 20, 90), noise=1.0)
    whole = [*find_boundaries(rows, 1, by_novelty)]
    monkeypatch.setattr(detection, "BLOCK_ROWS", 210)
    assert len([*blocks(rows, 1)]) > 3 and len(whole) > 40
    assert [*find_boundaries(rows, 1, by_novelty)] == whole


def test_a_learned_detector_ignores_the_changes_that_are_not_labelled():
    def video(seed):
        lengths, others = np.random.default_rng(seed).integers(6, 15, (2, 12))
        others[-1] += 99
        wanted, nuisance = shots(lengths, 4, seed=seed), 1.5 * shots(others, 4, seed=seed + 99)
        rows = np.hstack([wanted, nuisance[: len(wanted)]])
        return LabelledVideo(rows, 1.0, (lengths.cumsum()[:-1] - 0.5).tolist())

    fitted = fit_detector([*map(video, range(20))], seed=0)
    learned, test = LearnedDetector.of_weights(fitted.as_weights()), [*map(video, range(20, 30))]

    def f1(detector):
        found = [[*find_boundaries(each.rows, 1, detector)] for each in test]
        return boundary_f1(found, [each.times for each in test], 1)

    assert f1(learned.boundaries) > 90 > 60 > f1(by_novelty)
    assert not [*find_boundaries(shots([300], 8, noise=0.01), 1, learned.boundaries)]
    assert fit_detector([LabelledVideo(shots([1]), 1.0, [0.5])], seed=0) is None
