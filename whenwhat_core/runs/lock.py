"""Keeping a second training process out of a run folder."""

import contextlib
import logging
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock

from whenwhat_core.errors import InputError
from whenwhat_core.io.paths import in_bucket

logger = logging.getLogger(__name__)

# In a bucket, the holder rewrites its lease this often.
RENEWAL_SECONDS = 10.0


@contextlib.contextmanager
def training_lock(folder: Path) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        try:
            if in_bucket(folder):
                stack.enter_context(_lease(folder / ".lease"))
            else:
                folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(filelock.FileLock(folder / ".lock", blocking=False))
        except filelock.Timeout:
            raise InputError(f"Another process is training in {folder}.") from None
        yield


@contextlib.contextmanager
def _lease(file: Path) -> Iterator[None]:
    """Buckets have no locks. A lease that stops changing was left by a process that died."""

    def renew() -> str:
        file.write_text(token := uuid.uuid4().hex)
        return token

    def stays(token: str, seconds: float) -> None:
        time.sleep(seconds)
        if file.exists() and file.read_text() != token:
            raise filelock.Timeout(str(file))

    def keep_renewing() -> None:
        while not released.wait(RENEWAL_SECONDS):
            with contextlib.suppress(OSError):  # the next try comes in good time
                renew()

    if file.exists():
        logger.info("Waiting to see whether another process still trains in %s.", file.parent)
        stays(file.read_text(), 3 * RENEWAL_SECONDS)
    try:
        first = renew()
    except FileNotFoundError:
        raise InputError(f"The bucket of {file.parent} does not exist.") from None
    stays(first, RENEWAL_SECONDS / 5)  # of two that start together, the later writer wins
    released, renewer = threading.Event(), threading.Thread(target=keep_renewing, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        file.unlink(missing_ok=True)
