"""What the app serves, opened from the command's arguments: videos, models and labels."""

import contextlib
import dataclasses
import tempfile
import threading
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from gebc_jax.serving.captioner import Captioner
from hlgt_jax.serving.untrained import names_backbone
from input_pipeline import audit
from input_pipeline.annotations.sentences import read_sentences
from input_pipeline.config import SPLITS, as_paths
from input_pipeline.features.collection import holds_videos
from input_pipeline.video.finding import find_videos, list_folder
from input_pipeline.video.ids import VideoIds
from whenwhat.app.captions import SharedCaptioner
from whenwhat.app.folders import IndexedFolder, Uploads
from whenwhat.app.labels import LabelSheet, default_sheet
from whenwhat.search.library import SUBTITLE_ENCODER, Library
from whenwhat_core.errors import InputError
from whenwhat_core.io.paths import in_bucket
from whenwhat_core.runs.folder import RunFolder


@dataclasses.dataclass(frozen=True)
class Session:
    folder: IndexedFolder | None
    uploads: Uploads
    sheet: LabelSheet | None  # there is one if there is a folder
    captions: SharedCaptioner | None
    examples: Sequence[str]
    max_upload: int  # bytes
    searching: threading.Lock = dataclasses.field(default_factory=threading.Lock)
    # By this, an open page notices that the app has been started again.
    id: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def folders(self) -> dict[str, IndexedFolder]:
        return {"uploads": self.uploads} | ({"folder": self.folder} if self.folder else {})


@contextlib.contextmanager
def open_session(
    runs: Sequence[str],
    path: Path | None = None,
    *,
    labels: Path | None = None,
    exclude: Sequence[str] = (),
    speech: bool | str | None = None,
    max_upload: int,
) -> Iterator[Session]:
    """Checks the arguments, loads the models and starts indexing the videos at `path`."""
    grounding, captioning = _by_task(runs)
    path, sheet, examples = path or _own_videos(runs), None, []
    if labels and not path:
        raise InputError("--labels needs --videos, the folder of the videos that are labelled.")
    videos = find_videos(path, list_folder(path, exclude)) if path else {}
    if path:
        sheet = LabelSheet(labels or default_sheet(path))
        examples += [label.sentence for label in reversed(sheet.labels())]
    if grounding:
        examples += _example_sentences(grounding, videos)
    captions = SharedCaptioner(Captioner.load(*captioning)) if captioning else None

    with contextlib.ExitStack() as stack:
        folder = None
        if path:
            library = Library(path, grounding, speech=speech, exclude=exclude)
            folder = IndexedFolder(path, library, exclude)
            stack.callback(folder.close)
            folder.refresh()
        temporary = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="whenwhat-")))
        model = folder.library.grounder if folder else grounding
        speech = folder.library.speech_model if folder else speech
        encoder = SUBTITLE_ENCODER if speech else None
        uploads = Uploads(temporary, Library(temporary, model, subtitles=encoder, speech=speech))
        stack.callback(uploads.close)
        yield Session(folder, uploads, sheet, captions, examples, max_upload)


def _by_task(runs: Sequence[str]) -> tuple[str | None, list[str]]:
    """The grounding run or backbone, and the captioning runs."""
    captioning = [run for run in runs if _config(run).get("task") == "captioning"]
    grounding = [run for run in runs if run not in captioning]
    if len(grounding) > 1:
        raise InputError("The app takes one grounding run.")
    return grounding[0] if grounding else None, captioning


def _config(run: str) -> dict:
    return {} if names_backbone(run) else RunFolder(run).read_manifest().config


def _own_videos(runs: Sequence[str]) -> Path | None:
    """The videos that a run trained on, or the sample that a demo left."""
    for run in runs:
        if data := _config(run).get("data"):
            for folder in [*as_paths(data["features"]), RunFolder(run).folder / "data/videos"]:
                if not in_bucket(folder) and holds_videos(folder):
                    return folder
    return None


def _example_sentences(run: str, videos: Mapping[str, Path]) -> list[str]:
    """From a grounding run's annotations, if they are still there. Those of `videos` go first."""
    data, sentences = _config(run).get("data", {}), []
    for split in reversed(SPLITS):
        demo = [RunFolder(run).folder / f"data/{split}.jsonl"] if data.get("demo_videos") else []
        for path in as_paths(data.get(split, "")) or demo:
            with contextlib.suppress(InputError, OSError), audit.collect(quietly=True):
                sentences += read_sentences(path)
    ids = VideoIds.of_files(videos)
    return [each.text for each in sorted(sentences, key=lambda each: not ids.find(each.video))]
