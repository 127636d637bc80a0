"""The weights that a run predicts with, and starting one run from another's."""

import jax
import numpy as np
import safetensors.numpy
from flax import traverse_util

from whenwhat_core.errors import InputError
from whenwhat_core.io.files import replace_file
from whenwhat_core.runs.folder import RunFolder
from whenwhat_core.runs.migrations import upgrade_weights
from whenwhat_core.training.task import TRAINED, Params


def save_weights(run: RunFolder, weights: Params) -> None:
    flat = traverse_util.flatten_dict(jax.device_get(weights), sep="/")
    replace_file(run.weights_file, safetensors.numpy.save(flat))


def load_best(run: RunFolder) -> Params:
    """The checkpoint that scored best on val."""
    from whenwhat_core.runs.checkpoints import read_best  # Orbax takes a second to import

    return upgrade_weights(read_best(run), run.read_manifest().began_in_format)


def load_weights(run: RunFolder) -> Params:
    """Those of a finished run or, until it is, its best checkpoint so far."""
    if not run.weights_file.exists():
        return load_best(run)
    try:
        flat = safetensors.numpy.load(run.weights_file.read_bytes())
    except safetensors.SafetensorError as error:
        raise InputError(
            f"{run.weights_file} is damaged: {error}. Delete it, and run the training command "
            "again to write it anew from the best checkpoint."
        ) from None
    weights = traverse_util.unflatten_dict(flat, sep="/")
    return upgrade_weights(weights, run.read_manifest().began_in_format)


def extend_vocabulary(fresh: Params, trained: Params, known_words: int, new_words: int) -> Params:
    """The `trained` weights, with the `fresh` ones for the words that the vocabulary has gained."""
    trained = {name: each for name, each in trained.items() if name in fresh or name in TRAINED}
    trained |= {name: each for name, each in fresh.items() if name not in (*trained, *TRAINED)}
    ours, theirs = (traverse_util.flatten_dict(tree, sep="/") for tree in (fresh, trained))

    def merged(name: str) -> np.ndarray:
        own, other = ours.get(name), theirs.get(name)
        if own is not None and other is not None and own.ndim == other.ndim:
            growth = np.subtract(own.shape, other.shape)
            if not growth.any():
                return other
            axis = growth.argmax()
            if growth[axis] == np.abs(growth).sum() == new_words:
                before, after = np.split(other, [known_words], axis)
                added = np.take(own, np.arange(new_words) + known_words, axis)
                return np.concatenate([before, added, after], axis)
        shapes = [getattr(each, "shape", "absent") for each in (other, own)]
        raise InputError(
            f"train.init_from has another model: {name} is {shapes[0]} there and {shapes[1]} "
            "here. Use that run's `model` settings."
        )

    return traverse_util.unflatten_dict({name: merged(name) for name in ours | theirs}, sep="/")
