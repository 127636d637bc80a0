"""What a `Captioner` returns."""

from typing import NamedTuple, Self

# Kinetics-GEBC writes these for a subject that comes or goes.
MARKERS = {"/0": "(not in view)", "/1": "(in view)"}


class _Texts(NamedTuple):
    subject: str
    status_before: str
    status_after: str


class Caption(_Texts):
    """Unpacks as its three texts."""

    # From 0 to 1: the geometric mean of the probabilities that the model gives its words.
    confidence: float = 0.0

    def with_confidence(self, confidence: float) -> Self:
        caption = self._replace()
        caption.confidence = confidence
        return caption

    def in_words(self) -> Self:
        """With the markers /0 and /1 spelled out, for people."""
        spelled = type(self)(*(MARKERS.get(text, text) for text in self))
        return spelled.with_confidence(self.confidence)


class Change(NamedTuple):
    """A boundary and its caption."""

    timestamp: float  # seconds
    subject: str
    status_before: str
    status_after: str
    confidence: float  # the caption's

    def in_words(self) -> "Change":
        """With the markers /0 and /1 spelled out, for people."""
        subject, before, after = Caption(*self[1:4]).in_words()
        return self._replace(subject=subject, status_before=before, status_after=after)
