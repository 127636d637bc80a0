"""The page, and the requests that it makes. A video is named by its shelf: `folder/2023/clip`."""

import dataclasses
import logging
import math
import mimetypes
import tempfile
import threading
import urllib.parse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import flask
import humanize
import numpy as np
from flask import Response, request
from werkzeug.exceptions import HTTPException, NotFound

from input_pipeline.video.clips import preview, write_clip
from input_pipeline.video.ids import VideoIds, with_ending
from whenwhat.app import media
from whenwhat.app.captions import SharedCaptioner
from whenwhat.app.guard import guard
from whenwhat.app.labels import Label, LabelSheet
from whenwhat.app.shelves import Shelf, Uploads
from whenwhat.app.warnings import collected_warnings
from whenwhat.search.results import clip_name
from whenwhat.timed_files import clock_time
from whenwhat_core.errors import InputError
from whenwhat_core.io.files import checked
from whenwhat_core.io.paths import absolute

logger = logging.getLogger(__name__)

_LEAST_SCORE = 0.005  # a lower one would read 0.00
_CURVE_POINTS = 600
_EXAMPLES = 5
_PROBLEMS = 50
_LAST_INSTANT = 0.05  # seconds past a video's end that are only rounding

api = flask.Blueprint("api", __name__, url_prefix="/api")


@dataclasses.dataclass(frozen=True)
class Session:
    folder: Shelf | None
    uploads: Uploads
    sheet: LabelSheet | None  # there is one if there is a folder
    captions: SharedCaptioner | None
    examples: Sequence[str]
    max_upload: int  # bytes
    searching: threading.Lock = dataclasses.field(default_factory=threading.Lock)

    @property
    def shelves(self) -> dict[str, Shelf]:
        return {"uploads": self.uploads} | ({"folder": self.folder} if self.folder else {})


def create_app(session: Session) -> flask.Flask:
    mimetypes.add_type("text/javascript", ".js")  # Windows may have it as plain text
    app = flask.Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = session.max_upload
    app.extensions["whenwhat"] = session
    guard(app)
    app.add_url_rule("/", "page", lambda: app.send_static_file("index.html"))
    app.register_blueprint(api)
    app.register_error_handler(Exception, _as_json)
    return app


def _as_json(error: Exception) -> tuple[dict[str, Any], int]:
    if isinstance(error, HTTPException):
        limit = humanize.naturalsize(_session().max_upload, binary=True)
        message = f"The limit for an upload is {limit}." if error.code == 413 else error.description
        return {"error": message}, error.code or 500
    if isinstance(error, InputError):
        return {"error": str(error)}, 400
    if isinstance(error, OSError):
        return {"error": f"{error.filename or 'A file'}: {error.strerror}."}, 500
    logger.error("%s failed: %r", request.path, error, exc_info=error)
    return {"error": f"whenwhat failed: {error!r}"}, 500


def _session() -> Session:
    return flask.current_app.extensions["whenwhat"]


def _video(key: str | None = None) -> tuple[Shelf, str, Path]:
    """Only ever a listed file: no path is made from what a request says."""
    place, _, name = (request.args["video"] if key is None else key).partition("/")
    shelf = _session().shelves.get(place)
    if shelf is None or (path := shelf.files.get(name)) is None:
        raise NotFound(f"The library has no video called {name}.")
    return shelf, name, path


def _number(name: str) -> float:
    if not 0 <= (value := request.args.get(name, -1.0, float)) < math.inf:
        raise InputError(f"`{name}` must be a number from 0 up.")
    return value


def _within(seconds: float, duration: float) -> float:
    if seconds > duration + _LAST_INSTANT:
        raise InputError(f"The video ends at {clock_time(duration, 2)}.")
    return min(seconds, duration)


@api.get("/session")
def describe_session() -> dict[str, Any]:
    session = _session()
    return {
        "folder": session.folder and absolute(session.folder.folder),
        "sheet": session.sheet and absolute(session.sheet.path),
        "captions": session.captions and {"labels": session.captions.labels},
        "examples": [*dict.fromkeys(session.examples)][:_EXAMPLES],
        "maxUpload": session.max_upload,
    }


@api.get("/index")
def index_state() -> dict[str, Any]:
    shelves = _session().shelves.values()
    is_indexing = any(shelf.is_indexing for shelf in shelves)  # read first, as it may end meanwhile
    progress = next(filter(None, (shelf.progress for shelf in shelves)), None)
    problems = [problem for shelf in shelves for problem in shelf.problems]
    return {
        "indexing": is_indexing,
        "progress": progress and progress._asdict(),
        "videos": sum(len(shelf.files) for shelf in shelves),
        "indexed": sum(len(shelf.library.videos) for shelf in shelves),
        "seconds": sum(v.duration for shelf in shelves for v in shelf.library.videos.values()),
        "problemCount": len(problems),
        "problems": problems[:_PROBLEMS],
    }


