"""The models are usable by parts, as docs/parts.md says."""

import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import hlgt_jax
from hlgt_jax.training.metrics import iou

PAGE = Path(__file__).parents[1] / "docs/parts.md"
LOOP, HEAD = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)


@pytest.mark.slow
def test_the_pages_loop_learns_to_ground():
    exec(LOOP, names := {})
    best, truth = np.asarray(names["ranking"].spans[:, 0]), names["test"].truth[:, 0]
    assert (iou(best, truth) >= 0.5).mean() > 0.9


def test_the_pages_head_gives_a_loss_and_a_ranking(monkeypatch):
    monkeypatch.setitem(hlgt_jax.HEADS, "rows", None)  # so that it is removed afterwards
    exec(HEAD, {})
    config = hlgt_jax.ModelConfig(width=4, heads=1, queries="rows", max_rows=12)
    videos = hlgt_jax.Videos.pad([np.ones((12, 3))], [6.0], 12)
    sentences = hlgt_jax.Sentences(np.ones((2, 4, 5)), np.array([4, 2]), np.zeros(2, int))
    pack = hlgt_jax.Pack(videos, sentences, np.tile([0.2, 0.6], (2, 1, 1)))

    def run(key):
        output, _ = hlgt_jax.HLGT(config).init_with_output(key, videos, sentences)
        terms = hlgt_jax.loss(output, pack, config, hlgt_jax.LossConfig())
        return output.proposals.spans, terms["loss"], hlgt_jax.rank(output, config).spans

    assert [x.shape for x in jax.eval_shape(run, jax.random.key(0))] == [
        (2, 12, 2),
        (2,),
        (2, 10, 2),
    ]


def test_importing_the_parts_loads_no_file_or_data_code():
    program = """
import sys
from gebc_jax import *
from hlgt_jax import *
print(*sys.modules)
"""
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    others = r"input_pipeline|whenwhat_core\.(io|runs|cpu|devices)|av$|grain|h5py|orbax|huggingface"
    assert "hlgt_jax.model" in loaded and not [name for name in loaded if re.match(others, name)]
