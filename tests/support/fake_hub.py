"""A Hugging Face hub in memory, which answers the real client's HTTP requests. No socket opens."""

import contextlib
import hashlib
import re
from urllib.parse import unquote

import huggingface_hub
import huggingface_hub.constants
from huggingface_hub.utils import _http, httpx

NAME = "someone/model"


def _sha(content):
    return hashlib.sha1(content).hexdigest()


def files_in(folder):
    files = filter(lambda path: path.is_file(), folder.rglob("*"))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


class FakeHub:
    def __init__(self):
        self.revisions, self.pull_requests = {}, []
        self.requests, self.downloads = [], []

    def publish(self, files, ref="main"):
        commit = _sha(repr((ref, files)).encode())
        self.revisions[ref] = self.revisions[commit] = commit, files

    def open_pull_request(self, author, files, status="open"):
        number = len(self.pull_requests) + 1
        self.publish(files, f"refs/pr/{number}")
        self.pull_requests.append(
            {
                "num": number,
                "title": "Adding `safetensors` variant of this model",
                "author": {"name": author},
                "status": status,
                "isPullRequest": True,
                "createdAt": "2024-01-01T00:00:00.000Z",
                "repo": {"name": NAME, "type": "model"},
            }
        )

    def answer(self, request):
        self.requests.append(request)
        assert request.method in ("GET", "HEAD")
        path = unquote(request.url.path)
        if match := re.fullmatch(rf"/api/models/{NAME}(?:/revision/(.+))?", path):
            commit = self.revisions[match[1] or "main"][0]
            return httpx.Response(200, json={"id": NAME, "sha": commit})
        if match := re.fullmatch(rf"/api/models/{NAME}/tree/(\w+)", path):
            tree = [
                {"type": "file", "path": name, "size": len(content), "oid": _sha(content)}
                for name, content in self.revisions[match[1]][1].items()
            ]
            return httpx.Response(200, json=tree)
        if path == f"/api/models/{NAME}/discussions":
            page = {"discussions": self.pull_requests, "count": len(self.pull_requests), "start": 0}
            return httpx.Response(200, json=page)
        if match := re.fullmatch(rf"/{NAME}/resolve/(\w+)/(.+)", path):
            commit, files = self.revisions[match[1]]
            content = files[match[2]]
            if request.method == "GET":
                self.downloads.append(match[2])
            headers = {"X-Repo-Commit": commit, "ETag": _sha(content)}
            return httpx.Response(200, headers=headers, content=content)
        return httpx.Response(404, headers={"X-Error-Code": "RepoNotFound"})


@contextlib.contextmanager
def serving(answer):
    """Has the hub's client send every request to a function."""
    huggingface_hub.set_client_factory(lambda: httpx.Client(transport=httpx.MockTransport(answer)))
    try:
        yield
    finally:
        huggingface_hub.set_client_factory(_http.default_client_factory)


@contextlib.contextmanager
def fake_hub(cache, monkeypatch):
    """An empty hub, and an empty cache of it."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(cache))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    hub = FakeHub()
    with serving(hub.answer):
        yield hub
