import dataclasses
import json

import numpy as np
import pytest

from input_pipeline.annotations.sentences import read_sentences
from input_pipeline.text.encoders import encode_texts, encoder_of, open_text_store, text_recipe
from tests.support.small_runs import command, lines
from tests.support.tiny_backbones import write_backbone
from whenwhat_core.errors import InputError


def test_a_run_trains_on_a_text_tower_and_takes_typed_sentences(tmp_path, cli):
    clip, run = write_backbone(tmp_path / "clip", "clip"), tmp_path / "run"
    cli(*command(run, data__demo_videos=8, train__max_steps=2, data__text_features=clip))
    predicted = lines(run / "predictions/val.jsonl")[0]
    question = run, run / f"data/features/{predicted['vid']}.npy", predicted["query"]
    typed = json.loads(cli("ground", *question, "--json"))
    np.testing.assert_allclose(
        typed["pred_relevant_windows"][0][:2], predicted["pred_relevant_windows"][0][:2], atol=2e-3
    )
    write_backbone(tmp_path / "clip", "clip", seed=1)
    assert "have changed since the run was trained" in cli("ground", *question, fails=True)


def test_stores_follow_the_weights_also_for_a_recipe_that_records_none(tmp_path, write):
    sentences = read_sentences(write("sheet.csv", "video,start,end,sentence\na,0,1,red\n"), [])
    recipe = text_recipe(name := write_backbone(tmp_path / "bert", "bert"), sentences)
    released = dataclasses.replace(
        recipe, streams=(dataclasses.replace(recipe.streams[0], weights=""),)
    )
    before = open_text_store(sentences, name, released)[0].copy()
    np.testing.assert_array_equal(before, open_text_store(sentences, name, recipe)[0])

    write_backbone(tmp_path / "bert", "bert", seed=1)
    with pytest.raises(InputError, match="have changed"):
        open_text_store(sentences, name, recipe)
    after = open_text_store(sentences, name, released)[0]
    assert np.abs(after - before).max() > 0.1
    np.testing.assert_array_equal(
        after, next(encode_texts(["red"], released, encoder_of(released)))[0]
    )
