"""Predicted captions: one JSON object a line, or the challenge's submission."""

import io
import pickle
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from whenwhat_core.files import replace_file


class Prediction(msgspec.Struct):
    boundary_id: str | int
    subject: str
    status_before: str
    status_after: str

    @property
    def captions(self) -> tuple[str, str, str]:
        return self.subject, self.status_before, self.status_after


def write_submission(path: Path, splits: Mapping[str, Sequence[Prediction]]) -> None:
    """A zip with submit_SPLIT.pkl for each split. The challenge takes nothing but pickles."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for split, predictions in splits.items():
            names = ("Subject", "Status_Before", "Status_After")
            entries = {
                p.boundary_id: dict(zip(names, p.captions, strict=True)) for p in predictions
            }
            archive.writestr(f"submit_{split}.pkl", pickle.dumps(entries, protocol=3))
    replace_file(path, content.getvalue())