@api.post("/index")
def update_index() -> dict[str, Any]:
    if (folder := _session().folder) and not folder.is_indexing:
        folder.refresh()
    return index_state()


@api.get("/videos")
def list_videos() -> dict[str, Any]:
    part = request.args.get("name", "").casefold()
    matches = [
        (place, name, shelf)
        for place, shelf in _session().shelves.items()
        for name in shelf.files
        if part in name.casefold()
    ]
    videos = []
    for place, name, shelf in matches[: int(_number("count"))]:
        indexed = shelf.library.videos.get(name)
        duration = indexed.duration if indexed else None
        videos.append({"video": f"{place}/{name}", "name": name, "duration": duration})
    return {"videos": videos, "more": len(matches) > len(videos)}


@api.post("/videos")
def upload() -> dict[str, Any]:
    return {"video": f"uploads/{_session().uploads.receive(request.args['name'], request.stream)}"}


@api.get("/video")
def describe_video() -> dict[str, Any]:
    shelf, name, path = _video()
    playback = media.playback(path)
    return {
        "video": request.args["video"],
        "name": name,
        "duration": media.duration(path),
        "frameSeconds": playback.frame_seconds,
        "plays": bool(playback.media_type),
        "uploaded": shelf is _session().uploads,
    }


@api.get("/file")
def file() -> Response:
    path = _video()[2]
    media_type = media.playback(path).media_type or "application/octet-stream"
    return flask.send_file(absolute(path), media_type, download_name="video", etag=False)


@api.get("/preview")
def converted() -> Response:
    media_type, pieces = preview(_video()[2], _number("start"))
    return Response(pieces, content_type=media_type)


@api.get("/thumbnail")
def thumbnail() -> Response:
    return Response(media.thumbnail(_video()[2], _number("at")), mimetype="image/jpeg")


@api.get("/clip")
def clip() -> Response:
    (_, name, path), start = _video(), _number("start")
    content = tempfile.TemporaryFile()  # noqa: SIM115 (the response closes it)
    write_clip(path, start, _number("end"), content)
    content.seek(0)
    response = flask.send_file(content, "video/mp4")
    file_name = clip_name(request.args.get("sentence", ""), name, start) + ".mp4"
    response.headers["X-File-Name"] = urllib.parse.quote(file_name)
    return response


@api.get("/search")
def search() -> dict[str, Any]:
    session, sentence, top = _session(), request.args["sentence"], max(int(_number("count")), 1)
    with collected_warnings() as warnings, session.searching:
        moments: list[dict[str, Any]] = [
            {"video": f"{place}/{found.video}", "name": found.video, "subtitle": found.subtitle}
            | {"start": found.start, "end": found.end, "score": found.score}
            for place, shelf in session.shelves.items()
            if shelf.library.videos
            for found in shelf.library.search([sentence], top=top + 1)[0]
            if found.score >= _LEAST_SCORE
        ]
    moments.sort(key=lambda moment: -moment["score"])
    return {"moments": moments[:top], "more": len(moments) > top, "warnings": warnings}


@api.get("/timeline")
def timeline() -> dict[str, Any]:
    shelf, name, _ = _video()
    if name not in shelf.library.videos:
        return {"indexed": False}
    with _session().searching:
        answer = shelf.library.answer(name, request.args["sentence"])
    # Each point is the highest of its rows, so that a short moment shows in a long video.
    parts = min(len(answer.relevance), _CURVE_POINTS)
    times, relevance = (np.array_split(rows, parts) for rows in (answer.times, answer.relevance))
    return {
        "indexed": True,
        "moments": [each._asdict() for each in answer.moments if each.score >= _LEAST_SCORE],
        "presence": answer.presence,
        "curve": [[float(t.mean()), float(r.max())] for t, r in zip(times, relevance, strict=True)],
    }


def _captions() -> SharedCaptioner:
    if not (captions := _session().captions):
        raise NotFound("Captions need a captioning run.")
    return captions


@api.get("/changes")
def changes() -> dict[str, Any]:
    log = _captions().changes(_video()[2], request.args.get("label", ""))
    return {"changes": [change._asdict() for change in log]}


@api.get("/caption")
def caption() -> dict[str, Any]:
    path = _video()[2]
    seconds = _within(_number("at"), media.duration(path))
    return _captions().at(path, seconds, request.args.get("label", ""))._asdict()


def _sheet() -> tuple[LabelSheet, Shelf]:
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


@api.post("/labels")
def add_label() -> dict[str, Any]:
    sheet, folder = _sheet()
    label = checked(request.json, Label, "The label")
    shelf, name, path = _video(label.video)
    if shelf is not folder:
        raise InputError("Uploads are not kept. To label this video, put it in the folder.")
    end = _within(label.end, media.duration(path))
    sheet.add(label._replace(video=with_ending(name, path), end=end))
    return list_labels()


@api.delete("/labels")
def remove_label() -> dict[str, Any]:
    _sheet()[0].remove(checked(request.json, Label, "The label"))
    return list_labels()
