"""TensorFlow Datasets builders, which give the prepared store's records as ArrayRecord files.

A record is one video: its float16 rows and its annotations. Nothing here needs TensorFlow.
"""

import collections
import contextlib
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import filelock
import msgspec
import numpy as np
import tensorflow_datasets as tfds

from input_pipeline import audit
from input_pipeline.annotations.boundaries import FIELDS, Boundary
from input_pipeline.annotations.sentences import Sentence
from input_pipeline.features.retention import keeping
from input_pipeline.features.store import Contents, Index
from whenwhat_core.errors import InputError
from whenwhat_core.io.cache import TFDS
from whenwhat_core.io.files import checked, digest

SPLIT = "videos"


class _PreparedVideos(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """One split's videos, in a folder of their own."""

    VERSION = tfds.core.Version("1.0.0")
    ANNOTATION: ClassVar[dict[str, Any]]

    def __init__(self, contents: Contents, records: Sequence[Any], folder: Path) -> None:
        self._contents, self._records = contents, records
        super().__init__(data_dir=str(folder), file_format="array_record")

    @staticmethod
    def annotation(record: Any) -> dict[str, Any]:
        raise NotImplementedError

    def _info(self) -> tfds.core.DatasetInfo:
        width = self._contents.recipe.row_size
        features = {
            "video": tfds.features.Text(),
            # As bytes, which decode several times faster than TFDS's lists of floats.
            "rows": tfds.features.Tensor(shape=(None, width), dtype=np.float16, encoding="bytes"),
            "annotations": tfds.features.Sequence(self.ANNOTATION),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.__doc__,
            features=tfds.features.FeaturesDict(features),
            metadata=tfds.core.MetadataDict(),
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        return {SPLIT: self._generate_examples()}

    def _generate_examples(self) -> Iterator[tuple[int, dict[str, Any]]]:
        annotations = collections.defaultdict(list)
        for record in self._records:
            annotations[record.video].append(self.annotation(record))
        videos, index = sorted(annotations), Index(self._contents.fingerprint)
        for place, rows in enumerate(self._contents.arrays(index, self.data_dir)):
            video = videos[place]
            yield place, {"video": video, "rows": rows, "annotations": annotations[video]}
        self.info.metadata.update(msgspec.to_builtins(index))


class WhenwhatGrounding(_PreparedVideos):
    """Sentences and their spans: Charades-STA, TACoS, ActivityNet, QVHighlights or one's own."""

    ANNOTATION: ClassVar[dict[str, Any]] = {
        "qid": tfds.features.Text(),
        "sentence": tfds.features.Text(),
        "spans": tfds.features.Text(),  # as JSON, since lists of lists need TensorFlow
    }

    @staticmethod
    def annotation(record: Sentence) -> dict[str, Any]:
        spans = msgspec.json.encode(record.spans)
        return {"qid": str(record.qid), "sentence": record.text, "spans": spans}


class WhenwhatBoundaries(_PreparedVideos):
    """Event boundaries and their captions: Kinetics-GEBC or one's own."""

    ANNOTATION: ClassVar[dict[str, Any]] = {"timestamp": np.float32} | {
        name: tfds.features.Text() for name in ("boundary_id", "label", *FIELDS)
    }

    @staticmethod
    def annotation(record: Boundary) -> dict[str, Any]:
        texts = dict(zip(FIELDS, record.captions or ("", "", ""), strict=True))
        return {
            "boundary_id": record.id,
            "timestamp": record.time,
            "label": record.label or "",
        } | texts


class TfdsStore:
    """Reads a video's record when a batch needs it, so a pod can read from a bucket."""

    def __init__(self, contents: Contents, records: Sequence[Any], folder: Path) -> None:
        kind = WhenwhatGrounding if isinstance(records[0], Sentence) else WhenwhatBoundaries
        own = folder / digest(contents.name, contents.fingerprint, records)
        TFDS.folder.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            if folder == TFDS.folder:  # nothing is ever removed from a user's `data.tfds_dir`
                self._lease = stack.enter_context(
                    keeping(TFDS, own, contents.family, contents.members)
                )
                lock = own / "lock"
            else:  # which may be in a bucket, where there are no locks
                lock = TFDS.folder / f"{contents.family}.lock"
            stack.enter_context(filelock.FileLock(lock))
            stack.enter_context(contextlib.redirect_stdout(sys.stderr))  # TFDS prints its progress
            builder = kind(contents, records, own)
            try:
                builder.download_and_prepare(
                    download_config=tfds.download.DownloadConfig(try_download_gcs=False)
                )
            except RuntimeError as error:  # as ArrayRecord reports a full disk
                raise InputError(f"The TFDS records could not be written: {error}") from None
        self.folder = builder.data_dir
        self._source = builder.as_data_source(SPLIT)
        index = checked(dict(builder.info.metadata), Index, self.folder)
        audit.note_all(index.findings)
        self.lengths, self.source_rows = np.array(index.lengths), np.array(index.source_rows)

    def __getitem__(self, video: int) -> np.ndarray:
        return self._source[int(video)]["rows"]
