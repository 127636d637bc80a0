"""The commands, on very small captioners and the demo world."""

import json
import pickle
import shutil
import zipfile

import av
import numpy as np
import pytest

import whenwhat
from gebc_jax.extensions.detection import boundary_f1
from input_pipeline.annotations.boundaries import FIELDS, read_boundaries
from input_pipeline.demo.files import write_demo
from input_pipeline.video.clips import write_video
from input_pipeline.video.finding import find_videos, locate_videos
from input_pipeline.video.ids import VideoIds
from tests.support.small_runs import lines
from tests.whenwhat.test_training import run_exported

SMALL = {"data.demo_videos": 60, "model.width": 32, "model.layers": 1, "train.batch_size": 48}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    config = whenwhat.load_config("demo_gebc")
    config.update_from_flattened_dict(SMALL | {"train.epochs": 8, "train.learning_rate": 0.01})
    folder = tmp_path_factory.mktemp("run")
    whenwhat.train(config, folder)
    return folder


def test_a_run_learns_from_the_video_and_score_agrees(run, cli):
    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics["test"]["ROUGE_L"] > metrics["test_wrong_video"]["ROUGE_L"] + 20
    scored = cli(
        "score", run / "data/test_boundaries.json", run / "predictions/test.jsonl", "--json"
    )
    assert json.loads(scored) == metrics["test"]
    assert json.loads(cli("evaluate", run, run, "--ensemble", "--json"))["test"] == metrics["test"]


def test_a_run_is_also_scored_and_chosen_with_no_type_of_change(run, write, cli):
    metrics = json.loads((run / "metrics.json").read_text())
    videos = json.loads((run / "data/test_boundaries.json").read_text())
    untyped = {name: [each | {"label": None} for each in own] for name, own in videos.items()}
    flags = ["--annotations", write("untyped.json", json.dumps(untyped)), "--json"]
    scored = json.loads(cli("evaluate", run, *flags))
    assert scored["test"] == metrics["test_no_type"] != metrics["test"]
    assert "test_no_type" not in scored
    assert "test, no type" in cli("evaluate", run)

    epochs = [line for line in lines(run / "history.jsonl") if "val/CIDEr" in line]
    best = max(line["val/CIDEr"] + line["val/ROUGE_L"] for line in epochs)
    both = [metrics[name]["CIDEr"] + metrics[name]["ROUGE_L"] for name in ("val", "val_no_type")]
    assert best == pytest.approx(np.mean(both))


def test_caption_gives_the_predictions_of_training(run, cli):
    captioner = whenwhat.Captioner.load(run)
    boundaries = read_boundaries(run / "data/test_boundaries.json")
    for boundary, row in zip(boundaries, lines(run / "predictions/test.jsonl"), strict=True):
        video = captioner.encode(run / "data/features", video_id=boundary.video)
        caption = captioner.caption(video, boundary.time, label=boundary.label)
        assert (boundary.id, *caption[:3]) == tuple(row.values())

        if caption.status_before == "/0":
            features = run / f"data/features/{boundary.video}.npy"
            first = ["caption", run, "--video", features, "--at", boundary.time]
            first += ["--label", boundary.label.lower()]

    assert json.loads(cli(*first, "--json"))["status_before"] == "/0"
    assert "before:  (not in view)" in cli(*first)
    assert "outside the video" in cli(*first, "--at=25", fails=True)
    assert "only these labels" in cli(*first, "--label=Cut", fails=True)
    assert "trained for captioning" in cli("ground", run, first[3], "x", fails=True)


def test_caption_takes_the_demos_sample_video(run, cli):
    boundary = read_boundaries(run / "data/test_boundaries.json")[0]
    flags = ["--at", boundary.time, "--label", boundary.label, "--json"]
    files = run / "data/videos/test-0.mp4", run / "data/features/test-0.npy"
    from_video, from_features = (
        json.loads(cli("caption", run, "--video", file, *flags)) for file in files
    )
    assert from_video == pytest.approx(from_features, abs=0.02)  # the video is compressed


def test_a_demo_run_says_that_it_knows_only_the_demos_shapes(run, tmp_path, cli):
    frames = np.random.default_rng(0).integers(0, 256, (10, 48, 64, 3), np.uint8)
    frames[:2] = 0  # a fade from black
    write_video(tmp_path / "real.mp4", frames, 2)
    for _ in ("extracted", "cached"):
        cli("caption", run, "--video", tmp_path / "real.mp4", "--at", 2)
        assert cli.err.count("knows only the demo's shapes") == 1
    cli("caption", run, "--video", run / "data/videos/test-0.mp4", "--at", 2)
    assert "knows only" not in cli.err


