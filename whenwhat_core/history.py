"""A run's curves, as JSON Lines and as TensorBoard events."""

import json

from whenwhat_core.files import replace_file
from whenwhat_core.run import Run


class History:
    def __init__(self, run: Run, step: int) -> None:
        """Continues from `step`, forgetting whatever an interrupted run logged beyond it."""
        from tensorboardX import SummaryWriter

        self._path = run.history_file
        # The last piece is empty, or a line that was cut short.
        lines = self._path.read_text().split("\n")[:-1] if self._path.exists() else []
        kept = [f"{line}\n" for line in lines if json.loads(line)["step"] <= step]
        replace_file(self._path, "".join(kept).encode())
        self._events = SummaryWriter(str(run.tensorboard), purge_step=step + 1 if lines else None)

    def write(self, step: int, values: dict[str, float]) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps({"step": step, **values}) + "\n")
        for name, value in values.items():
            self._events.add_scalar(name.replace("@", "_at_"), value, step)
        self._events.flush()

    def close(self) -> None:
        self._events.close()
