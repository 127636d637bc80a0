import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from input_pipeline.batching.packing import Packing
from input_pipeline.batching.padding import ShapeLimits, Shapes


@given(
    st.lists(st.integers(1, 40), min_size=1, max_size=30),
    st.integers(1, 16),
    st.integers(1, 16),
    st.none() | st.integers(0, 99),
)
def test_each_sentence_is_packed_once_with_its_own_video(counts, capacity, per_video, seed):
    videos = np.random.default_rng(0).permutation(np.repeat(np.arange(len(counts)), counts))
    packing = Packing(videos, capacity=capacity, per_video=per_video)
    rows = packing.arrange(None if seed is None else np.random.default_rng(seed))
    assert rows.shape == (len(packing), capacity, 2)
    assert sorted(rows[rows[..., 0] >= 0, 0]) == list(range(len(videos)))
    for sentences, slots in rows.swapaxes(1, 2):
        assert slots.max() < packing.slots
        for slot in set(slots) - {-1}:
            assert len(set(videos[sentences[slots == slot]])) == 1
            assert (slots == slot).sum() <= per_video


def test_little_is_padding_and_epochs_differ():
    counts = np.random.default_rng(0).geometric(0.43, 2000)  # about as in Charades-STA
    packing = Packing(np.repeat(np.arange(2000), counts), capacity=16, per_video=8)
    first, again, second = (packing.arrange(np.random.default_rng(seed)) for seed in (0, 0, 1))
    assert (first[..., 0] >= 0).mean() > 0.95
    assert 2000 / (len(packing) * packing.slots) > 0.9
    np.testing.assert_array_equal(first, again)
    packs = [{frozenset(pack) for pack in rows[..., 0].tolist()} for rows in (first, second)]
    assert not packs[0] & packs[1]


def test_a_shape_must_be_worth_its_compilation():
    def chosen(lengths, width=64):
        return Shapes(lengths, ShapeLimits(width, 6), unit=8).lengths.tolist()

    lengths = np.array([30] * 1000 + [60] * 1000 + [3999])
    assert chosen(lengths) == [64, 4000]
    assert chosen(lengths.repeat(10)) == chosen(lengths, width=1024) == [32, 64, 4000]
    assert chosen(lengths[::50]) == [4000]


@given(st.lists(st.integers(1, 99), min_size=1))
def test_every_example_fits_its_shape(sizes):
    shapes = Shapes(sizes := np.array(sizes), ShapeLimits(32, 6), unit=4, tokens=1e5)
    groups = shapes.groups(sizes)
    assert sorted(np.concatenate([*groups.values()])) == [*range(len(sizes))] and len(groups) <= 6
    assert all(length % 4 == 0 and length >= sizes[own].max() for length, own in groups.items())


def test_an_accelerator_has_three_shapes_over_all_axes(monkeypatch):
    sizes, limits = np.arange(1, 999), ShapeLimits(1024, 6)

    def counts():
        return [len(Shapes(sizes, limits.after(n), tokens=1e3).lengths) for n in (1, 2, 3)]

    assert counts() == [4, 4, 4]
    monkeypatch.setattr("jax.default_backend", lambda: "gpu")
    assert counts() == [3, 1, 1]
