"""Grounding with no training, and training that starts there, on tiny generated backbones."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
from flax.traverse_util import flatten_dict

import whenwhat
from hlgt_jax.training.calibration import uncalibrated
from input_pipeline.annotations.sentences import read_sentences
from input_pipeline.features.recipe import WORD_COLUMNS
from input_pipeline.video.clips import write_video
from tests.support.small_runs import lines, weights
from tests.support.tiny_backbones import write_backbone
from whenwhat.checking import check_data, resolve
from whenwhat.cli import main
from whenwhat.training import is_finished, with_own_choices
from whenwhat_core.backbones.text_encoder import TextEncoder
from whenwhat_core.runs.checkpoints import saved_steps
from whenwhat_core.runs.folder import RunFolder

SAID = ["the red square", "green circle moves", "blue", "xyz q"]


def track(texts):
    """Each text for four seconds."""
    times = [f"00:{4 * n // 60:02}:{4 * n % 60:02},000" for n in range(len(texts) + 1)]
    return "\n".join(f"{n + 1}\n{times[n]} --> {times[n + 1]}\n{t}\n" for n, t in enumerate(texts))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A sentence encoder, eight tracks, their features and a sheet of what they say."""
    folder, rng = tmp_path_factory.mktemp("tracks"), np.random.default_rng(0)
    (folder / "bert").mkdir()
    (folder / "tracks").mkdir()
    write_backbone(folder / "bert", "bert")
    sheet = "video,start,end,sentence\n"
    for index in range(8):
        texts = rng.permutation(SAID).tolist()
        (folder / f"tracks/{index}.srt").write_text(track(texts))
        sheet += "".join(f"{index},{4 * n},{4 * n + 4},{text}\n" for n, text in enumerate(texts))
    (folder / "sheet.csv").write_text(sheet)
    flags = [f"--backbone={folder}/bert", "--fps=0.5", f"--out={folder}/features"]
    assert main(["extract", str(folder / "tracks"), *flags]) == 0
    return folder


def test_a_backbones_name_serves_as_a_run(folder, tmp_path, cli):
    data = ["--annotations", folder / "sheet.csv", "--features", folder / "features"]
    scores = json.loads(cli("evaluate", folder / "bert", *data, "--json"))
    # An answer of two cues, of the video's four, is a hit by chance half of the time.
    assert scores["test"]["R1@0.5"] > 95 and scores["test_wrong_video"]["R1@0.5"] < 60
    cli("predict", folder / "bert", *data, "--out", tmp_path / "out.jsonl")
    scored = json.loads(cli("score", folder / "sheet.csv", tmp_path / "out.jsonl", "--json"))
    assert scored == scores["test"]

    first = lines(tmp_path / "out.jsonl")[1]
    answer = json.loads(
        cli("ground", folder / "bert", folder / "features/0.npy", first["query"], "--json")
    )
    assert answer["pred_relevant_windows"][0][:2] == first["pred_relevant_windows"][0][:2]
    assert "Give --features" in cli("evaluate", folder / "bert", *data[:2], fails=True)
    assert "Give --annotations" in cli("evaluate", folder / "bert", *data[2:], fails=True)


def test_a_track_is_grounded_as_it_is_and_a_video_is_refused(folder, write, tmp_path):
    grounder = whenwhat.Grounder.load(folder / "bert")
    video = grounder.encode(write("talk.srt", track([SAID[0], SAID[1], SAID[0], SAID[0]])))
    assert video.duration == 16 and grounder.ground(video, SAID[1])[0][:2] == (4, 8)
    write_video(tmp_path / "a.mp4", np.zeros((2, 16, 16, 3), np.uint8), 1)
    with pytest.raises(whenwhat.InputError, match="encodes only text"):
        grounder.encode(tmp_path / "a.mp4")


def config_for(folder, **data):
    config = whenwhat.load_config("custom")
    config.data.update(
        {"train": str(folder / "sheet.csv"), "features": str(folder / "features")} | data
    )
    config.model.update(width=8, local_level=False, global_level=False, decoder_layers=0)
    return config


def test_training_starts_from_the_match_and_stops_there_if_it_only_gets_worse(
    folder, tmp_path, cli
):
    config = config_for(folder, val=str(folder / "sheet.csv"))
    config.model.queries = "matching"
    config.train.update(learning_rate=30.0, weight_decay=0)
    scores = whenwhat.train(config, tmp_path / "run")["val"]
    run = RunFolder(tmp_path / "run")
    assert saved_steps(run.best) == [0] and scores["R1@0.5"] > 90
    schedule = run.read_manifest().config["train"]
    epochs = sum("val/R1@0.5" in line for line in lines(run.history_file))
    assert (schedule["epochs"], schedule["patience"], epochs) == (40, 20, 20)
    kind, given = resolve(config)
    assert is_finished(kind, run, with_own_choices(kind, run, given))


def late_halves(folder, write, copies=1):
    """Labels that leave out the first half of what is said, which no untrained model can know."""
    rows = [line.split(",") for line in (folder / "sheet.csv").read_text().splitlines()[1:]]
    late = "".join(f"{video},{int(end) - 2},{end},{text}\n" for video, _, end, text in rows)
    return str(write("late.csv", "video,start,end,sentence\n" + late * copies))


