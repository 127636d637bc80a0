"""A library's labels refit the untrained formula at once, so that its moments are cut as theirs."""

import functools
from collections.abc import Sequence

import numpy as np

from hlgt_jax.serving.grounder import Grounder
from hlgt_jax.training.refitting import FEWEST_LABELS, Candidates, Label, candidates_of, refit
from input_pipeline.annotations.sentences import Sentence
from input_pipeline.text.vocabulary import split_words
from whenwhat.search.index import Snapshot

MOST_LABELS = 100  # Only the last ones count. For more, there is `train`.

Key = tuple[str, Sentence]  # the version of a label's video, and the label


class Teacher:
    """It remembers each label's terms, so that one more label costs little."""

    def __init__(self, grounder: Grounder, rows: int) -> None:
        """A label is fitted among so many `rows`, as a search would see it."""
        self._grounder, self._rows = grounder, rows
        self._known: dict[Key, Candidates | None] = {}
        self._refitted = functools.lru_cache(1)(self._refit)

    def taught(self, snapshot: Snapshot, labels: Sequence[Sentence]) -> Grounder:
        """The labels name their videos as the index does. A run has learned already."""
        if self._grounder.run or len(labels) < FEWEST_LABELS:
            return self._grounder
        numbers = {item.name: n for n, item in enumerate(snapshot.items)}
        usable = (x for x in labels if x.spans and x.video in numbers and split_words(x.text))
        own = [*usable][-MOST_LABELS:]
        keys = [(snapshot.items[numbers[label.video]].version, label) for label in own]
        known = {key: self._known[key] for key in keys if key in self._known}
        if new := [key for key in keys if key not in known]:
            sentences = self._grounder.formula_inputs([label.text for _, label in new])
            for (version, label), sentence in zip(new, sentences, strict=True):
                video = snapshot.video(numbers[label.video])
                spans = np.clip(label.spans, 0, video.extent)
                part = Label(label.video, video.rows, video.extent, spans, sentence).cropped(
                    self._rows
                )
                is_usable = np.diff(part.spans).any() and part.rows.any()
                known[version, label] = candidates_of(part, self._rows) if is_usable else None
        self._known = known
        return self._refitted(tuple(key for key in keys if known[key]))

    def _refit(self, keys: tuple[Key, ...]) -> Grounder:
        return self._grounder.with_terms(refit([*filter(None, map(self._known.get, keys))]))
