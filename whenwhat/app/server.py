"""The app's server: it listens on loopback, refuses other sites, and gives errors as JSON."""

import contextlib
import logging
import mimetypes
import signal
import socket
from typing import Any

import flask
import humanize
from werkzeug.exceptions import HTTPException
from werkzeug.serving import make_server

from whenwhat.app.routes import api
from whenwhat.app.session import Session
from whenwhat.app.warnings import print_warnings_once
from whenwhat_core.errors import InputError
from whenwhat_core.io.paths import absolute

logger = logging.getLogger(__name__)

HOST, USUAL_PORT = "127.0.0.1", 7860
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; media-src 'self' blob:; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",  # the same address may serve another folder tomorrow
}


def create_app(session: Session) -> flask.Flask:
    mimetypes.add_type("text/javascript", ".js")  # Windows may have it as plain text
    app = flask.Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = session.max_upload
    # A site can point its own name at 127.0.0.1. Any port will do, for the sake of SSH tunnels.
    app.config["TRUSTED_HOSTS"] = [HOST, "localhost"]
    app.extensions["whenwhat"] = session
    app.before_request(_refuse_other_sites)
    app.after_request(_add_headers)
    app.add_url_rule("/", "page", lambda: app.send_static_file("index.html"))
    app.register_blueprint(api)
    app.register_error_handler(Exception, _as_json)
    return app


def _refuse_other_sites() -> None:
    """Any page in the user's browser can send requests to loopback."""
    request = flask.request
    own = f"{request.scheme}://{request.host}"
    site, origin = request.headers.get("Sec-Fetch-Site", "none"), request.origin or own
    is_link = request.path == "/" and request.headers.get("Sec-Fetch-Dest") == "document"
    if origin != own or not (site in ("same-origin", "none") or is_link):
        flask.abort(403, "Requests from other sites are refused.")


def _add_headers(response: flask.Response) -> flask.Response:
    response.headers.update(_HEADERS)
    return response


def _as_json(error: Exception) -> tuple[dict[str, Any], int]:
    if isinstance(error, HTTPException):
        limit = humanize.naturalsize(flask.current_app.config["MAX_CONTENT_LENGTH"], binary=True)
        message = f"The limit for an upload is {limit}." if error.code == 413 else error.description
        return {"error": message}, error.code or 500
    if isinstance(error, InputError):
        return {"error": str(error)}, 400
    if isinstance(error, OSError):
        return {"error": f"{error.filename or 'A file'}: {error.strerror}."}, 500
    logger.error("%s failed: %r", flask.request.path, error, exc_info=error)
    return {"error": f"whenwhat failed: {error!r}"}, 500


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server((HOST, USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listen(0)
        cause = str(error.strerror).partition(" (")[0]
        raise InputError(f"Port {port} cannot be opened: {cause}. Choose another.") from None


def serve(opening: contextlib.AbstractContextManager[Session], port: int | None) -> None:
    """Until it is interrupted. The port is opened first, since loading the models takes time."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)  # it would list every request
    print_warnings_once()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that uploads are removed
    with _listen(port) as listener, opening as session:
        port = listener.getsockname()[1]
        server = make_server(HOST, port, create_app(session), threaded=True, fd=listener.fileno())
        if session.sheet:
            logger.info("Labels are kept in %s.", absolute(session.sheet.path))
        print(f"The app is at http://{HOST}:{port}. Ctrl+C stops it.", flush=True)
        server.serve_forever()
