"""The largest input that is accepted. Each is far above real use, and checked before any work."""

from whenwhat_core.errors import InputError

TEXT_BYTES = 512 * 2**20  # of a file of annotations or predictions
SENTENCE_CHARACTERS = 10_000
VIDEO_SECONDS = 24 * 3600
VIDEO_ROWS = 250_000
FEATURE_BYTES = 8 * 2**30  # of one video's features


def check_sentence(text: str, place: object) -> None:
    if len(text) > SENTENCE_CHARACTERS:
        raise InputError(
            f"{place} has {len(text):,} characters; the limit is {SENTENCE_CHARACTERS:,}."
        )


def check_seconds(seconds: float, video: object) -> None:
    if seconds > VIDEO_SECONDS:
        raise InputError(
            f"{video} lasts {seconds:,.0f} s; the limit is {VIDEO_SECONDS // 3600} hours."
        )


def check_features(rows: int, size: int, place: object) -> None:
    if rows > VIDEO_ROWS or size > FEATURE_BYTES:
        raise InputError(
            f"{place} is over the limit of {VIDEO_ROWS:,} rows and {FEATURE_BYTES >> 30} GB for "
            "one video. Take fewer rows a second, or cut the video."
        )
