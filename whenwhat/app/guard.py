"""Keeping other sites' pages out. Any page in the user's browser can send requests to loopback."""

import flask

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; media-src 'self' blob:; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",  # the same address may serve another folder tomorrow
}


def guard(app: flask.Flask) -> None:
    # A site can point its own name at 127.0.0.1. Any port will do, for the sake of SSH tunnels.
    app.config["TRUSTED_HOSTS"] = ["127.0.0.1", "localhost"]
    app.before_request(_refuse_other_sites)
    app.after_request(_add_headers)


def _refuse_other_sites() -> None:
    request = flask.request
    own = f"{request.scheme}://{request.host}"
    site, origin = request.headers.get("Sec-Fetch-Site", "none"), request.origin or own
    is_link = request.path == "/" and request.headers.get("Sec-Fetch-Dest") == "document"
    if origin != own or not (site in ("same-origin", "none") or is_link):
        flask.abort(403, "Requests from other sites are refused.")


def _add_headers(response: flask.Response) -> flask.Response:
    response.headers.update(_HEADERS)
    return response
