"""The requests that the page makes. A video is `folder/NAME` or `uploads/NAME`."""

import functools
import logging
import math
import mimetypes
import tempfile
import urllib.parse
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Annotated, Any, NamedTuple

import flask
import msgspec
import numpy as np
from flask import Response, request
from werkzeug.exceptions import Conflict, NotFound

from hlgt_jax.serving.events import FAIR, STRONG
from input_pipeline.annotations.sentences import Sentence
from input_pipeline.text.subtitles import terms
from input_pipeline.video.clips import preview, write_clip
from input_pipeline.video.ids import VideoIds, with_ending
from whenwhat.app import media
from whenwhat.app.captions import SharedCaptioner
from whenwhat.app.folders import IndexedFolder
from whenwhat.app.labels import Label, LabelSheet, RemovedRow
from whenwhat.app.session import Session
from whenwhat.app.warnings import collected_warnings
from whenwhat.search.library import Result
from whenwhat.search.results import clip_name, edit_name, make_edit
from whenwhat.timed_files import Cut, short_time
from whenwhat_core.errors import InputError
from whenwhat_core.io.files import checked
from whenwhat_core.io.limits import VIDEO_SECONDS
from whenwhat_core.io.paths import absolute

logger = logging.getLogger(__name__)

_CURVE_POINTS = 600
_TIMELINE_MOMENTS = 50
_EXAMPLES = 5
_PROBLEMS = 50
_LAST_INSTANT = 0.05  # seconds past a video's end that are only rounding

api = flask.Blueprint("api", __name__, url_prefix="/api")


class _RequestedVideo(NamedTuple):
    place: str  # "folder" or "uploads"
    folder: IndexedFolder
    name: str
    path: Path
    version: str


def _session() -> Session:
    return flask.current_app.extensions["whenwhat"]


def _video(argument: str = "video") -> _RequestedVideo:
    """Only ever a listed file: no path is made from what a request says.

    A request may state the file's version, so that the page never mixes up two files of one name.
    """
    version = request.args.get("version") if argument == "video" else None
    return _listed_video(request.args[argument], version)


def _listed_video(key: str, version: str | None) -> _RequestedVideo:
    place, _, name = key.partition("/")
    folder = _session().folders.get(place)
    if folder is None or (file := folder.file(name)) is None:
        raise NotFound(f"The library has no video called {name}.")
    video = _RequestedVideo(place, folder, name, *file)
    if version not in (None, video.version):
        raise Conflict(f"The file of {name} has changed.")
    return video


def _count() -> int:
    if (value := request.args.get("count", 0, int)) < 1:
        raise InputError("`count` must be a whole number from 1 up.")
    return value


def _seconds(name: str) -> float:
    if not 0 <= (value := request.args.get(name, math.nan, float)) <= VIDEO_SECONDS:
        raise InputError(f"`{name}` must be from 0 to {VIDEO_SECONDS} seconds.")
    return value


def _with_warnings(view: Callable[[], dict[str, Any]]) -> Callable[[], dict[str, Any]]:
    """Adds the warnings that are logged during the request, which the page shows."""

    @functools.wraps(view)
    def answer() -> dict[str, Any]:
        with collected_warnings() as warnings:
            return view() | {"warnings": warnings}

    return answer


def _within(seconds: float, duration: float) -> float:
    if seconds > duration + _LAST_INSTANT:
        whole, hundredths = divmod(round(100 * duration), 100)
        fraction = f".{hundredths:02}".rstrip(".0")
        raise InputError(f"The video ends at {short_time(whole)}{fraction}.")
    return min(seconds, duration)


@api.get("/session")
def describe_session() -> dict[str, Any]:
    session = _session()
    scales = session.uploads.library.grounder.scales
    return {
        "folder": session.folder and absolute(session.folder.path),
        "sheet": session.sheet and absolute(session.sheet.path),
        "captions": session.captions and {"labels": session.captions.required_labels},
        "examples": [*dict.fromkeys(session.examples)][:_EXAMPLES],
        "openVocabulary": bool(scales and scales.are_pictures),
        "thresholds": {"fair": FAIR, "strong": STRONG},
        "maxUpload": session.max_upload,
    }


@api.get("/index")
def index_state() -> dict[str, Any]:
    folders = _session().folders.values()
    is_indexing = any(each.is_indexing for each in folders)  # read first, as it may end meanwhile
    progress = next(filter(None, (each.progress for each in folders)), None)
    problems = [problem for each in folders for problem in each.problems]
    indexed = [video for each in folders for video in each.library.videos.values()]
    return {
        "session": _session().id,
        "revision": sum(each.revision for each in folders),
        "indexing": is_indexing,
        "progress": progress and progress._asdict(),
        "videos": sum(len(each.files) for each in folders),
        "indexed": len(indexed),
        "rough": sum(len(each.library.rough_videos) for each in folders),
        "seconds": sum(video.duration for video in indexed),
        "spoken": sum(len(each.library.spoken()) for each in folders),
        "problemCount": len(problems),
        "problems": problems[:_PROBLEMS],
    }


