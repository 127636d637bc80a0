import itertools

import numpy as np

from input_pipeline.demo import world
from input_pipeline.demo.backbone import describe_frames
from input_pipeline.demo.files import write_demo
from input_pipeline.demo.world import ACTIONS, Event

CLIPS = [world.invent_events(np.random.default_rng(seed)) for seed in range(200)]


def attributes(event):
    return event.colour, event.shape, event.action


def test_neighbours_differ_in_one_attribute_and_no_sentence_is_true_twice():
    for events in CLIPS:
        assert len({attributes(event) for event in events}) == len(events)
        for a, b in itertools.pairwise(events):
            differences = sum(x != y for x, y in zip(attributes(a), attributes(b), strict=True))
            assert a.end < b.start or differences == 1


def test_no_fixed_span_does_well():
    from hlgt_jax.training.metrics import iou

    truth = np.array([(event.start, event.end) for events in CLIPS for event in events])
    assert (iou(truth[:, None], truth) >= 0.7).mean(1).max() < 0.15


def test_frames_and_features_show_the_event():
    event = Event(1, 5, "red", "square", ACTIONS[1], (0.3, 0.5, 0.15))  # moves right
    frames = world.render([event])
    assert np.flatnonzero(frames.any((1, 2, 3))).tolist() == list(range(2, 10))
    assert frames[2, 24, 14].tolist() == [230, 50, 50] and not frames[9, 24, 14].any()
    features = describe_frames(frames)
    assert not features[:2].any() and not features[10:].any()
    np.testing.assert_allclose(features[5, :3], 3 * np.array([230, 50, 50]) / 230 - 1.5, atol=0.03)
    np.testing.assert_allclose(features[5, -4:-1], [2 * np.tanh(30 * 0.28 / 8), 0, 0], atol=0.1)


def test_boundaries_say_what_changed():
    pose = (0.5, 0.5, 0.1)
    events = [
        Event(2, 5, "red", "cross", ACTIONS[4], pose),
        Event(5, 9, "blue", "cross", ACTIONS[4], pose),
    ]
    assert [tuple(boundary.values()) for boundary in world.boundaries("v", events)] == [
        ("v_0", 2, 0, 5, "Change of Subject", "red cross", "/0", "/1"),
        ("v_1", 5, 2, 9, "Change of Color", "cross", "in red", "turn blue"),
        ("v_2", 9, 5, 24, "Change of Subject", "blue cross", "/1", "/0"),
    ]


def test_the_world_is_the_same_every_time(tmp_path):
    contents = []
    for folder in (tmp_path / "a", tmp_path / "b"):
        write_demo(folder, 3)
        contents.append({path.name: path.read_bytes() for path in folder.rglob("*.*")})
    assert contents[0] == contents[1] and "test-1.npy" in contents[0]
