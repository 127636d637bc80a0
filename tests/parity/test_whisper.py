"""Whisper against transformers, with the published weights."""

import jax
import numpy as np
import pytest
import torch
import transformers

from benchmarks.generated_whisper import Size, write_whisper
from tests.parity.originals import assert_close
from tests.support.wordless_sounds import RATE, wordless_sounds
from whenwhat_core.backbones.families import load_speech_weights, read_speech_model
from whenwhat_core.backbones.pretrained import PretrainedFiles
from whenwhat_core.backbones.whisper import log_mel
from whenwhat_core.devices.compilation import compiled


@pytest.fixture(scope="module")
def samples():
    """Two thirds of a window, and its padding."""
    return np.pad(wordless_sounds(20)["music"], (0, 10 * RATE))[None]


def their_mel(samples, bands):
    extractor = transformers.WhisperFeatureExtractor(feature_size=bands)
    return extractor(samples, sampling_rate=RATE, return_tensors="pt").input_features


@pytest.mark.parametrize("bands", [80, 128])
def test_the_log_mel_input(samples, bands):
    assert_close(np.asarray(log_mel(samples, bands)), their_mel(samples, bands).mT)


def assert_same_network(name, original, samples, tokens):
    model, weights = read_speech_model(PretrainedFiles(name))
    params = load_speech_weights(name, model, weights)
    with torch.no_grad():
        expected = original(their_mel(samples, model.bands), decoder_input_ids=torch.tensor(tokens))
    encode = compiled(lambda params, samples: model.apply(params, samples, method="encode"))
    assert_close(np.asarray(encode(params, samples)), expected.encoder_last_hidden_state)
    logits = compiled(model.apply)(params, samples, np.array(tokens))
    assert_close(jax.device_get(logits), expected.logits)


@pytest.mark.parametrize("name", ["openai/whisper-tiny", "openai/whisper-base"])
def test_the_encoder_and_the_logits_through_the_cache(samples, name):
    folder = PretrainedFiles(name).path("model.safetensors").parent
    original = transformers.WhisperForConditionalGeneration.from_pretrained(folder)
    assert_same_network(name, original, samples, [[50258, 50259, 50359, 50364, 2425, 1002]])


def test_a_model_with_more_bands_and_a_shallow_decoder_as_the_largest_have(samples, tmp_path):
    name = write_whisper(tmp_path, Size(16, 2, 2, 1, bands=128, words=12, languages=2), 0.3)
    sizes = {"d_model": 16, "num_mel_bins": 128, "vocab_size": 1523, "pad_token_id": 12}
    for part, layers in (("encoder", 2), ("decoder", 1)):
        sizes |= {f"{part}_layers": layers, f"{part}_attention_heads": 2, f"{part}_ffn_dim": 64}
    config = transformers.WhisperConfig(**sizes)
    original = transformers.WhisperForConditionalGeneration.from_pretrained(name, config=config)
    assert_same_network(name, original, samples, [[13, 14, 3]])
