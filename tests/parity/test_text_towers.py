"""Each text tower against transformers, from the text to its tokens' features and its embedding.

SigLIP and MiniLM have their real weights, downloaded from the hub. The others have random weights.
"""

import pytest
import torch
import transformers

from tests.parity.originals import assert_close
from whenwhat_core.backbones.text_encoder import TextEncoder

torch.set_grad_enabled(False)

TEXTS = [
    "A man's RED T-shirt, and/or <b> 2 dogs!",
    "  Caf\u00e9  \u0414\u0412\u0415\u0420\u042c \u5f00\u95e8 \U0001f600 \ufb01ne\u2026\tx\ny ",
    "up",
    "a long red sentence " * 80,
]


def assert_equals_original(name, original, texts=TEXTS):
    """`original` gives one text's token features and embedding."""
    for text, ours in zip(texts, TextEncoder(str(name)).encode(texts), strict=True):
        for actual, expected in zip(ours, original(text), strict=True):
            assert_close(actual, expected)


def assert_equals_siglip(name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.SiglipModel.from_pretrained(name)

    def original(text):
        options = {"truncation": True, "max_length": 64}
        ids = tokenizer(text, padding="max_length", return_tensors="pt", **options).input_ids
        output, length = model.text_model(ids), len(tokenizer(text, **options).input_ids)
        return output.last_hidden_state[0, :length], output.pooler_output[0]

    assert_equals_original(name, original)
    encoder = TextEncoder(str(name))
    assert encoder.logit_scale == pytest.approx(model.logit_scale.exp().item())
    assert encoder.logit_bias == model.logit_bias.item()


def test_siglip():
    assert_equals_siglip("google/siglip-base-patch16-224")


def test_siglip_2_of_another_size(tiny_siglip_2):
    assert_equals_siglip(tiny_siglip_2)


def test_minilm():
    """As its model card computes an embedding with transformers alone."""
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModel.from_pretrained(name)

    def original(text):
        inputs = tokenizer(text, truncation=True, max_length=256, return_tensors="pt")
        tokens = model(**inputs).last_hidden_state[0]
        return tokens, torch.nn.functional.normalize(tokens.mean(0), dim=0)

    assert_equals_original(name, original, [*TEXTS, *("go " * n for n in range(6))])


def test_clip(tiny_clip):
    tokenizer = transformers.CLIPTokenizer.from_pretrained(tiny_clip)
    model = transformers.CLIPModel.from_pretrained(tiny_clip)

    def original(text):
        inputs = tokenizer(text, truncation=True, max_length=77, return_tensors="pt")
        output = model.text_model(**inputs)
        return output.last_hidden_state[0], model.text_projection(output.pooler_output)[0]

    assert_equals_original(tiny_clip, original)


def test_a_clip_text_model_saved_by_itself(tiny_clip, tmp_path):
    tokenizer = transformers.CLIPTokenizer.from_pretrained(tiny_clip)
    model = transformers.CLIPTextModel.from_pretrained(tiny_clip)
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)

    def original(text):
        output = model(**tokenizer(text, return_tensors="pt"))
        return output.last_hidden_state[0], output.pooler_output[0]

    assert_equals_original(tmp_path, original, ["a red circle"])
