"""`search`, `index` and `Library`, on generated videos with tiny generated backbones."""

import json
import os
import shutil

import av
import numpy as np
import pytest

import whenwhat
from input_pipeline.features import extraction
from input_pipeline.features.recipe import RECIPE_FILE, Extraction
from input_pipeline.text.subtitles import Cue, webvtt
from input_pipeline.video.clips import write_video
from tests.support.colour_videos import add_video
from whenwhat_core.backbones.text_encoder import text_encoder
from whenwhat_core.io.files import write_json

SAID = "the square"


def test_the_index_follows_the_folder_and_outlasts_the_cache(videos, models, cli, monkeypatch):
    decoded, frames = [], extraction.frames_of_rows
    monkeypatch.setattr(
        extraction,
        "frames_of_rows",
        lambda p, *a, **k: decoded.append(p.name) or frames(p, *a, **k),
    )
    run = f"--run={models['clip']}"

    def paths():
        (line,) = cli("search", videos, SAID, run, "--json", "--top=99").splitlines()
        assert json.loads(line)["query"] == SAID
        return {each["path"].removeprefix(f"{videos}/") for each in json.loads(line)["moments"]}

    cli("index", videos, run)
    assert paths() == {"a.mp4", "trips/b.mp4"} and len([*videos.rglob("*")]) == 3
    (videos / "trips/b.mp4").rename(videos / "c.mp4")
    add_video(videos / "a.mp4", 7, seconds=8)
    (videos / "broken.mp4").write_bytes(b"no video")
    (videos / "recipe.json").write_text('{"soup": 1}')
    assert paths() == {"a.mp4", "c.mp4"} and "broken.mp4" in cli.err
    assert sorted(decoded) == ["a.mp4", "a.mp4", "b.mp4", "broken.mp4"]
    assert "The index lacks 1 file, named above" in cli("index", videos, run, fails=True)

    for name in ("a.mp4", "broken.mp4"):
        (videos / name).unlink()
    decoded.clear()
    cli("cache", "--clear")
    assert paths() == {"c.mp4"} and not decoded
    assert whenwhat.Library(videos, models["clip"]).videos == {"c": (videos / "c.mp4", 12)}
    cli("cache", "--clear", "--indexes")
    assert whenwhat.Library(videos, models["clip"]).videos == {}


def test_progress_is_in_seconds_of_video_and_stopping_loses_no_finished_video(videos, models):
    library, seen = whenwhat.Library(videos, models["clip"]), []

    def stop_in_the_second(progress):
        seen.append(progress)
        if progress.video_name == "b.mp4":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        library.update(stop_in_the_second)
    assert [each[:2] for each in seen] == [(n, 24) for n in range(1, 14)]
    assert [*library.videos] == ["a"] and library.search([SAID])[0][0].video == "a"
    library.update()
    assert {each.video for each in library.search([SAID], videos=["trips/b"])[0]} == {"trips/b"}


def test_subtitles_beside_a_video_are_searched_and_results_are_written(videos, models, cli):
    track = videos / "trips/b.en.vtt"
    cues = ["00:00.000 --> 00:04.000\nxyz q", f"00:04.000 --> 00:08.000\n{SAID}"]
    track.write_text("\n\n".join(["WEBVTT", *cues, "00:08.000 --> 00:40.000\nxyz q"]))
    search = "search", videos, SAID, f"--run={models['clip']}", f"--subtitles={models['bert']}"
    out, clips = videos.with_name("out.csv"), videos.with_name("clips")
    printed = cli(*search, "--top=1", "--out", out, "--clips", clips).splitlines()
    assert printed == [SAID, f'  strong    0:04 to 0:08   {videos}/trips/b.mp4   "{SAID}"']
    assert f'"trips/b.mp4",4.0,8.0,"{SAID}"' in out.read_text() and len([*clips.iterdir()]) == 1
    assert "Choose another name" in cli(*search, "--out", track, fails=True)
    assert "did not write" in cli(*search, "--out", videos / "a.mp4", fails=True)
    assert ".vtt, .otio" in cli(*search, "--out", videos / "a.mov", fails=True)
    assert f"0:08   {track}" in cli("search", videos, SAID, f"--run={models['bert']}")
    track.unlink()
    assert f'"{SAID}"' not in cli(*search)


def track(path, *lines):
    """A line every two seconds."""
    path.write_text("".join(webvtt(Cue(2 * n, 2 * n + 1, line) for n, line in enumerate(lines))))
    return path


