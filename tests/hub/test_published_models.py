"""The published models, downloaded by name, on the versions that the base install has.

tests/parity compares them with transformers, but on the older versions that it requires.
"""

import json

import jax
import numpy as np
import pytest
import skimage.data
from PIL import Image

import whenwhat
from hlgt_jax.serving.events import FAIR
from input_pipeline.features.recipe import unit_rows
from input_pipeline.text.rows import track_rows
from input_pipeline.text.subtitles import Cue, read_track, webvtt
from input_pipeline.video.clips import write_video
from tests.support.fake_hub import serving
from tests.support.small_runs import command
from whenwhat_core.backbones.families import load_backbone, weights_id
from whenwhat_core.backbones.text_encoder import TextEncoder, text_encoder

SIGLIP, MINILM = "google/siglip-base-patch16-224", "sentence-transformers/all-MiniLM-L6-v2"


def test_siglip_matches_pictures_with_their_descriptions():
    y, x = np.mgrid[-112:112, -112:112]
    pictures = {
        "A red circle.": (np.hypot(x, y) < 70, (220, 0, 0)),
        "A blue square.": (np.maximum(abs(x), abs(y)) < 60, (0, 0, 220)),
        "Black and white stripes.": (x // 16 % 2 == 0, (0, 0, 0)),
    }
    frames = [np.uint8(np.where(on[..., None], colour, 255)) for on, colour in pictures.values()]
    backbone, params = load_backbone(SIGLIP)
    pixels = np.stack([backbone.prepare([frame]) for frame in frames])
    rows, encoder = (
        np.asarray(jax.jit(backbone.module().apply)(params, pixels)),
        TextEncoder(SIGLIP),
    )
    cosines = unit_rows(rows) @ unit_rows(encoder.embed([*pictures])).T
    logits = encoder.logit_scale * cosines + encoder.logit_bias
    assert logits.diagonal().min() > logits[~np.eye(3, dtype=bool)].max() + 3


def test_a_paraphrase_finds_its_subtitle(write):
    said = ["I pour myself a cup of coffee.", "The dog is barking.", "Please shut the window."]
    cues = [f"00:0{2 * n}.000 --> 00:0{2 * n + 2}.000\n{text}" for n, text in enumerate(said)]
    track, encoder = write("talk.vtt", "\n\n".join(["WEBVTT", *cues])), text_encoder(MINILM)
    rows = track_rows(read_track(track), encoder, 2)
    queries = encoder.embed(["a noisy puppy", "close it, there is a draught", "a hot drink"])
    assert (queries @ rows.T).argmax(1).tolist() == [1, 2, 0]


def test_a_run_trains_on_a_sentence_encoder(tmp_path, cli):
    cli(*command(tmp_path, data__demo_videos=8, train__max_steps=2, data__text_features=MINILM))
    features = tmp_path / "data/features/val-0.npy"
    answer = json.loads(cli("ground", tmp_path, features, "a crimson disc", "--json"))
    assert answer["query"] == "a crimson disc" and "does not know" not in cli.err


@pytest.mark.parametrize("name", [SIGLIP, MINILM, "microsoft/resnet-50"])
def test_a_downloaded_model_needs_no_network(name):
    first = weights_id(name)
    with serving(lambda request: pytest.fail(f"{request.url} was asked for")):
        assert weights_id(name) == first


def test_siglip_grounds_sentences_in_a_video_spliced_from_real_pictures(tmp_path):
    """The pictures come with scikit-image, and are in the public domain or under CC0."""
    shown = ["coffee", "chelsea", "astronaut", "rocket", "chelsea"]
    pictures = [Image.fromarray(getattr(skimage.data, name)()).resize((256, 192)) for name in shown]
    write_video(tmp_path / "spliced.mp4", np.stack(pictures).repeat(4, axis=0), 1)
    grounder = whenwhat.Grounder.load(SIGLIP)
    video = grounder.encode(tmp_path / "spliced.mp4")
    expected = {
        "a cup of coffee on a saucer": [(0, 4)],
        "a cat looks at the camera": [(4, 8), (16, 20)],
        "an astronaut smiles in front of a flag": [(8, 12)],
        "a rocket on its launch pad": [(12, 16)],
        "children play football on a beach": [],
    }
    found = zip(expected, grounder.ground(video, [*expected]), strict=True)
    assert {text: sorted(moment[:2] for moment in moments) for text, moments in found} == expected

    library = whenwhat.Library(tmp_path)
    library.update()
    found = zip(expected, library.search([*expected], min_score=FAIR), strict=True)
    assert {text: sorted((r.start, r.end) for r in results) for text, results in found} == expected

    words = {"coffee": "coffee", "cat": "chelsea", "astronaut": "astronaut", "rocket": "rocket"}
    for word, (first, *_) in zip(words, library.search([*words]), strict=True):
        assert shown[int(first.peak) // 4] == words[word] and first.strength != "weak", word
    assert library.search(["giraffe"])[0][0].strength == "weak"
    pictures[3].transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(tmp_path / "mirrored.jpg")
    (first, *_), *_ = library.search([""], like=library.example(tmp_path / "mirrored.jpg"))
    assert (first.start, first.end, first.strength) == (12, 16, "strong")


def test_subtitles_are_found_by_their_meaning_in_their_own_language(tmp_path):
    lines = {
        "th": ["สวัสดีตอนเช้าครับ", "วันนี้ฝนตกหนักมาก", "ผมชอบกินข้าวผัด"],
        "ru": ["Доброе утро", "Совет утвердил бюджет на следующий год", "Спасибо за внимание"],
    }
    for seed, (language, texts) in enumerate(lines.items()):
        write_video(tmp_path / f"{language}.mp4", np.full((20, 32, 32, 3), seed, np.uint8), 1)
        cues = (Cue(7 * n, 7 * n + 4, text) for n, text in enumerate(texts))
        (tmp_path / f"{language}.vtt").write_text("".join(webvtt(cues)), encoding="utf-8")
    library = whenwhat.Library(tmp_path)
    library.update()
    expected = {
        "ผมชอบทานข้าวผัดมาก": [lines["th"][2]],
        "совет одобрил бюджет": [lines["ru"][1]],
        "สุนัขกระโดดลงสระน้ำ": [],
        "собака прыгает в бассейн": [],
    }
    for sentence, results in zip(expected, library.search([*expected]), strict=True):
        assert [r.subtitle for r in results if r.subtitle and r.strength != "weak"] == expected[
            sentence
        ]
