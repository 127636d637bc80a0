"""Captions and boundary labels as word ids, and back."""

from collections.abc import Sequence

import numpy as np

from gebc_jax.inputs import END
from input_pipeline.text.vocabulary import Vocabulary, join_words, split_words

END_WORD = "<end>"  # the word whose id is END


def caption_words(text: str) -> list[str]:
    return split_words(text, compounds=True)


def label_ids(
    labels: Sequence[str | None], known: Sequence[str], vocabulary: Vocabulary
) -> np.ndarray:
    """[B, ?]. A label that training never saw is as good as none."""
    words = {label.lower(): caption_words(label) for label in known}
    length = max([1, *map(len, words.values())])
    return vocabulary.ids([words.get((label or "").lower(), []) for label in labels], length)


def decode_words(ids: np.ndarray, vocabulary: Vocabulary) -> str:
    """A caption's text, up to its end."""
    return join_words([vocabulary.words[word] for word in ids.tolist() if word > END])
