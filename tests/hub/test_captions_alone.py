"""A captioner that is trained on the demo world's captions alone reads the world's videos."""

import json

from input_pipeline.annotations.boundaries import read_boundaries
from input_pipeline.demo.files import write_demo
from input_pipeline.demo.world import COLOURS


def test_a_run_with_no_videos_captions_one_and_is_carried_on_with_videos(tmp_path, cli):
    write_demo(data := tmp_path / "data", 60)
    text = ["train", "--config=kinetics_gebc_text", f"--workdir={tmp_path / 'text'}"]
    text += [f"--config.data.train={data / 'train_boundaries.json'}", "--config.data.stand_ins=3"]
    cli(*text, "--config.train.epochs=20", "--config.train.batch_size=48")

    truth = [
        b
        for b in read_boundaries(data / "test_boundaries.json")
        if b.video == "test-0" and b.captions[0].split()[0] in COLOURS and b.captions[2] != "/0"
    ]
    ask = ["caption", tmp_path / "text", "--video", data / "videos/test-0.mp4", "--json"]
    said = map(json.loads, cli(*ask, "--at", *(b.time + 0.5 for b in truth)).splitlines())
    right = [b.captions[0].split()[0] in str(own) for b, own in zip(truth, said, strict=True)]
    assert sum(right) > len(truth) / 2
    assert len(cli(*ask).splitlines()) >= 2

    rows = [",".join(["test-0", str(b.time), *b.captions]) for b in truth]
    (sheet := tmp_path / "own.csv").write_text(
        "\n".join(["video,time,subject,before,after", *rows])
    )
    more = ["train", "--config=custom_gebc", f"--workdir={tmp_path / 'more'}"]
    more += [f"--config.data.{split}={sheet}" for split in ("train", "val")]
    more += [f"--config.data.features={data / 'videos'}", "--config.train.epochs=10"]
    cli(*more, f"--config.train.init_from={tmp_path / 'text'}")
    assert "Extracting" not in cli.err  # `caption` left the features in the cache
    assert json.loads((tmp_path / "more/metrics.json").read_text())["val"]["ROUGE_L"] > 50