def library_of(videos, models, **options):
    library = whenwhat.Library(videos, models["clip"], subtitles=models["bert"], **options)
    return library, library.update()


def said(library, sentence, top=10):
    (results,) = library.search([sentence], top)
    return sorted(
        (r.video, r.start, r.end, r.subtitle)
        for r in results
        if r.subtitle and r.strength != "weak"
    )


def test_exact_words_are_found_in_any_script_and_across_cues(videos, models):
    lines = "We met Okonkwo's aunt by the", "old mill at noon.", "วันนี้ฝนตกหนักมาก", "ผมชอบกินข้าวผัด"
    track(videos / "a.vtt", *lines)
    library, _ = library_of(videos, models)
    assert said(library, "okonkwo") == [("a", 0, 1, lines[0])]
    assert said(library, "by the old mill") == [("a", 0, 3, " ".join(lines[:2]))]
    assert said(library, "ฝนตก") == [("a", 4, 5, lines[2])]
    assert said(library, "สุนัขกระโดดลงสระน้ำ") == []  # which the encoder cannot tell from those
    assert said(library, "where is Okonkwo going") == [("a", 0, 1, lines[0])]


def test_exact_words_are_counted_in_the_whole_library_whichever_videos_are_searched(videos, models):
    track(videos / "a.vtt", "ฝนตก")
    track(videos / "trips/b.vtt", "q", "ฝนตก", "z", "ฝนตก")
    library, _ = library_of(videos, models)
    for chosen in (None, ["a"]):
        (results,) = library.search(["ฝนตก"], 99, chosen)
        scores = [r.score for r in results if r.subtitle and r.video == "a"]
        assert scores == [pytest.approx(0.3 + 0.6 / 3)]


def test_a_quotation_is_found_though_one_word_was_misheard(videos, models):
    track(videos / "a.vtt", "три два один", "мы встретились у старой мельницы вчера")
    library, _ = library_of(videos, models)
    (results,) = library.search(["вы встретились у старой мельницы вчера"], 99)
    assert [(r.start, r.score) for r in results if r.subtitle] == [(2, pytest.approx(0.7))]


def test_more_tracks_and_copies_do_not_use_up_the_results(videos, models):
    for number in range(6):
        add_video(videos / f"m{number}.mp4", 10 + number)
        for language in range(4):
            track(
                videos / f"m{number}.{language}.vtt", "q" * (number + 1), SAID, "z" * (language + 1)
            )
    for copy in ("m0 copy", "m0 copy 2"):
        shutil.copy(videos / "m0.mp4", videos / f"{copy}.mp4")
        shutil.copy(videos / "m0.0.vtt", videos / f"{copy}.vtt")
    library, _ = library_of(videos, models)
    assert len({video[:2] for video, *_ in said(library, SAID, top=6)}) == 6
    assert len({r.video for r in library.search(["blue"], 99)[0] if not r.subtitle}) == 8


def test_a_track_inside_the_container_is_searched(videos, models):
    cues = track(videos.with_name("inner.vtt"), "xyz q", SAID)
    with (
        av.open(videos / "a.mp4") as picture,
        av.open(cues) as text,
        av.open(videos / "c.mkv", "w") as out,
    ):
        streams = [out.add_stream_from_template(each.streams[0]) for each in (picture, text)]
        for source, stream in zip((picture, text), streams, strict=True):
            for packet in filter(lambda packet: packet.size, source.demux()):
                packet.stream = stream
                out.mux(packet)
    assert said(library_of(videos, models)[0], SAID) == [("c", 2, 3, SAID)]


def test_rough_tracks_cost_a_warning_and_what_is_not_speech_is_passed_over(
    videos, models, cli, caplog
):
    search = (
        "search",
        videos / "a.mp4",
        "blue circle",
        f"--run={models['clip']}",
        "--subtitles=none",
    )
    cli(*search, "--out", videos / "a.vtt")
    assert "blue circle" in (videos / "a.vtt").read_text()
    track(videos / "a.drone.srt", *(f"iso {n} latitude 10.{n} height {n}" for n in range(5)))
    track(videos / "lost.vtt", SAID), (videos / "a.empty.srt").touch()
    (videos / "trips/b.srt").write_text(f"1\n01:00:05,000 --> 01:00:09,000\n{SAID}\n")
    cli("index", videos, f"--run={models['clip']}", f"--subtitles={models['bert']}")
    assert all(name in cli.err for name in ("lost.vtt", "a.empty.srt", "b.srt starts after"))
    library, _ = library_of(videos, models)
    assert said(library, SAID) == [("trips/b", 5, 9, SAID)]
    assert said(library, "blue circle") == said(library, "latitude") == []


