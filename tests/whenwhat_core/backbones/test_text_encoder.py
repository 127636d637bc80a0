import math

import numpy as np
import pytest
import safetensors.numpy

from input_pipeline.features.extraction import extractor
from input_pipeline.text.rows import track_rows
from input_pipeline.text.subtitles import Cue, read_track, webvtt
from tests.support.tiny_backbones import MAX_TOKENS, WIDTH, write_backbone, write_settings
from whenwhat_core.backbones.text_encoder import TextEncoder, padded_length, text_encoder
from whenwhat_core.errors import InputError

# With the number of tokens that each has, counting the two that start and end it.
TEXTS = {"red " * 40: MAX_TOKENS, "The red square moves": 6, "up": 4, "": 2, "blue \u5f00": 4}


@pytest.mark.parametrize("kind", ["clip", "siglip", "bert"])
def test_a_text_gets_the_same_features_alone_as_in_any_batch(tmp_path, kind):
    encoder = TextEncoder(write_backbone(tmp_path, kind))
    texts = [*TEXTS, *("green " * count for count in range(1, 9)), "up"]
    together = list(encoder.encode(texts))
    assert [len(text.tokens) for text in together[: len(TEXTS)]] == list(TEXTS.values())
    for text, batched in zip(texts[1:], together[1:], strict=True):
        (alone,) = encoder.encode([text])
        np.testing.assert_allclose(batched.tokens, alone.tokens, atol=1e-5)
        np.testing.assert_allclose(batched.embedding, alone.embedding, atol=1e-5)
    np.testing.assert_array_equal(encoder.embed(texts), [text.embedding for text in together])
    assert encoder.embed([]).shape == (0, 6 if kind == "clip" else WIDTH)


def test_a_query_that_is_asked_again_is_not_encoded_again(tmp_path, monkeypatch):
    encoder = TextEncoder(write_backbone(tmp_path, "bert"))
    (first,) = encoder.encode(["red square"])
    monkeypatch.setattr(encoder, "_run", None)
    np.testing.assert_array_equal(encoder.embed(["red square"]), [first.embedding])


def test_siglip_gets_its_own_tower_which_is_not_causal_as_clips_is(tmp_path):
    for kind, causal in {"clip": True, "siglip": False}.items():
        encoder = TextEncoder(write_backbone(tmp_path / kind, kind))
        square, circle = encoder.encode(["red square", "red circle"])
        assert np.allclose(square.tokens[1], circle.tokens[1], atol=1e-6) == causal
        weights = safetensors.numpy.load_file(tmp_path / kind / "model.safetensors")
        assert encoder.logit_scale == pytest.approx(math.exp(weights["logit_scale"][0]))
        assert encoder.logit_bias == (None if causal else weights["logit_bias"][0])


@pytest.mark.parametrize(
    ("settings", "pool"),
    [
        ({"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": False}, np.mean),
        ({"pooling_mode_cls_token": True}, lambda tokens, axis: tokens[0]),
        ({"pooling_mode": "max"}, np.max),
    ],
)
def test_a_sentence_encoder_pools_as_its_files_state(tmp_path, settings, pool):
    write_backbone(tmp_path, "bert")
    write_settings(tmp_path, {"1_Pooling/config.json": settings})
    (text,) = TextEncoder(str(tmp_path)).encode(["the red square"])
    pooled = pool(text.tokens, axis=0)
    np.testing.assert_allclose(text.embedding, pooled / np.linalg.norm(pooled), atol=1e-6)


def test_a_sentence_encoder_normalises_only_if_told_and_refuses_other_modules(tmp_path):
    modules = [{"path": "", "type": "st.Transformer"}, {"path": "1_Pooling", "type": "st.Pooling"}]
    name = write_backbone(tmp_path, "bert")
    write_settings(tmp_path, {"modules.json": modules})
    (text,) = TextEncoder(name).encode(["the red square"])
    np.testing.assert_allclose(text.embedding, text.tokens.mean(0), atol=1e-6)
    write_settings(tmp_path, {"1_Pooling/config.json": {"pooling_mode_lasttoken": True}})
    with pytest.raises(InputError, match="lasttoken is not supported"):
        TextEncoder(name)
    write_settings(tmp_path, {"modules.json": [*modules, {"path": "2", "type": "st.Dense"}]})
    with pytest.raises(InputError, match="Transformer, Pooling, Dense are not supported"):
        TextEncoder(name)


def test_texts_of_any_length_take_few_shapes():
    assert all(padded_length(tokens) >= tokens for tokens in range(1, 513))
    assert {*map(padded_length, range(1, 513))} == {16, 32, 48, 64, 128, 256, 512}


def test_the_cues_of_many_tracks_share_batches_that_hold_little_padding(tmp_path, monkeypatch):
    name, words = write_backbone(tmp_path, "bert"), ["red", "green", "blue", "square", "circle"]
    rng, tracks = np.random.default_rng(0), [tmp_path / f"{n}.vtt" for n in range(60)]
    for track in tracks:
        texts = (" ".join(rng.choice(words, rng.integers(4, 12))) for _ in range(5))
        track.write_text("".join(webvtt(Cue(n, n + 1, text) for n, text in enumerate(texts))))
    tracks[7].write_text("WEBVTT\n")
    encoder, batches = text_encoder(name), []
    run = encoder._run
    monkeypatch.setattr(encoder, "_run", lambda ids, at: batches.append(at) or run(ids, at))
    pieces = [*extractor(name).pieces(tracks, 1.0)]
    assert {batch.shape for batch in batches} == {(8, 64)} and len(batches) <= 6
    assert [piece.video for piece in pieces if piece.error] == [tracks[7]]
    for track in tracks[::20]:
        rows = [piece.row for piece in pieces if piece.video == track][:-1]
        np.testing.assert_allclose(rows, track_rows(read_track(track), encoder, 1.0), atol=1e-5)
