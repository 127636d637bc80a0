import json
import shutil

import jax
import numpy as np

import whenwhat
from input_pipeline.annotations.boundaries import read_boundaries
from input_pipeline.demo.files import write_demo
from tests.support.small_runs import command, lines, weights
from whenwhat_core.backbones.families import load_backbone
from whenwhat_core.backbones.text_encoder import TextEncoder


def test_fine_tuning_lowers_the_loss_and_changes_both_backbones(tiny_clip, tiny_swin, tmp_path):
    clip, run = shutil.copytree(tiny_clip, tmp_path / "clip"), tmp_path / "run"
    config = whenwhat.load_config("demo_gebc")
    config.data.update(
        demo_videos=6,
        finetune=True,
        backbone=str(clip),
        motion_backbone=str(tiny_swin),
        step=0.5,
        motion_step=0.5,
    )
    config.model.update(width=16, layers=1)
    config.window.frames = 2
    config.train.update(
        epochs=5, batch_size=24, learning_rate=1e-2, backbone_learning_rate=1e-4, weight_decay=0
    )
    whenwhat.train(config, run)

    history = lines(run / "history.jsonl")
    assert history[-1]["loss"] < 0.8 * history[0]["loss"]
    for kind, folder in {"features": clip, "motion": tiny_swin}.items():
        before, after = load_backbone(str(folder))[1], weights(run)["backbones"][kind]
        moves = jax.tree.leaves(jax.tree.map(lambda a, b: np.abs(a - b).max(), before, after))
        # Adam moves a weight by about its learning rate each step.
        assert min(moves) > 0 and max(moves) < 2e-4 * history[-1]["step"]

    shutil.rmtree(clip)  # the run stands alone
    captioner, boundary = (
        whenwhat.Captioner.load(run),
        read_boundaries(run / "data/val_boundaries.json")[0],
    )
    video = captioner.encode(run / "data/videos/val-0.mp4")
    caption = captioner.caption(video, boundary.time, label=boundary.label)
    assert (boundary.id, *caption[:3]) == (*lines(run / "predictions/val.jsonl")[0].values(),)


def test_text_features_from_clip_and_from_files_train_alike(tiny_clip, tmp_path, cli):
    write_demo(tmp_path / "data", 8)
    rows = lines(tmp_path / "data/train.jsonl")
    (tmp_path / "text").mkdir()
    for row, (tokens, embedding) in zip(
        rows, TextEncoder(str(tiny_clip)).encode([r["query"] for r in rows]), strict=True
    ):
        np.savez(
            tmp_path / f"text/qid{row['qid']}.npz",
            last_hidden_state=tokens,
            pooler_output=embedding,
        )
    data = {
        "data__demo_videos": 0,
        "data__train": tmp_path / "data/train.jsonl",
        "data__features": tmp_path / "data/features",
    }
    for name, source in {"clip": tiny_clip, "files": tmp_path / "text"}.items():
        cli(*command(tmp_path / name, train__max_steps=2, data__text_features=source, **data))
    from_clip, from_files = (
        lines(tmp_path / f"{name}/predictions/val.jsonl")[0] for name in ("clip", "files")
    )
    question = tmp_path / f"data/features/{from_clip['vid']}.npy", from_clip["query"]
    typed = json.loads(cli("ground", tmp_path / "clip", *question, "--json"))
    first = from_clip["pred_relevant_windows"][0]
    np.testing.assert_allclose(from_files["pred_relevant_windows"][0], first, atol=2e-3)
    # An event has the ranked span's edges, but a score of another kind.
    np.testing.assert_allclose(typed["pred_relevant_windows"][0][:2], first[:2], atol=2e-3)
    assert "cannot take new sentences" in cli("ground", tmp_path / "files", *question, fails=True)

    both = command(
        tmp_path / "both",
        data__text_features=tmp_path / "text",
        data__val=tmp_path / "data/val.jsonl",
        **data,
    )
    assert "different sentences the same" in cli(*both, fails=True)
