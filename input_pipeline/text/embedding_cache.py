"""Sentence embeddings, computed once: `sentences/WEIGHTS/embeddings.sqlite` in the cache folder."""

import contextlib
import logging
import sqlite3
from collections.abc import Sequence

import numpy as np
from tqdm import tqdm

from whenwhat_core.backbones.text_encoder import TextEncoder
from whenwhat_core.io.cache import SENTENCES, Lease
from whenwhat_core.io.files import digest

logger = logging.getLogger(__name__)

SAVED_TOGETHER = 128  # an interruption loses at most this many
REPORTS = 20  # lines of progress, where there is no terminal for a bar


def cached_embeddings(encoder: TextEncoder, texts: Sequence[str]) -> np.ndarray:
    """float16 [texts, width], each of length 1. Embeds only the texts that the cache lacks."""
    folder = SENTENCES.folder / digest(encoder.weights_id)
    lease = Lease(folder)
    with contextlib.closing(sqlite3.connect(folder / "embeddings.sqlite", timeout=600)) as cache:
        cache.execute("CREATE TABLE IF NOT EXISTS sentences (text TEXT PRIMARY KEY, row BLOB)")

        def stored(text: str) -> tuple[bytes] | None:
            return cache.execute("SELECT row FROM sentences WHERE text = ?", [text]).fetchone()

        distinct = list(dict.fromkeys(texts))
        if missing := [text for text in distinct if not stored(text)]:
            _embed(encoder, missing, len(distinct), cache)
        rows = b"".join(row for text in texts for row in stored(text) or ())
    lease.release()
    return np.frombuffer(rows, np.float16).reshape(len(texts), encoder.embedding_width)


def _embed(encoder: TextEncoder, texts: list[str], total: int, cache: sqlite3.Connection) -> None:
    logger.info(
        "Embedding %s of %s sentences with %s. If stopped, the same command goes on from there.",
        *(f"{len(texts):,}", f"{total:,}", encoder.name),
    )
    starts, done = range(0, len(texts), SAVED_TOGETHER), total - len(texts)
    with tqdm(total=total, initial=done, unit="sentence", leave=False, disable=None) as bar:
        for number, start in enumerate(starts, 1):
            some = texts[start : start + SAVED_TOGETHER]
            rows = encoder.embed(some)
            rows = (rows / np.linalg.norm(rows, axis=-1, keepdims=True)).astype(np.float16)
            with cache:
                pairs = zip(some, map(np.ndarray.tobytes, rows), strict=True)
                cache.executemany("INSERT OR IGNORE INTO sentences VALUES (?, ?)", pairs)
            bar.update(len(some))
            if bar.disable and number % (len(starts) // REPORTS + 1) == 0:
                logger.info("Embedded %s of %s.", f"{done + start + len(some):,}", f"{total:,}")