@api.post("/index")
def update_index() -> dict[str, Any]:
    if folder := _session().folder:
        folder.refresh()
    return index_state()


def _listed(place: str, name: str, path: Path) -> dict[str, Any]:
    version = _session().folders[place].versions.get(path, "")
    return {"video": f"{place}/{name}", "name": name, "version": version}


@api.get("/videos")
def list_videos() -> dict[str, Any]:
    part, folders = request.args.get("name", "").casefold(), _session().folders
    matches = [
        (place, name, path)
        for place, folder in folders.items()
        for name, path in folder.files.items()
        if part in name.casefold()
    ]
    videos = []
    for place, name, path in matches[: _count()]:
        indexed = folders[place].library.videos.get(name)
        videos.append(_listed(place, name, path) | {"duration": indexed and indexed.duration})
    return {"videos": videos, "more": len(matches) > len(videos)}


@api.post("/videos")
def upload() -> dict[str, Any]:
    return {"video": f"uploads/{_session().uploads.receive(request.args['name'], request.stream)}"}


@api.get("/video")
@_with_warnings
def describe_video() -> dict[str, Any]:
    video = _video()
    playback = media.playback(video.path)
    return _listed(video.place, video.name, video.path) | {
        "duration": media.duration(video.path),
        "frameSeconds": playback.frame_seconds,
        "plays": bool(playback.media_type),
        "uploaded": video.folder is _session().uploads,
    }


@api.get("/transcript")
def transcript() -> dict[str, Any]:
    video = _video()
    library = video.folder.library
    cues = library.transcript(video.name) if video.name in library.videos else []
    return {"cues": [cue._asdict() for cue in cues]}


@api.get("/file")
def file() -> Response:
    path = _video().path
    media_type = media.playback(path).media_type or "application/octet-stream"
    return flask.send_file(absolute(path), media_type, download_name="video", etag=False)


@api.get("/preview")
def converted() -> Response:
    media_type, pieces = preview(_video().path, _seconds("start"))

    def until_damaged() -> Iterator[bytes]:
        try:
            yield from pieces
        except InputError as error:  # the page says where the video breaks off
            logger.warning("%s", error)

    return Response(until_damaged(), content_type=media_type)


@api.get("/thumbnail")
def thumbnail() -> Response:
    return Response(media.thumbnail(_video().path, _seconds("at")), mimetype="image/jpeg")


def _download(name: str, write: Callable[[IO[bytes]], None]) -> Response:
    content = tempfile.TemporaryFile()  # noqa: SIM115 (the response closes it)
    write(content)
    content.seek(0)
    response = flask.send_file(content, mimetypes.guess_type(name)[0] or "application/octet-stream")
    response.headers["X-File-Name"] = urllib.parse.quote(name)
    return response


@api.get("/clip")
def clip() -> Response:
    video, start, end = _video(), _seconds("start"), _seconds("end")
    name = clip_name(request.args.get("sentence", ""), video.name, start) + ".mp4"
    return _download(name, functools.partial(write_clip, video.path, start, end))


class _Moment(msgspec.Struct):
    video: str
    start: Annotated[float, msgspec.Meta(ge=0, le=VIDEO_SECONDS)]
    end: Annotated[float, msgspec.Meta(gt=0, le=VIDEO_SECONDS)]
    sentence: str
    version: str | None = None


@api.post("/edit")
def edit() -> Response:
    """The moments that the page shows, as a timeline or as one video."""
    name, cuts = edit_name(request.args["title"], request.args["ending"]), []
    for moment in checked(request.json, list[_Moment], "The moments"):
        video = _listed_video(moment.video, moment.version)
        if video.folder is _session().uploads and name.suffix != ".mp4":
            raise InputError(
                f"A timeline cannot point at {video.name}, since uploads are not kept. Put it in "
                "the folder, or save one video."
            )
        cuts.append(Cut(video.path, moment.start, moment.end, moment.sentence))
    return _download(str(name), functools.partial(make_edit, name, cuts))


class _Search:
    """What a request searches for, for the cards and the timeline alike.

    That is a `sentence`, the look of the video `like` at the time `at`, or both.
    """

    def __init__(self) -> None:
        self.sentence, self.example = request.args.get("sentence", ""), None
        if request.args.get("like"):
            video = _video("like")
            with _session().searching:
                self.example = video.folder.library.example(video.path, _seconds("at"))
        self.labels: list[Sentence] = []
        try:
            self.labels = sheet.sentences() if (sheet := _session().sheet) else []
        except (InputError, OSError) as error:
            logger.warning("The labels are not searched: %s", error)

    def results(self, place: str, top: int, video: str | None = None) -> list[Result]:
        folder, labels = _session().folders[place], self.labels if place == "folder" else ()
        with _session().searching:
            (results,) = folder.library.search(
                [self.sentence], top, [video] if video else None, like=self.example, labels=labels
            )
        # The index may still have a video that has just gone.
        return [each for each in results if each.video in folder.files]

    def moment(self, place: str, result: Result) -> dict[str, Any]:
        """A result as the page takes it, which is with a word in place of its score."""
        path = _session().folders[place].files.get(result.video, result.path)
        return _listed(place, result.video, path) | {
            "start": result.start,
            "end": result.end,
            "peak": result.peak,
            "strength": "label" if result.labelled else result.strength,
            "subtitle": result.subtitle,
            "rough": result.rough,
            "sentence": self.sentence,
            "row": self._row(result) if result.labelled else None,
        }

    def _row(self, result: Result) -> Label | None:
        """The label that gave a result, so that the page can change it."""
        ids, words = VideoIds.of_files({result.video: result.path}), terms(self.sentence)
        for each in self.labels:
            start, end = each.spans[0]
            if start == result.start and terms(each.text) == words and ids.find(each.video):
                return Label(each.video, start, end, each.text)
        return None


