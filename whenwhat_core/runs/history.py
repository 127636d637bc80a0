"""A run's curves, as JSON Lines and as TensorBoard events."""

import contextlib
import json

from whenwhat_core.devices import hosts
from whenwhat_core.io.files import replace_file, writing
from whenwhat_core.io.paths import in_bucket
from whenwhat_core.runs.folder import RunFolder


class History:
    def __init__(self, run: RunFolder, step: int) -> None:
        """Continues from `step`, forgetting whatever an interrupted run logged beyond it."""
        self._path, self._events = run.history_file, None
        if not hosts.is_leader():
            return
        from tensorboardX import SummaryWriter

        # The last piece is empty, or a line that was cut short.
        lines = self._path.read_text().split("\n")[:-1] if self._path.exists() else []
        kept = [f"{line}\n" for line in lines if json.loads(line)["step"] <= step]
        replace_file(self._path, "".join(kept).encode())
        self._events = SummaryWriter(str(run.tensorboard), purge_step=step + 1 if lines else None)

    def write(self, step: int, values: dict[str, float]) -> None:
        if not self._events:
            return
        line = json.dumps({"step": step, **values}) + "\n"
        if in_bucket(self._path):  # where nothing can be appended to
            self._path.write_text(self._path.read_text() + line)
        else:
            with writing(self._path), self._path.open("a") as file:
                file.write(line)
        for name, value in values.items():
            self._events.add_scalar(name.replace("@", "_at_"), value, step)
        self._events.flush()

    def close(self) -> None:
        if self._events:
            with contextlib.suppress(OSError):  # a full disk has been reported already
                self._events.close()
