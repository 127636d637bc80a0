"""What the app's server answers, and what it refuses."""

import http.client
import json
import socket
import urllib.parse

import psutil
import pytest

from tests.support.clock_videos import write_clock


def ask(app, path, method="GET", body=None, headers=(), **query):
    connection = http.client.HTTPConnection(app.address.removeprefix("http://"), timeout=60)
    connection.request(method, f"{path}?{urllib.parse.urlencode(query)}", body, dict(headers))
    with connection.getresponse() as response:
        content = response.read()
        is_json = response.headers.get_content_type() == "application/json"
        return response.status, json.loads(content) if is_json else content


def test_it_listens_on_loopback_only(app):
    connections = psutil.Process(app.process.pid).net_connections()
    assert {each.laddr.ip for each in connections if each.status == "LISTEN"} == {"127.0.0.1"}


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.test"},
        {"Origin": "http://other.test"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"},
    ],
)
def test_other_sites_are_refused(app, headers):
    for method, path in [("GET", "/api/file"), ("POST", "/api/index")]:
        assert ask(app, path, method, headers={"Origin": app.address}, video="folder/a")[0] == 200
        assert ask(app, path, method, headers=headers, video="folder/a")[0] in (400, 403)


def test_a_link_from_another_site_opens_the_page_but_a_frame_does_not(app):
    for kind, status in [("document", 200), ("iframe", 403)]:
        headers = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": kind}
        assert ask(app, "/", headers=headers)[0] == status


def test_only_the_librarys_videos_are_served(app):
    whole = (app.folder / "videos/trips/c.mp4").read_bytes()
    part = ask(app, "/api/file", headers={"Range": "bytes=5-9"}, video="folder/trips/c")
    assert part == (206, whole[5:10])
    outside = write_clock(app.folder / "outside.mp4", 5)
    (app.folder / "videos/notes.txt").write_text("private")
    for video in ("folder/../outside", f"folder/{outside}", "folder/notes.txt", "uploads/a", ""):
        for path in ("/api/file", "/api/thumbnail", "/api/clip", "/api/preview"):
            assert ask(app, path, video=video, at=0, start=0, end=1)[0] == 404
    assert ask(app, "/static/../routes.py")[0] == 404


def test_uploads_are_capped_and_stay_in_their_folder(app, tmp_path):
    for body in (bytes(2**20 + 1), iter([bytes(2**20), b"0"])):  # with and without a stated length
        status, answer = ask(app, "/api/videos", "POST", body, name="big.mp4")
        assert status == 413 and "1.0 MiB" in answer["error"]
    content = write_clock(tmp_path / "a.mp4", 5).read_bytes()
    names = [ask(app, "/api/videos", "POST", content, name="../a.mp4")[1] for _ in range(2)]
    assert names == [{"video": "uploads/_a"}, {"video": "uploads/_a (2)"}]
    files = sorted(path.name for path in (app.folder / "temporary").glob("whenwhat-*/*"))
    assert files == ["_a (2).mp4", "_a.mp4"]


@pytest.mark.parametrize(
    ("label", "message"),
    [
        ([2, 1, "x", None], "must end after it starts"),
        ([1, 99, "x", None], "ends at 0:24."),
        ([1, 2, " ", None], "needs a sentence"),
        ([1], "The label: Expected"),
    ],
)
def test_a_bad_label_is_refused(app, label, message):
    headers = {"Content-Type": "application/json"}
    status, answer = ask(app, "/api/labels", "POST", json.dumps(label), headers, video="folder/a")
    assert status == 400 and message in answer["error"]
    assert not (app.folder / "videos-labels.csv").exists()


def test_an_impossible_time_is_refused(app):
    assert ask(app, "/api/thumbnail", video="folder/a", at=1e300)[0] == 400


def test_wrong_arguments_are_explained(runs, cli, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = f"--port={taken.getsockname()[1]}"
        assert "cannot be opened" in cli("app", runs[0], port, fails=True)
    for arguments, message in [
        ([runs[0]], "one grounding run"),
        (["--videos", tmp_path], "holds no videos"),
        (["--exclude", "*.mp4"], "holds no videos"),
        (["--labels", tmp_path / "a.xlsx"], "should end in .csv"),
    ]:
        assert message in cli("app", runs[0], *arguments, "--port=0", fails=True)