def test_a_few_labels_are_fitted_at_once_with_none_held_out(folder, tmp_path, write, cli):
    sheet, run = late_halves(folder, write), tmp_path / "run"
    data = f"--config.data.train={sheet}", f"--config.data.features={folder}/features"
    train = "train", "--config=custom", f"--workdir={run}", *data
    cli(*train)
    assert "model.queries=formula" in cli.err and "held out" not in cli.err
    assert "Learned from 32 labels" in cli.err and "now lasts 2 s" in cli.err
    scores = json.loads((run / "metrics.json").read_text())
    # The formula treats both ends alike, so it learns the length but not which half is meant.
    assert scores["train_cross_validated"]["R1@0.7"] > 40 > 10 > scores["train_untrained"]["R1@0.7"]
    assert not saved_steps(RunFolder(run).latest)
    assert json.loads(cli("evaluate", run, "--split=train", "--json"))["train"]["R1@0.7"] > 40
    cli(*train)
    assert "already finished" in cli.err
    cli(*train, f"--workdir={run}-2", f"--config.train.init_from={run}")
    assert "Learned from 32 labels" in cli.err

    cli("export", run, tmp_path / "model")
    inputs = json.loads((tmp_path / "model.json").read_text())["inputs"]
    assert {"embedding", "hashed_words"} <= {*inputs}


def test_labels_teach_a_search_where_to_cut_for_other_sentences(folder, write, monkeypatch):
    library = whenwhat.Library(folder / "features", folder / "bert")
    library.update()
    labels = [x for x in read_sentences(Path(late_halves(folder, write))) if x.text != SAID[1]]

    def lengths(labels):
        return {r.end - r.start for r in library.search([SAID[1]], 5, labels=labels)[0]}

    assert lengths(labels[:4]) == lengths([]) != lengths(labels) == {2}
    # The next time, the labels' embeddings are in the cache.
    monkeypatch.setattr(TextEncoder, "embed", None)
    library = whenwhat.Library(folder / "features", folder / "bert")
    assert lengths(labels) == {2}


def test_rows_with_words_and_rows_without_serve_either_model(folder, tmp_path):
    grounder, rows = whenwhat.Grounder.load(folder / "bert"), np.load(folder / "features/0.npy")
    assert rows.shape == (8, 8 + WORD_COLUMNS)
    with_words, without = (grounder.encode(x, duration=16) for x in (rows, rows[:, :8]))
    found, vaguer = (grounder.ground(x, SAID[1])[0] for x in (with_words, without))
    assert vaguer.start <= found.start < found.start + 4 == found.end <= vaguer.end
    earlier = dataclasses.replace(grounder.recipe.streams[0], width=8, word_columns=0)
    assert earlier.with_own_columns(rows).shape == (8, 8)
    assert earlier.extraction(2.0).word_columns == 0


def test_the_head_is_chosen_printed_and_obeyed(folder, tmp_path, caplog):
    def checked(**model):
        config = config_for(folder)
        config.model.update(model)
        return check_data(*resolve(config), RunFolder(tmp_path), begun=False).experiment

    caplog.set_level("INFO")
    assert checked().task.config.model.queries == "formula"
    assert "Chosen automatically: model.queries=formula, model.evidence_weight=1.0." in caplog.text
    dense = checked(queries="dense")
    assert (dense.task.config.model.queries, dense.works_untrained) == ("dense", False)
    assert checked(evidence_weight=0.25).task.evidence_weight(uncalibrated()) == 0.25


@pytest.mark.slow
def test_training_learns_a_correction_through_the_encoders_and_the_decoder(folder, tmp_path, write):
    config = config_for(folder, train=late_halves(folder, write, copies=20))
    config.train.update(epochs=3, learning_rate=0.03, weight_decay=0)
    config.model.update(dropout=0.0, local_level=True, global_level=True, decoder_layers=1)
    config.loss.cycle = "none"  # Only the head's losses can then move the encoders.
    assert whenwhat.train(config, tmp_path / "run")["val"]["R1@0.7"] > 70
    assert RunFolder(tmp_path / "run").read_manifest().config["model"]["queries"] == "matching"
    trained = weights(tmp_path / "run")["params"]
    for part in ("video_encoder", "sentence_encoder", "decoder_0"):
        # Biases start at zero.
        biases = [x for name, x in flatten_dict(trained[part]).items() if name[-1] == "bias"]
        assert max(np.abs(bias).max() for bias in biases) > 0.01, part


@pytest.mark.parametrize("is_shared", [True, False])
def test_files_of_text_features_are_paired_if_they_match_their_spans(tmp_path, write, is_shared):
    rng, sheet = np.random.default_rng(0), "video,start,end,sentence\n"
    for name in ("motion", "pictures", "text"):
        (tmp_path / name).mkdir()
    for index in range(30):
        embedding, pictures = rng.normal(size=8), rng.normal(size=(20, 8))
        pictures[5:10] += is_shared * embedding
        np.save(tmp_path / f"pictures/{index}.npy", pictures)
        np.save(tmp_path / f"motion/{index}.npy", rng.normal(size=(20, 8)))
        tokens = rng.normal(size=(3, 8))
        np.savez(
            tmp_path / f"text/qid{index}.npz", last_hidden_state=tokens, pooler_output=embedding
        )
        sheet += f"{index},5,10,a sentence\n"
    config = config_for(
        tmp_path,
        train=str(write("sheet.csv", sheet)),
        features=f"{tmp_path}/motion,{tmp_path}/pictures",
        text_features=str(tmp_path / "text"),
        step=1,
    )
    config.data.val = config.data.train
    checked = check_data(*resolve(config), RunFolder(tmp_path / "run"), begun=False)
    assert checked.experiment.recipes["text_features"].paired_stream == (1 if is_shared else None)
    val = checked.splits["val"]
    sentences = val.load(val.arrange(None)[0], slice(1)).sentences
    assert sentences.lengths.max() == 3
    if is_shared:
        assert not sentences.embeddings[..., :8].any() and sentences.embeddings[0, 0, 8:].all()