def test_a_drive_that_goes_away_costs_nothing_once_it_is_back(videos, models):
    library, away = whenwhat.Library(videos, models["clip"]), videos.with_name("away")
    for number in range(6):
        add_video(videos / f"trips/{number}.mp4", 20 + number, seconds=80)

    def unplug(progress):
        if progress.done_seconds == 1:
            (videos / "trips").rename(away)

    assert library.update(unplug, thorough=False) and [*library.videos] == ["a"]
    away.rename(videos / "trips")
    assert library.update(thorough=False) == [] and len(library.videos) == 8


def test_clearing_the_cache_stops_no_indexing_and_an_absent_folder_keeps_its_rows(
    videos, models, cli, monkeypatch
):
    library = whenwhat.Library(videos, models["clip"])
    assert (
        library.update(lambda p: p.done_seconds % 6 or cli("cache", "--clear", "--indexes")) == []
    )
    cli("cache", "--clear")
    monkeypatch.setattr(extraction, "extract_each", None)
    away = (videos / "trips").rename(videos.with_name("away"))
    assert library.update() == [] and [*library.videos] == ["a"]
    away.rename(videos / "trips")
    assert library.update() == [] and len(library.videos) == 2


def test_one_bad_entry_costs_only_itself(videos, models, cli):
    (videos / os.fsdecode(b"caf\xe9.mp4")).write_text("no video")
    for _ in range(2):
        printed = cli("search", videos, SAID, f"--run={models['clip']}", "--exclude=trips")
        assert "a.mp4" in printed and "b.mp4" not in printed and "cannot be read" in cli.err


def test_videos_are_chosen_by_any_spelling_and_an_empty_folder_says_so(videos, models):
    library, _ = library_of(videos, models)
    for chosen in ("b", ["trips/b.mp4"]):
        assert {each.video for each in library.search([SAID], videos=chosen)[0]} == {"trips/b"}
    with pytest.raises(whenwhat.InputError, match="no video named 'c'"):
        library.search([SAID], videos="c")
    (empty := videos.with_name("mount")).mkdir()
    with pytest.raises(whenwhat.InputError, match="holds no videos"):
        library_of(empty, models)


def test_a_video_ends_where_its_picture_does(videos, models):
    frames = np.zeros((301, 32, 32, 3), np.uint8)
    frames[200:, ..., 0] = 200
    write_video(path := videos / "odd.mp4", frames, 25)
    library, _ = library_of(path, models)
    assert library.videos["odd"].duration == library.grounder.encode(path).duration
    assert library.videos["odd"].duration == pytest.approx(12.04)
    assert library.search(["red"])[0][0][2:4] == (8, 12.04)


def test_a_shortlist_finds_every_planted_moment_in_long_videos_and_nothing_else(tmp_path, models):
    """The rows are orthogonal to the sentence, but for the planted ones."""
    sentence = text_encoder(models["bert"]).embed([SAID])[0]
    planted = {"long": [(3, 9), (120, 140), (500, 504), (890, 900)], "short": [(20, 30)], "no": []}
    rng = np.random.default_rng(0)
    for name, spans in planted.items():
        rows = rng.normal(size=(1, len(sentence))).repeat(50 if name == "short" else 900, 0)
        rows -= np.outer(rows @ sentence, sentence)
        for start, end in spans:
            rows[start:end] = sentence
        np.save(tmp_path / f"{name}.npy", rows)
    write_json(tmp_path / RECIPE_FILE, Extraction(models["bert"], 2.0))
    library = whenwhat.Library(tmp_path)
    library.update()
    (found,) = library.search([SAID], min_score=0.1)
    expected = [(name, 2 * a, 2 * b) for name, spans in planted.items() for a, b in spans]
    assert sorted((each.video, each.start, each.end) for each in found) == expected
    assert [each.score for each in found] == pytest.approx([0.93] * 5, abs=0.01)
    assert sorted(library.search([SAID], min_score=0.1, exhaustive=True)[0]) == sorted(found)

    shutil.copy(tmp_path / "no.npy", tmp_path / "long.npy")
    (tmp_path / "short.npy").unlink()
    library.update()
    assert library.search([SAID], min_score=0.1) == [[]]
