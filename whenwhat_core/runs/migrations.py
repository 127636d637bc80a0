"""Reading runs of earlier formats as the present one. Nothing on disk is rewritten here.

From format 1 to 2:
- HLGT's head became one module, and its convolutions `nn.Conv`, so some weights have other names;
- a training state holds named weights, where format 1 joined the small ones into flat arrays;
- a run records its splits. `whenwhat.run_data` draws those of format 1 again.

From format 2 to 3:
- a run records its versions and its folder. `relocation` guesses the folder of an earlier one;
- None, and not 0, means "automatic" or "no limit";
- `model.queries` and `model.evidence_weight` say what trained, and `model.match` is gone;
- `train.fused_attention` is gone;
- a matching head holds the weights of its formula's terms, which were fixed.

Commands that use no model read run.json through this module, so it imports JAX only when needed.
"""

import collections
import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from whenwhat_core.training.task import Params, State

# The settings that were 0 before format 3 where they are now None.
_ONCE_ZERO = {
    "train": ("epochs", "max_steps", "patience", "steps_per_dispatch"),
    "data": ("held_out", "step", "motion_step", "regions_step"),
    "model": ("max_rows",),
    "decode": ("no_repeat",),
}
# The settings whose defaults changed after each format. A run keeps those that it began with.
_CHANGED_DEFAULTS = {
    1: (
        *("model.queries", "model.expansion", "model.centre", "train.learning_rate"),
        *("data.held_out", "decode.consensus", "decode.beam", "decode.no_repeat"),
    ),
    2: ("model.label_dropout", "model.evidence_weight"),
}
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
# In format 2 the formula had only its first six terms.
_FORMULA_TERMS = np.array([0.8, -0.2, 0.1, 0.25, 1.4, 0.5, *[0] * 11], np.float32)

Name = tuple[str, ...]  # a collection, modules and a weight


def upgrade_config(
    config: dict[str, Any], recipes: Mapping[str, Any], format: int
) -> dict[str, Any]:
    """The settings in a run.json of that format."""
    if format >= 3:
        return config
    config = copy.deepcopy(config)
    for group, names in _ONCE_ZERO.items():
        for name in names:
            if config.get(group, {}).get(name) == 0:
                config[group][name] = None
    train, model = config.get("train", {}), config.get("model", {})
    train["batch_scale"] = train.get("batch_scale") or 1
    train.pop("fused_attention", None)
    model.pop("match", None)
    # A run whose text was paired with its features used these, whatever its settings said.
    if recipes.get("text_features", {}).get("paired_stream") is not None:
        model.update(queries="matching", evidence_weight=1.0)
    return config


def changed_defaults(began_in_format: int) -> list[str]:
    """The settings that have other defaults now than when such a run began."""
    return [
        n for last, names in _CHANGED_DEFAULTS.items() if began_in_format <= last for n in names
    ]


def _renamed(name: Name, table: Mapping[str, str]) -> Name:
    for old, new in table.items():
        if name[1 : (depth := old.count("/") + 2)] == tuple(old.split("/")):
            return (name[0], *new.split("/"), *name[depth:])
    return name


def with_formula_terms(variables: "Params") -> "Params":
    head = variables.get("statistics", {}).get("head", {})
    if "detection" not in head:
        return variables
    return variables | {"statistics": {"head": {"terms": _FORMULA_TERMS} | head}}


def saved_form(like: "State", format: int) -> "State | None":
    """The shape of a state as that format saved it. Format 1 is read as it comes."""
    if format != 2:
        return like if format > 2 else None
    head = like.constants.get("statistics", {}).get("head", {})
    if "terms" not in head:
        return like
    statistics = {"head": {"detection": head["detection"]}}
    return like._replace(constants=like.constants | {"statistics": statistics})


def upgrade_weights(weights: "Params", began_in_format: int) -> "Params":
    """A run that began in format 1 may have saved newer weights since. Those stay as they are."""
    from flax import traverse_util

    if began_in_format > 1:
        return with_formula_terms(weights)
    upgraded = {}
    for old, array in traverse_util.flatten_dict(weights).items():
        name = _renamed(old, _RENAMED)
        if name[-1] == "kernel" and name[-2] in _KERNEL_SIZES:
            array = array.reshape(_KERNEL_SIZES[name[-2]], -1, array.shape[-1])
        upgraded[name] = array
    return traverse_util.unflatten_dict(upgraded)


def _split_joined(joined: Mapping[str, Mapping[str, np.ndarray]], like: "Params") -> "Params":
    """Each collection had its small matrices joined, and its small vectors, in order of name."""
    from flax import traverse_util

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


def upgrade_state(saved: Mapping[str, Any], like: "State") -> "State":
    """A state of format 1, from the dicts and lists that Orbax restores. It always had AdamW."""
    import optax

    adam = saved["optimizer"][0][0]
    moments = {name: _split_joined(adam[name], like.params) for name in ("mu", "nu")}
    return like._replace(
        step=saved["step"],
        params=_split_joined(saved["params"], like.params),
        constants=_split_joined(saved["params"], like.constants),
        average=like.average and _split_joined(saved["average"], like.params),
        optimizer=optax.tree.set(like.optimizer, count=adam["count"], **moments),
        skipped=saved["skipped"],
    )
