"""Reading runs of format 1 as format 2. Nothing on disk is rewritten.

Format 2 differs in three ways:
- HLGT's head is one module, and its convolutions are `nn.Conv`, so some weights have other names;
- a training state holds named weights, where format 1 joined the small ones into flat arrays;
- a run records its splits, and `:paper` has other defaults: see `whenwhat.run_data` and
  `whenwhat.continuation`.
"""

import collections
from collections.abc import Mapping
from typing import Any

import numpy as np
import optax
from flax import traverse_util

from whenwhat_core.training.task import Params, State

# Modules by their name in format 1. No name here, old or new, is the start of another.
_RENAMED = {
    "phrases/Dense_0": "phrases/unigram",
    "phrases/Dense_1": "phrases/bigram",
    "phrases/Dense_2": "phrases/trigram",
    "gate": "head/gate",
    "embed_scene": "head/embed_scene",
    "presence_head": "head/presence",
    "dense_head/Dense_0": "head/scorer/out",
    "dense_head/Dense_1": "head/scorer/neighbours",
    "dense_head/Dense_2": "head/scorer/scores",
    "dense_head/Dense_3": "head/scorer/extras",
    "dense_head/Prior_0": "head/scorer/prior",
    "segment_queries": "head/segment_queries",
    "slot_head/LayerNorm_0": "head/boundaries/norm",
    "slot_head/Dense_0": "head/boundaries/hidden",
    "slot_head/Dense_1": "head/boundaries/out",
}
# Dense layers over that many neighbours side by side, which are now convolutions.
_KERNEL_SIZES = {"unigram": 1, "bigram": 2, "trigram": 3, "neighbours": 3}
# In a training state, weights with fewer numbers than this were joined.
_JOINED_BELOW = 2**16

Name = tuple[str, ...]  # a collection, modules and a weight


def _renamed(name: Name, table: Mapping[str, str]) -> Name:
    for old, new in table.items():
        if name[1 : (depth := old.count("/") + 2)] == tuple(old.split("/")):
            return (name[0], *new.split("/"), *name[depth:])
    return name


def upgrade_weights(weights: Params) -> Params:
    """Weights that are in format 2 already stay as they are."""
    upgraded = {}
    for old, array in traverse_util.flatten_dict(weights).items():
        name = _renamed(old, _RENAMED)
        if name[-1] == "kernel" and name[-2] in _KERNEL_SIZES:
            array = array.reshape(_KERNEL_SIZES[name[-2]], -1, array.shape[-1])
        upgraded[name] = array
    return traverse_util.unflatten_dict(upgraded)


def _split_joined(joined: Mapping[str, Mapping[str, np.ndarray]], like: Params) -> Params:
    """Each collection had its small matrices joined, and its small vectors, in order of name."""
    old_names = {new: old for old, new in _RENAMED.items()}
    shapes = traverse_util.flatten_dict(like)
    used, weights = collections.Counter[Name](), {}
    for old, name in sorted((_renamed(name, old_names), name) for name in shapes):
        shape, size = shapes[name].shape, shapes[name].size
        small = "matrices" if len(shape) > 1 else "vectors"
        part = small if size < _JOINED_BELOW else ".".join(old[1:])
        start = used[old[0], part]
        weights[name] = joined[old[0]][part].reshape(-1)[start : start + size].reshape(shape)
        used[old[0], part] += size
    return traverse_util.unflatten_dict(weights)


def upgrade_state(saved: Mapping[str, Any], like: State) -> State:
    """From the nested dicts and lists that Orbax restores. The optimiser was always AdamW."""
    adam = saved["optimizer"][0][0]
    moments = {name: _split_joined(adam[name], like.params) for name in ("mu", "nu")}
    return State(
        step=saved["step"],
        params=_split_joined(saved["params"], like.params),
        constants=_split_joined(saved["params"], like.constants),
        average=like.average and _split_joined(saved["average"], like.params),
        optimizer=optax.tree.set(like.optimizer, count=adam["count"], **moments),
        skipped=saved["skipped"],
    )
