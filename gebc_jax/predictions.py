"""Predicted captions: one JSON object a line, or the challenge's submission."""

import pickle
from collections.abc import Sequence

import msgspec


class Prediction(msgspec.Struct):
    boundary_id: str | int
    subject: str
    status_before: str
    status_after: str

    @property
    def captions(self) -> tuple[str, str, str]:
        return self.subject, self.status_before, self.status_after


def submission(split: str, predictions: Sequence[Prediction]) -> tuple[str, bytes]:
    """The challenge takes nothing but pickles."""
    names = ("Subject", "Status_Before", "Status_After")
    entries = {p.boundary_id: dict(zip(names, p.captions, strict=True)) for p in predictions}
    return f"submit_{split}.pkl", pickle.dumps(entries, protocol=3)
