"""A run's curves, as JSON Lines and as TensorBoard events."""

import contextlib
import json
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from whenwhat_core.devices import hosts
from whenwhat_core.io.files import replace_file, writing
from whenwhat_core.io.paths import in_bucket
from whenwhat_core.runs.folder import RunFolder

# The pause between uploads. Cloud Storage refuses more than one write a second to an object.
UPLOAD_SECONDS = 2.0


class History:
    def __init__(self, run: RunFolder, step: int) -> None:
        """Continues from `step`, forgetting whatever an interrupted run logged beyond it."""
        self._path, self._events, self._uploads = run.history_file, None, None
        if not hosts.is_leader():
            return
        from tensorboardX import SummaryWriter

        # The last piece is empty, or a line that was cut short.
        lines = self._path.read_text().split("\n")[:-1] if self._path.exists() else []
        self._lines = [f"{line}\n" for line in lines if json.loads(line)["step"] <= step]
        self._replace()
        self._events = SummaryWriter(str(run.tensorboard), purge_step=step + 1 if lines else None)
        if in_bucket(self._path):
            self._uploads = _Uploads(self._replace)

    def write(self, step: int, values: dict[str, float]) -> None:
        if not self._events:
            return
        self._lines.append(line := json.dumps({"step": step, **values}) + "\n")
        for name, value in values.items():
            self._events.add_scalar(name.replace("@", "_at_"), value, step)
        if self._uploads:
            self._uploads.request()
        else:
            with writing(self._path), self._path.open("a") as file:
                file.write(line)
            self._events.flush()

    def _replace(self) -> None:
        replace_file(self._path, "".join(self._lines).encode())
        if self._events:
            self._events.flush()

    def close(self) -> None:
        if self._uploads:
            self._uploads.close()
        if self._events:
            with contextlib.suppress(OSError):  # a full disk has been reported already
                self._events.close()


class _Uploads:
    """In a bucket, nothing can be appended to, and a step should not wait for a whole upload."""

    def __init__(self, upload: Callable[[], None]) -> None:
        self._upload, self._closing = upload, threading.Event()
        self._thread = ThreadPoolExecutor(1)
        self._last: Future[None] = self._thread.submit(lambda: None)

    def request(self) -> None:
        """An upload will begin after this call. One that fails is made good by the next."""
        if self._last.running() or self._last.done():
            self._last = self._thread.submit(self._upload)
            self._thread.submit(self._closing.wait, UPLOAD_SECONDS)

    def close(self) -> None:
        self._closing.set()
        self._thread.shutdown()
        self._last.result()
