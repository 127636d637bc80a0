"""Sentence embeddings, computed once: `sentences/WEIGHTS/embeddings.sqlite` in the cache folder."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from whenwhat_core.backbones.text_encoder import TextEncoder
from whenwhat_core.io.cache import SENTENCES, Lease, record_use
from whenwhat_core.io.catalogue import transaction
from whenwhat_core.io.files import digest

logger = logging.getLogger(__name__)

SAVED_TOGETHER = 128  # an interruption loses at most this many
REPORTS = 20  # lines of progress, where there is no terminal for a bar

_MIGRATIONS = (
    lambda database: database.execute(
        "CREATE TABLE IF NOT EXISTS sentences (text TEXT PRIMARY KEY, row BLOB)"
    ),
)


def cached_embeddings(encoder: TextEncoder, texts: Sequence[str]) -> np.ndarray:
    """float16 [texts, width], each of length 1. Embeds only the texts that the cache lacks."""
    file = SENTENCES.folder / digest(encoder.weights_id) / "embeddings.sqlite"
    with Lease(file.parent):
        rows = _stored(file, texts)
        if missing := [text for text in dict.fromkeys(texts) if text not in rows]:
            _embed(encoder, missing, len(missing) + len(rows), file)
            rows = _stored(file, texts)
        record_use([file.parent])
    joined = b"".join(rows[text] for text in texts)
    return np.frombuffer(joined, np.float16).reshape(len(texts), encoder.embedding_width)


def _stored(file: Path, texts: Sequence[str]) -> dict[str, bytes]:
    query = "SELECT text, row FROM sentences WHERE text = ?"
    with transaction(file, _MIGRATIONS, write=False) as database:
        return dict(row for text in set(texts) for row in database.execute(query, [text]))


def _embed(encoder: TextEncoder, texts: list[str], total: int, file: Path) -> None:
    is_long = len(texts) > SAVED_TOGETHER
    if is_long:
        logger.info(
            "Embedding %s of %s sentences with %s. If stopped, the same command resumes.",
            *(f"{len(texts):,}", f"{total:,}", encoder.name),
        )
    starts, done = range(0, len(texts), SAVED_TOGETHER), total - len(texts)
    with tqdm(
        total=total, initial=done, unit="sentence", leave=False, disable=None, delay=1
    ) as bar:
        for number, start in enumerate(starts, 1):
            some = texts[start : start + SAVED_TOGETHER]
            rows = encoder.embed(some)
            rows = (rows / np.linalg.norm(rows, axis=-1, keepdims=True)).astype(np.float16)
            with transaction(file, _MIGRATIONS, write=True) as database:
                pairs = zip(some, map(np.ndarray.tobytes, rows), strict=True)
                database.executemany("INSERT OR IGNORE INTO sentences VALUES (?, ?)", pairs)
            bar.update(len(some))
            if is_long and bar.disable and number % (len(starts) // REPORTS + 1) == 0:
                logger.info("Embedded %s of %s.", f"{done + start + len(some):,}", f"{total:,}")
