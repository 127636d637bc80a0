import pytest

from tests.support.colour_videos import add_video
from tests.support.tiny_backbones import write_colour_backbone


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    kinds = "clip", "bert"
    return {kind: write_colour_backbone(tmp_path_factory.mktemp(kind), kind) for kind in kinds}


@pytest.fixture
def videos(tmp_path, monkeypatch):
    monkeypatch.setenv("WHENWHAT_CACHE", str(tmp_path / "cache"))
    for seed, name in enumerate(["a.mp4", "trips/b.mp4"]):
        add_video(tmp_path / "videos" / name, seed)
    return tmp_path / "videos"