def test_an_export_runs_without_this_project(run, tmp_path, cli):
    cli("export", run, tmp_path / "model")
    words = json.loads((tmp_path / "model.json").read_text())["vocabulary"]
    boundaries = read_boundaries(run / "data/test_boundaries.json")[1:3]
    at = np.array([[boundary.time] for boundary in boundaries])
    rows = ((at + (np.arange(6) - 2.5) / 2) / 0.5).astype(int)
    outputs = run_exported(
        tmp_path / "model",
        features=np.load(run / "data/features/test-0.npy")[rows],
        features_times=np.float32(rows * 0.5 - at),
        features_mask=np.ones((2, 6), bool),
        label=np.int32(
            [[words.index(word) for word in b.label.lower().split()] for b in boundaries]
        ),
        fields=np.int32([[0, 1, 2]] * 2),
    )
    captions = [
        [" ".join(words[i] for i in ids if i > 2) for ids in own] for own in outputs["words"]
    ]
    assert captions == [
        [row[f] for f in FIELDS] for row in lines(run / "predictions/test.jsonl")[1:3]
    ]


def test_the_submission_is_the_challenges_zip(run, tmp_path, cli):
    test, out = run / "data/test_boundaries.json", tmp_path / "submission.zip"
    cli("predict", run, "--annotations", test, "--out", out, "--submission")
    with zipfile.ZipFile(out) as archive:
        assert archive.namelist() == ["submit_val.pkl", "submit_test.pkl"]
        for split in ("val", "test"):
            assert pickle.loads(archive.read(f"submit_{split}.pkl")) == {
                row["boundary_id"]: {field.title(): row[field] for field in FIELDS}
                for row in lines(run / f"predictions/{split}.jsonl")
            }


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("vocabulary.json", "red", "pink", "their vocabularies differ"),
        ("run.json", '"step": 0.5', '"step": 1', "their feature recipes differ"),
    ],
)
def test_runs_that_read_differently_form_no_ensemble(run, tmp_path, cli, file, old, new, message):
    other = shutil.copytree(run, tmp_path / "other")
    (other / file).write_text((other / file).read_text().replace(old, new))
    assert message in cli("evaluate", run, other, "--ensemble", fails=True)


def test_the_papers_form_trains_on_three_kinds_of_features(tmp_path, write):
    write_demo(tmp_path / "data", 4)
    rng = np.random.default_rng(0)
    for kind in ("motion", "regions"):
        (tmp_path / kind).mkdir()
    for index, path in enumerate((tmp_path / "data/features").glob("*.npy")):
        np.save(tmp_path / "motion" / path.name, rng.normal(size=(7, 5)))
        np.save(tmp_path / "regions" / path.name, rng.normal(size=(48, index % 4, 6)))
    config = whenwhat.load_config("kinetics_gebc:paper")
    config.data.update(
        train=str(tmp_path / "data/train_boundaries.json"),
        val=str(tmp_path / "data/val_boundaries.json"),
        test="",
        features=str(tmp_path / "data/features"),
        motion=str(tmp_path / "motion"),
        regions=str(tmp_path / "regions"),
        regions_per_frame=2,
        word_vectors=str(write("glove.txt", "red 1.0 2.0\nblue 2.0 1.0\n")),
    )
    config.model.update(width=8, heads=2, layers=1)
    config.train.max_steps = 1
    whenwhat.train(config, tmp_path / "run")

    captioner = whenwhat.Captioner.load(tmp_path / "run")
    kinds = {"motion": tmp_path / "motion/val-0.npy", "regions": tmp_path / "regions/val-0.npy"}
    with pytest.raises(whenwhat.InputError, match="--motion"):
        captioner.encode(tmp_path / "data/features/val-0.npy")
    video = captioner.encode(tmp_path / "data/features/val-0.npy", **kinds, duration=24)
    b = read_boundaries(tmp_path / "data/val_boundaries.json")[1]
    caption = captioner.caption(video, b.time, label=b.label, previous=b.previous, next=b.next)
    assert (b.id, *caption[:3]) == tuple(lines(tmp_path / "run/predictions/val.jsonl")[1].values())


def test_the_log_has_the_true_boundaries_with_the_captions_of_at(run):
    captioner, found = whenwhat.Captioner.load(run), {}
    for name, video in captioner.encode_all(run / "data/features"):
        if name.startswith("test"):
            found[name] = [*captioner.changes(video)]
            last = video, found[name][-1]
    boundaries = read_boundaries(run / "data/test_boundaries.json")
    truth = [[b.time for b in boundaries if b.video == name] for name in found]
    times = [[change.timestamp for change in changes] for changes in found.values()]
    assert boundary_f1(times, truth, 0.5) > 95

    video, change = last
    caption = captioner.caption(video, change.timestamp)
    assert change[1:] == pytest.approx(tuple(caption), abs=0.011)
    assert 0 < caption.in_words().confidence == caption.confidence <= 1
    assert caption._replace(subject="it").confidence == caption.confidence