def _catch_up(folder: IndexedFolder) -> None:
    """A large folder is looked through after the answer. The page asks again if it has changed."""

    def after_sending(response: Response) -> Response:
        response.call_on_close(folder.catch_up)
        return response

    if folder.is_slow_to_list:
        flask.after_this_request(after_sending)
    else:
        folder.catch_up()


@api.get("/search")
@_with_warnings
def search() -> dict[str, Any]:
    session, top = _session(), _count()
    if session.folder:
        _catch_up(session.folder)
    wanted = _Search()
    libraries = {p: each.library for p, each in session.folders.items() if each.library.videos}
    found = [(place, each) for place in libraries for each in wanted.results(place, top + 1)]
    found.sort(key=lambda pair: -pair[1].score)
    results = [result for _, result in found]
    notes = [n for each in libraries.values() for n in each.notes(wanted.sentence, results)]
    return {
        "moments": [wanted.moment(*each) for each in found[:top]],
        "more": len(found) > top,
        "notes": [*dict.fromkeys(notes)] if wanted.sentence else [],
    }


@api.get("/timeline")
def timeline() -> dict[str, Any]:
    """The score of a video's pictures over time, and its moments that are not weak."""
    video = _video()
    if video.name not in video.folder.library.videos:
        return {"indexed": False}
    wanted = _Search()
    with _session().searching:
        rows = video.folder.library.row_scores(video.name, wanted.sentence, like=wanted.example)
    # Each point is the highest of its rows, so that a short moment shows in a long video.
    parts = min(len(rows[0]), _CURVE_POINTS)
    times, scores = (np.array_split(each, parts) for each in rows)
    results = wanted.results(video.place, _TIMELINE_MOMENTS, video.name)
    return {
        "indexed": True,
        "moments": [wanted.moment(video.place, each) for each in results if each.score >= FAIR],
        "curve": [[float(t.mean()), float(s.max())] for t, s in zip(times, scores, strict=True)],
    }


def _captions() -> SharedCaptioner:
    if not (captions := _session().captions):
        raise NotFound("Captions need a captioning run.")
    return captions


@api.get("/changes")
@_with_warnings
def changes() -> dict[str, Any]:
    log = _captions().changes(_video().path)
    return {"changes": [change._asdict() for change in log]}


@api.get("/caption")
@_with_warnings
def caption() -> dict[str, Any]:
    path = _video().path
    seconds = _within(_seconds("at"), media.duration(path))
    return _captions().at(path, seconds, request.args.get("label", ""))._asdict()


def _sheet() -> tuple[LabelSheet, IndexedFolder]:
    session = _session()
    if not (session.sheet and session.folder):
        raise NotFound("Labels need a folder of videos.")
    return session.sheet, session.folder


@api.get("/labels")
def list_labels() -> dict[str, Any]:
    """`video` is None where the folder no longer has it, and `row` is what the sheet says."""
    sheet, folder = _sheet()
    ids, labels = VideoIds.of_files(folder.files), []
    for label in sheet.labels():
        name = ids.find(label.video)
        labels.append(label._asdict() | {"video": name and f"folder/{name}", "row": label})
    return {"labels": labels}


class _Edit(NamedTuple):
    start: float
    end: float
    sentence: str
    replaces: Label | None


@api.post("/labels")
def keep_label() -> dict[str, Any]:
    (sheet, folder), video, edit = _sheet(), _video(), checked(request.json, _Edit, "The label")
    if video.folder is not folder:
        raise InputError("Uploads are not kept. To label this video, put it in the folder.")
    end = _within(edit.end, media.duration(video.path))
    label = Label(with_ending(video.name, video.path), edit.start, end, edit.sentence)
    return {"kept": sheet.keep(label, edit.replaces)} | list_labels()


@api.delete("/labels")
def remove_label() -> dict[str, Any]:
    return {
        "removed": _sheet()[0].remove(checked(request.json, Label, "The label"))
    } | list_labels()


@api.put("/labels")
def restore_label() -> dict[str, Any]:
    _sheet()[0].restore(checked(request.json, RemovedRow, "The label"))
    return list_labels()
