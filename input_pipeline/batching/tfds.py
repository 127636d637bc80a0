"""TensorFlow Datasets builders, which give the prepared store's records as ArrayRecord files.

A record is one video: its float16 rows and its annotations. Nothing here needs TensorFlow.
"""

import collections
import contextlib
import io
import logging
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
from input_pipeline.features.store import Contents, StoreLayout
from whenwhat_core.errors import InputError
from whenwhat_core.io import buckets
from whenwhat_core.io.cache import TFDS, Lease, record_use, remove_if_unused
from whenwhat_core.io.files import digest, read_json
from whenwhat_core.io.paths import as_path, local_path

logger = logging.getLogger(__name__)

SPLIT = "videos"
_METADATA_FILE = "metadata.json"
_INFO_FILE = "dataset_info.json"  # uploaded last, so records that were cut short have none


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
        videos, layout = sorted(annotations), StoreLayout(self._contents.fingerprint)
        for place, rows in enumerate(self._contents.arrays(layout, self.data_dir_root)):
            video = videos[place]
            yield place, {"video": video, "rows": rows, "annotations": annotations[video]}
        self.info.metadata.update(msgspec.to_builtins(layout))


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


def _build(builder: _PreparedVideos, lock: Path) -> None:
    """Unless the records are there already."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    # TFDS would print progress of its own, and speak of a download.
    with filelock.FileLock(lock), contextlib.redirect_stdout(io.StringIO()):
        tfds.disable_progress_bar()
        try:
            builder.download_and_prepare(
                download_config=tfds.download.DownloadConfig(try_download_gcs=False)
            )
        except RuntimeError as error:  # as ArrayRecord reports a full disk
            raise InputError(f"The TFDS records could not be written: {error}") from None
        finally:
            tfds.enable_progress_bar()


def _build_in_cache(builder: _PreparedVideos) -> Lease:
    folder = Path(builder.data_dir_root)
    lease = Lease(folder)
    _build(builder, folder / "lock")
    record_use([folder])
    return lease


def _build_in_bucket(builder: _PreparedVideos, target: Path) -> None:
    """ArrayRecord reads from a bucket but cannot write to one, so the cache holds them first."""
    with _build_in_cache(builder):
        logger.info("Uploading the records to %s", target)
        for file in sorted(Path(builder.data_dir).iterdir(), key=lambda f: f.name == _INFO_FILE):
            buckets.upload(file, target / file.name)
    remove_if_unused(Path(builder.data_dir_root))


class TfdsStore:
    """Reads a video's record when a batch needs it, so a pod can read from a bucket."""

    def __init__(self, contents: Contents, records: Sequence[Any], tfds_dir: str) -> None:
        """With no `tfds_dir`, the records are kept in the cache."""
        folder = as_path(tfds_dir or TFDS.folder)
        kind = WhenwhatGrounding if isinstance(records[0], Sentence) else WhenwhatBoundaries
        name = digest(contents.name, contents.fingerprint, records)
        self.folder = folder / name / kind.name / str(kind.VERSION)
        builder = kind(contents, records, (local_path(folder) or TFDS.folder) / name)
        if not tfds_dir:
            self._lease = _build_in_cache(builder)
        elif local_path(folder):  # nothing is ever removed from a user's `data.tfds_dir`
            _build(builder, TFDS.folder / f"{name}.lock")
        elif not (self.folder / _INFO_FILE).exists():
            _build_in_bucket(builder, self.folder)
        self._source = tfds.builder_from_directory(str(self.folder)).as_data_source(SPLIT)
        layout = read_json(self.folder / _METADATA_FILE, StoreLayout)
        audit.note_all(layout.findings)
        self.lengths, self.source_rows = np.array(layout.lengths), np.array(layout.source_rows)

    def __getitem__(self, video: int) -> np.ndarray:
        return self._source[int(video)]["rows"]