def test_a_long_video_is_logged_like_its_parts_and_stillness_gives_nothing(run, tmp_path, cli):
    clip = np.load(run / "data/features/test-0.npy")
    part = np.concatenate([clip[:1].repeat(300, axis=0), clip, clip[-1:].repeat(152, axis=0)])
    np.save(tmp_path / "long.npy", np.tile(part, (5, 1)))  # 250 s each; read lazily, in blocks
    np.save(tmp_path / "still.npy", part[:300])
    log = [*map(json.loads, cli("caption", run, "--video", tmp_path, "--json").splitlines())]
    assert {change.pop("path") for change in log} == {"long"}
    parts = [[], [], [], [], []]
    for change in log:
        number, time = divmod(change["timestamp"] + 1, 250)
        if time > 2:  # not a cut between two parts
            assert 150 < time < 176
            parts[int(number)].append((time, *(change[field] for field in FIELDS)))
    assert len(parts[0]) > 3 and parts == [parts[0]] * 5
    assert cli("caption", run, "--video", tmp_path / "still.npy") == "nothing changes\n"


def test_the_log_as_files(run, tmp_path, cli):
    videos = tmp_path / "videos"
    (videos / "day").mkdir(parents=True)
    video = shutil.copy(run / "data/videos/test-0.mp4", videos / "day/one.mp4")
    (videos / "broken.mp4").write_bytes(b"no video")
    log = [*map(json.loads, cli("caption", run, "--video", video, "--json").splitlines())]

    cli("caption", run, "--video", videos, "--out", tmp_path / "log.jsonl", fails=True)
    assert "broken.mp4" in cli.err
    assert lines(tmp_path / "log.jsonl") == [{"path": "day/one.mp4"} | each for each in log]

    assert "lacks 1 of the videos" in cli("caption", run, "--video", videos, "--json", fails=True)
    assert len(cli.out.splitlines()) == len(log)

    (videos / "broken.mp4").unlink()
    cli("caption", run, "--video", videos, "--out", tmp_path / "log.csv")
    sheet = read_boundaries(tmp_path / "log.csv")  # so a corrected log can be trained on
    assert [(b.time, b.captions[0]) for b in sheet] == [(c["timestamp"], c["subject"]) for c in log]

    cli("caption", run, "--video", video, "--out", tmp_path / "log.vtt")
    assert "Extracting" not in cli.err
    with av.open(tmp_path / "log.vtt") as track:
        cues = [(float(p.pts * p.time_base), bytes(p).decode()) for p in track.demux() if p.size]
    assert [start for start, _ in cues] == [change["timestamp"] for change in log]
    assert cues[0][1].startswith(log[0]["subject"] + ": ")

    for out, message in {"log.vtt": "belong to one video", "log.txt": "should end in"}.items():
        assert message in cli(
            "caption", run, "--video", videos, "--out", tmp_path / out, fails=True
        )


@pytest.mark.parametrize("name", ["a.mp4", "sub/a.mp4", "-b.mp4"])
def test_a_log_reads_back_as_it_was_written(run, tmp_path, cli, name):
    videos, out = tmp_path / "videos", tmp_path / "log.csv"
    (videos / "sub").mkdir(parents=True)
    for each in ("a.mp4", "sub/a.mp4", "-b.mp4"):
        shutil.copy(run / "data/videos/test-0.mp4", videos / each)

    def logged_files(video):
        cli("caption", run, "--video", video, "--out", out)
        ids = [boundary.video for boundary in read_boundaries(out)]
        return {*locate_videos(videos, find_videos(videos), ids).values()}

    assert logged_files(videos / name) == {videos / name}
    assert videos / name in logged_files(videos)


def test_a_log_of_features_reads_back_with_its_markers(run, tmp_path, cli):
    boundaries, out = read_boundaries(run / "data/test_boundaries.json"), tmp_path / "log.csv"
    truth = next(b for b in boundaries if b.captions[1] == "/0")
    flags = ["--video", run / f"data/features/{truth.video}.npy", "--at", truth.time]
    said = json.loads(cli("caption", run, *flags, "--label", truth.label, "--json", "--out", out))
    assert "in view)" in out.read_text()
    (read,) = read_boundaries(out)
    assert read.captions == tuple(said[field] for field in FIELDS)
    assert VideoIds(b.video for b in boundaries).find(read.video) == truth.video


def test_custom_gebc_suits_itself_to_a_sheet_and_keeps_its_sizes(run, tmp_path, write, cli):
    rows = [
        ",".join([b.video, str(b.time), *b.captions])
        for b in read_boundaries(run / "data/train_boundaries.json")
    ]
    sheet = write("changes.csv", "\n".join(["video,time,subject,before,after", *rows]))
    train = ["train", "--config=custom_gebc", f"--workdir={tmp_path / 'run'}"]
    train += [f"--config.data.train={sheet}", f"--config.data.features={run / 'data/features'}"]
    train += ["--config.train.epochs=6", "--config.model.width=16", "--config.decode.beam=2"]
    cli(*train, "--config.train.learning_rate=0.03")
    config = json.loads((tmp_path / "run/run.json").read_text())["config"]
    assert (config["model"]["layers"], config["data"]["max_words"]) == (1, 4)
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert metrics["val"]["ROUGE_L"] > metrics["val_wrong_video"]["ROUGE_L"] + 20
    predictions = lines(tmp_path / "run/predictions/val.jsonl")
    assert all(row["status_before"] != row["status_after"] for row in predictions)
    cli(*train, "--config.train.learning_rate=0.03")
    assert "already finished" in cli.err
