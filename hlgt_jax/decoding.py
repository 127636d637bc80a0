"""From the model's output to ranked spans."""

from hlgt_jax.heads import head_for
from hlgt_jax.heads.base import Ranking
from hlgt_jax.model import Output
from hlgt_jax.model_config import ModelConfig


def rank(output: Output, config: ModelConfig) -> Ranking:
    """Each sentence's best spans, as shares of its video. The scores are not calibrated."""
    return head_for(config).rank([output.proposals], [config.evidence_weight])
