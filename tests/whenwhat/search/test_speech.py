"""`--speech` and `transcribe`, on generated videos. A stand-in for the network hears any beep."""

import json
import shutil

import numpy as np
import pytest

import whenwhat
from benchmarks.generated_whisper import Size, write_whisper
from input_pipeline.text.subtitles import read_track
from tests.support.clock_videos import write_clock
from tests.support.tiny_backbones import write_backbone
from whenwhat_core.backbones.recognizer import Recognizer, Segment

SAID = "The circle moves."


@pytest.fixture
def whisper(tmp_path, monkeypatch):
    """The model's name, and a list of the windows that it has been given."""
    heard = []

    def decode(_, windows):
        for window in windows:
            heard.extend([] if window is None else [window])
            yield None if window is None else [Segment(0, len(window) // 320, SAID)]

    monkeypatch.setattr(Recognizer, "decode", decode)
    monkeypatch.setattr(Recognizer, "segments", lambda _, segments: segments)
    write_backbone(folder := tmp_path / "whisper", "bert")  # for its tokenizer
    return write_whisper(folder, Size(8, 2, 1, 1, words=12)), heard


@pytest.fixture
def talks(videos):
    """Beside the two videos that have no sound."""
    write_clock(videos / "talk.mp4", sound=(0, 100), beeps=[40, 45])
    write_clock(videos / "trips/subtitled.mp4", sound=(0, 100), beeps=[20])
    (videos / "trips/subtitled.srt").write_text("1\n00:00:01,000 --> 00:00:03,000\nred square\n")
    return videos


def test_a_library_remembers_speech_and_transcribes_each_video_once(talks, models, whisper, cli):
    (model, heard), before = whisper, sorted(talks.rglob("*"))
    flags = f"--run={models['clip']}", f"--subtitles={models['bert']}"

    def said(*more):
        moments = json.loads(cli("search", talks, "circle moves", "--json", *flags, *more))
        return {m["video"]: m for m in moments["moments"] if m["subtitle"] == SAID}

    assert not said() and not heard
    cli("index", talks, *flags, "--speech-model", model)
    assert "no transcript" in cli.err and "a.mp4" in cli.err and "b.mp4" in cli.err
    assert len(heard) == 1 and sorted(talks.rglob("*")) == before
    moment = said()["talk"]
    np.testing.assert_allclose([moment["start"], moment["end"]], [4, 4.6], atol=0.15)

    cli("cache", "--clear")
    (talks / "talk.mp4").rename(talks / "renamed.mp4")
    write_clock(talks / "new.mp4", sound=(0, 100), beeps=[70])
    assert said().keys() == {"renamed", "new"} and len(heard) == 2
    library = whenwhat.Library(talks, models["clip"], subtitles=models["bert"])
    assert [cue.text for cue in library.transcript("new")] == [SAID]
    assert library.transcript("trips/subtitled") == [(1, 3, "red square")]
    assert library.transcript("a") == []
    assert not said("--no-speech") and not said()
    assert "cannot be left out" in cli("index", talks, "--speech", "--subtitles=none", fails=True)


def test_stopping_loses_no_finished_transcript(talks, models, whisper):
    (model, heard), seen = whisper, []
    write_clock(talks / "then.mp4", sound=(0, 100), beeps=[70])
    whenwhat.Library(talks, models["clip"], subtitles=models["bert"]).update()
    library = whenwhat.Library(talks, models["clip"], subtitles=models["bert"], speech=model)

    def stop_in_the_second(progress):
        seen.append(progress.done_seconds)
        if progress.video_name == "then.mp4":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        library.update(stop_in_the_second)
    assert seen == [*range(1, len(seen) + 1)] and library.spoken() == {"talk", "trips/subtitled"}
    heard.clear()
    assert library.update() == [] and len(heard) == 1 and "then" in library.spoken()


def test_transcribe_writes_tracks_and_names_the_videos_that_get_none(talks, whisper, cli, tmp_path):
    (model, heard), out = whisper, tmp_path / "out"
    shutil.copy(talks / "talk.mp4", talks / "copy.mp4")
    (talks / "broken.mp4").write_bytes(b"no video")
    command = "transcribe", talks, "--out", out, "--model", model
    error = cli(*command, fails=True)
    assert "broken.mp4 cannot be read" in error and "a.mp4" in error
    written = {file.relative_to(out).as_posix() for file in out.rglob("*.vtt")}
    assert written == {"talk.vtt", "copy.vtt", "trips/subtitled.vtt"} and len(heard) == 2
    assert [cue.text for cue in read_track(out / "talk.vtt")] == [SAID]

    (talks / "broken.mp4").unlink()
    cli(*command)
    (out / "talk.vtt").write_text("corrected")
    assert "has been changed since" in cli(*command, fails=True) and len(heard) == 2
