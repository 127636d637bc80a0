"""Sentence encoders (Reimers and Gurevych, 2019): BERT, from the files of sentence-transformers."""

import functools

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from whenwhat_core.backbones import transformer
from whenwhat_core.backbones.base import Family, TextTower
from whenwhat_core.backbones.pretrained import TOKENIZER_FILE, PretrainedFiles, Tokenizer
from whenwhat_core.backbones.weights import Weights, renamed
from whenwhat_core.io.files import read_json

_DEFAULTS = {"hidden_act": "gelu", "layer_norm_eps": 1e-12, "num_attention_heads": 12}
_NAMES = [
    (r"^bert\.", ""),
    (r"^embeddings\.word_embeddings", "token_embedding"),
    (r"^embeddings\.position_embeddings", "position_embedding"),
    (r"^encoder\.layer\.", "layers."),
    (r"attention\.self", "attend.attention"),
    (r"attention\.output\.dense", "attend.attention.out"),
    (r"attention\.output\.LayerNorm", "attend.residual.norm"),
    (r"intermediate\.dense", "feed_forward.inner"),
    (r"output\.dense", "feed_forward.out"),
    (r"output\.LayerNorm", "feed_forward.residual.norm"),
]
# One text's token features [N, D] -> [D].
_POOLINGS = {"cls": lambda x: x[0], "mean": lambda x: x.mean(0), "max": lambda x: x.max(0)}


class _Network(nn.Module):
    stack: transformer.Stack
    vocabulary_size: int
    max_tokens: int
    segments: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, ids: Array, positions: Array) -> tuple[Array, Array]:
        width = self.stack.width
        x = transformer.embed_tokens(ids, positions, self.vocabulary_size, self.max_tokens, width)
        x += nn.Embed(self.segments, width, name="embeddings.token_type_embeddings").embedding[0]
        x = self.stack.block().norm("embeddings.LayerNorm")(x)
        x = self.stack.run(x, transformer.same_text(positions), self.dtype).astype(jnp.float32)
        return x, x


def _pool(pooling: str, normalize: bool, _: list[int], tokens: np.ndarray) -> np.ndarray:
    pooled = _POOLINGS[pooling](tokens)
    return pooled / max(np.linalg.norm(pooled), 1e-12) if normalize else pooled


def _read_pooling(files: PretrainedFiles) -> tuple[str, bool]:
    """How tokens are pooled, and whether the result is scaled to unit length."""
    modules = read_json(files.path("modules.json"), list[dict])
    kinds = [module["type"].rpartition(".")[2] for module in modules]
    if kinds not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        raise ValueError(f"the modules {', '.join(kinds)} are not supported together")
    settings = read_json(files.path(f"{modules[1]['path']}/config.json"), dict)
    # Older files have a flag for each mode, such as "pooling_mode_mean_tokens".
    flags = [key for key, on in settings.items() if key.startswith("pooling_mode_") and on]
    flagged = [key.removeprefix("pooling_mode_").rpartition("_token")[0] or key for key in flags]
    pooling = str(settings.get("pooling_mode") or " and ".join(flagged))
    if pooling not in _POOLINGS:
        raise ValueError(f"pooling by {pooling or 'nothing'} is not supported")
    return pooling, "Normalize" in kinds


def read_text_tower(files: PretrainedFiles) -> tuple[TextTower, Weights]:
    if (positions := files.config.get("position_embedding_type", "absolute")) != "absolute":
        raise ValueError(f"{positions} position embeddings are not supported")
    pooling, normalize = _read_pooling(files)
    tokenizer_file = files.path(TOKENIZER_FILE)
    settings = files.settings("sentence_bert_config.json")
    weights = renamed(files.weights, _NAMES)
    stack = transformer.Stack.of(_DEFAULTS | files.config, weights, norm_first=False)
    vocabulary_size, max_tokens = transformer.embedding_sizes(weights)
    segments = len(weights["embeddings.token_type_embeddings.weight"])
    limit = settings.get("max_seq_length") or files.settings("tokenizer_config.json").get(
        "model_max_length", max_tokens
    )
    tower = TextTower(
        module=_Network(stack, vocabulary_size, max_tokens, segments),
        pool=functools.partial(_pool, pooling, normalize),
        tokenizer=Tokenizer(
            tokenizer_file,
            int(min(limit, max_tokens)),
            clean=str.lower if settings.get("do_lower_case") else str,
        ),
        width=stack.width,
        embedding_width=stack.width,
    )
    return tower, weights


FAMILY = Family("BERT sentence encoders", text={"bert": read_text_tower})
