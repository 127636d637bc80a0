"""gcp-storage-emulator, with three things that Cloud Storage has and it lacks."""

import contextlib
import http.server
import logging
import sys
import traceback
from unittest import mock

from gcp_storage_emulator import server
from gcp_storage_emulator.handlers import objects

_MOVE_ROUTE = r".*/b/(?P<bucket_name>\w+)/o/(?P<object_id>.+)/moveTo/o/(?P<dest_object_id>.+)"
_download = objects.download


def _download_with_generation(request, response, storage):
    """TensorStore needs this header to replace an object that it has read."""
    _download(request, response, storage)
    if response.status < 300:
        stored = storage.get_file_obj(request.params["bucket_name"], request.params["object_id"])
        response["x-goog-generation"] = stored["generation"]


def _move(request, response, storage):
    request.params["dest_bucket_name"] = request.params["bucket_name"]
    objects.copy(request, response, storage)
    if response.status < 300:
        storage.delete_file(request.params["bucket_name"], request.params["object_id"])


def _unless_hung_up(*_):
    if not isinstance(sys.exception(), ConnectionError):
        traceback.print_exc()


@contextlib.contextmanager
def emulator(host, port):
    logging.getLogger("gcp_storage_emulator").setLevel(logging.CRITICAL)
    objects.download = _download_with_generation
    for _, route in server.HANDLERS:
        if route.get("GET") is _download:
            route["GET"] = _download_with_generation
    server.HANDLERS = ((_MOVE_ROUTE, {"POST": _move}), *server.HANDLERS)
    # Room for the clients' parallel requests. One that finds none waits a second.
    with (
        mock.patch.object(http.server.HTTPServer, "request_queue_size", 256),
        # gcsfs asks two things at once, and hangs up on the slower.
        mock.patch.object(http.server.HTTPServer, "handle_error", _unless_hung_up),
        server.create_server(host, port, in_memory=True),
    ):
        yield
