"""Starting the app, on loopback."""

import contextlib
import logging
import signal
import socket
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from werkzeug.serving import make_server

from gebc_jax.serving.captioner import Captioner
from input_pipeline.video.finding import find_videos
from whenwhat.app.captions import SharedCaptioner
from whenwhat.app.labels import LabelSheet
from whenwhat.app.routes import Session, create_app
from whenwhat.app.runs import by_task, example_sentences, own_videos
from whenwhat.app.shelves import Shelf, Uploads
from whenwhat.search.library import Library
from whenwhat_core.errors import InputError
from whenwhat_core.io.paths import absolute

logger = logging.getLogger(__name__)

HOST, USUAL_PORT = "127.0.0.1", 7860


@contextlib.contextmanager
def open_session(
    runs: Sequence[str], folder: Path | None, labels: Path | None, max_upload: int
) -> Iterator[Session]:
    """Checks the arguments, loads the models and starts indexing."""
    grounding, captioning = by_task(runs)
    folder, sheet, examples = folder or own_videos(runs), None, []
    if labels and not folder:
        raise InputError("--labels needs --videos, the folder of the videos that are labelled.")
    videos = find_videos(folder) if folder else {}
    if folder:
        sheet = LabelSheet(labels or Path(f"{Path(absolute(folder)).name}-labels.csv"))
        examples += [label.sentence for label in reversed(sheet.labels())]
    if grounding:
        examples += example_sentences(grounding, videos)
    captions = SharedCaptioner(Captioner.load(*captioning)) if captioning else None

    with contextlib.ExitStack() as stack:
        shelf = Shelf(folder, Library(folder, grounding)) if folder else None
        if shelf:
            stack.callback(shelf.close)
            shelf.refresh()
        temporary = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="whenwhat-")))
        model = shelf.library.grounder if shelf else grounding
        uploads = Uploads(temporary, Library(temporary, model, subtitles=None))
        stack.callback(uploads.close)
        yield Session(shelf, uploads, sheet, captions, examples, max_upload)


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server((HOST, USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listen(0)
        cause = str(error.strerror).partition(" (")[0]
        raise InputError(f"Port {port} cannot be opened: {cause}. Choose another.") from None


def serve(
    runs: Sequence[str], folder: Path | None, labels: Path | None, port: int | None, max_upload: int
) -> None:
    """Until it is interrupted."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)  # it would list every request
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that uploads are removed
    with _listen(port) as listener, open_session(runs, folder, labels, max_upload) as session:
        port = listener.getsockname()[1]
        server = make_server(HOST, port, create_app(session), threaded=True, fd=listener.fileno())
        if session.sheet:
            logger.info("Labels are kept in %s.", absolute(session.sheet.path))
        print(f"The app is at http://{HOST}:{port}. Ctrl+C stops it.", flush=True)
        server.serve_forever()
