"""A Cloud Storage emulator, which the real clients reach with no credentials and no other route.

Run these with `make test-buckets`.
"""

import os
import select
import socket
import tempfile
import uuid

import pytest

from tests.buckets.emulator import emulator

if [name for _, name in socket.if_nameindex()] != ["lo"]:
    raise pytest.UsageError(
        "These tests start cloud clients, so they run only in a network namespace that has "
        "nothing but loopback. Use `make test-buckets`."
    )

# The namespace is the tests' own, so any port is free.
HOST, PORT, METADATA_PORT = "127.0.0.1", 9023, 9024
URL = f"http://{HOST}:{PORT}"
_no_credentials = tempfile.TemporaryDirectory()

# Before any client is imported, since some read these only then.
for name in list(os.environ):
    if name.upper().startswith(("GOOGLE_", "GCE_", "AWS_")) or name.upper().endswith("_PROXY"):
        del os.environ[name]
os.environ |= {
    "CLOUDSDK_CONFIG": _no_credentials.name,
    "NO_GCE_CHECK": "true",
    "GCE_METADATA_HOST": f"{HOST}:{METADATA_PORT}",
    "GCE_METADATA_IP": f"{HOST}:{METADATA_PORT}",
    "GCE_METADATA_ROOT": f"{HOST}:{METADATA_PORT}",
    # gcsfs, and Google's client in Orbax and tensorboardX
    "STORAGE_EMULATOR_HOST": URL,
    "FSSPEC_GCS_TOKEN": "anon",
    "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",  # asks by gRPC, which the emulator lacks
    # TensorStore, which looks for a metadata server unless it is given some text as a token
    "TENSORSTORE_GCS_HTTP_URL": URL,
    "GOOGLE_AUTH_TOKEN_FOR_TESTING": "anonymous",
    # ArrayRecord
    "CLOUD_STORAGE_EMULATOR_ENDPOINT": URL,
}


@pytest.fixture(scope="session", autouse=True)
def _emulator():
    """Also listens where the clients believe the metadata server to be. None may ask there."""
    with socket.create_server((HOST, METADATA_PORT)) as metadata:
        with emulator(HOST, PORT):
            yield
        assert not select.select([metadata], [], [], 0)[0], "a client asked for metadata"


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """A new, empty bucket. The working folder is one in which nothing may appear."""
    from google.cloud import storage

    from whenwhat_core.io.paths import as_path

    (empty := tmp_path / "working-folder").mkdir()
    monkeypatch.chdir(empty)
    yield as_path(f"gs://{storage.Client().create_bucket(uuid.uuid4().hex).name}")
    assert not any(empty.iterdir())
