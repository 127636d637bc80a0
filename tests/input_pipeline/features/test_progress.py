from pathlib import Path

from input_pipeline.features.progress import Meter


def test_a_video_that_states_no_duration_counts_as_the_others_do():
    reports, (first, *_) = [], (tracks := [*map(Path, "abcd")])
    meter = Meter(dict.fromkeys(tracks, 0.0), 2.0, reports.append)
    for _ in range(5):
        meter.add_row(first)
    assert reports[-1][:2] == (10, 40)
