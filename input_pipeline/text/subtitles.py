"""Reading a subtitle track as what was said, and writing one."""

import contextlib
import html
import io
import itertools
import statistics
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import chardet
import regex

from input_pipeline.audit import warn_once
from whenwhat_core.errors import InputError
from whenwhat_core.io.files import read_bytes
from whenwhat_core.io.limits import check_seconds
from whenwhat_core.io.printable import printable

# A track that holds results or captions of ours says so in its title. It is not speech.
NOT_SPEECH = "Written by whenwhat. This is not what is said."
_TIME = r"(?:(\d+):)?(\d\d?):(\d\d?)[.,](\d+)"
_TIMING = regex.compile(rf"\s*{_TIME}\s*-+ ?>\s*{_TIME}")
_LIKE_TIMING = regex.compile(r"\s*-?\d+:\S*\s*-+ ?>")
_LINE_BREAK = regex.compile(r"<br\s*/?>|\\[Nn]")
# Ruby's pronunciation, HTML-like tags, WebVTT's times within a cue, and codes such as {\an8}.
_MARKUP = regex.compile(r"<r[tp]>[^<]*|</?[a-zA-Z][^<>]*>|<[\d:.]+>|\{\\[^{}]*\}")
_DRAWING = regex.compile(r"\{[^{}]*\\p[1-9]")
# Scripts that put no space between words, or that attach particles to them.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Hangul}ー]"
_TERM = regex.compile(
    rf"(?={_UNSPACED})\w\p{{M}}*|[[\p{{L}}\p{{M}}\p{{N}}]--{_UNSPACED}]+", regex.V1
)
_NO_SPACE_BETWEEN = regex.compile(rf"({_UNSPACED}|[\u3001\uff0c])(?!\p{{Hangul}}){_UNSPACED}")
_SENTENCE_END = regex.compile(r"(?<!\b(Mr|Mrs|Ms|Dr|St))[\p{Sentence_Terminal}…♪\])][\p{Pf}\"']*$")
# A cue is a fragment of a sentence if it has fewer terms than this, and lasts fewer seconds.
_FRAGMENT_TERMS, _FRAGMENT_SECONDS = 4, 2.0
_LONGEST_PAUSE, _LONGEST_JOINED = 0.7, 8.0  # seconds between joined cues, and of all of them


class Cue(NamedTuple):
    start: float  # seconds
    end: float
    text: str


def terms(text: str) -> list[str]:
    """Words without case or Latin accents. In scripts with no spaces, each character is a term."""
    plain = regex.sub(r"(?<=\p{Latin})\p{M}+", "", unicodedata.normalize("NFKD", text.casefold()))
    return _TERM.findall(unicodedata.normalize("NFC", plain))


def _plain(text: str) -> str:
    """Without markup or empty lines."""
    text = html.unescape(_MARKUP.sub("", _LINE_BREAK.sub("\n", text.replace("\\h", " "))))
    return "\n".join(filter(None, (" ".join(line.split()) for line in text.splitlines())))


def _seconds(hours: str | None, minutes: str, seconds: str, fraction: str) -> float:
    return 3600 * int(hours or 0) + 60 * int(minutes) + float(f"{seconds}.{fraction}")


def _timed_blocks(text: str) -> Iterator[Cue | int]:
    """SubRip's or WebVTT's cues, and the numbers of the lines whose times cannot be read.

    FFmpeg would give up on a WebVTT file at such a line, and take it for text in SubRip.
    """
    lines, is_webvtt = text.split("\n"), text.lstrip().startswith("WEBVTT")
    starts = [number for number, line in enumerate(lines) if _LIKE_TIMING.match(line)]
    for start, stop in itertools.pairwise([*starts, len(lines)]):
        if not (timing := _TIMING.match(lines[start])):
            yield start + 1
            continue
        body = lines[start + 1 : stop]
        if is_webvtt:  # where a comment or the next cue's name may follow an empty line
            body = [*itertools.takewhile(bool, body)]
        elif stop < len(lines) and body and body[-1].strip().isdecimal():
            body.pop()  # the next cue's number
        times = timing.groups()
        yield Cue(_seconds(*times[:4]), _seconds(*times[4:]), "\n".join(body))


def decoded_cues(packets: Iterable[Any]) -> Iterator[tuple[int, Cue]]:
    """From FFmpeg's packets of text subtitles: each cue, with the index of its stream."""
    for packet in packets:
        for event in packet.decode() if packet.size and packet.pts is not None else ():
            text = event.ass.decode(errors="replace").split(",", 8)[-1]
            if not _DRAWING.search(text):
                times = packet.pts, packet.pts + (packet.duration or 0)
                start, end = (float(time * packet.time_base) for time in times)
                yield packet.stream.index, Cue(start, end, _plain(text))


def _substation_cues(text: str) -> list[Cue]:
    import av

    with av.open(io.BytesIO(text.encode()), "r", format="ass") as container:
        return [cue for _, cue in decoded_cues(container.demux())]


def _parse(content: bytes) -> tuple[list[Cue], list[int]]:
    """The cues, and the numbers of the lines whose times cannot be read."""
    encoding = chardet.detect(
        content, encoding_era=chardet.EncodingEra.MODERN_WEB, prefer_superset=True
    )
    text = content.decode(encoding["encoding"] or "utf-8", errors="replace")
    text = regex.sub(r"\r\n?", "\n", text.replace("\ufeff", ""))
    # The content decides, as tracks are often renamed from one ending to another.
    if text.lstrip().startswith("[Script Info]"):
        return _substation_cues(text), []
    blocks = [*_timed_blocks(text)]
    cues = [each._replace(text=_plain(each.text)) for each in blocks if isinstance(each, Cue)]
    return cues, [each for each in blocks if isinstance(each, int)]


def _read_cues(path: Path) -> list[Cue]:
    """The cues of a SubRip, WebVTT or SubStation file that show any text, in order."""
    cues, bad_lines = _parse(read_bytes(path))
    if bad_lines:
        warn_once(
            f"{path}, line {bad_lines[0]}: expected times such as 00:01:02,500 --> 00:01:04,000. "
            f"Cues left out for that: {len(bad_lines)}."
        )
    if backward := [cue for cue in cues if cue.end < cue.start]:
        warn_once(
            f"{path}: left out cues that end before they start: {len(backward)}, the first at "
            f"{backward[0].start:g} s."
        )
    if not (cues := sorted((c for c in cues if c.text and c.end > c.start), key=lambda c: c.start)):
        raise InputError(f"{path} holds no subtitles. SubRip, WebVTT and SubStation are read.")
    check_seconds(max(cue.end for cue in cues), path)
    return cues


def is_telemetry(cues: Sequence[Cue]) -> bool:
    """Whether they are a drone's or a camera's readings: one form, filled with several numbers."""
    texts = [cue.text for cue in cues[:20]]
    forms = [regex.sub(r"-?\d[\d.]*", "0", text) for text in texts]
    if len(forms) < 3 or min(form.count("0") for form in forms) < 3:
        return False
    return 2 * forms.count(statistics.mode(forms)) > len(forms)


def is_speech(path: Path) -> bool:
    """False for a track that whenwhat wrote, and for telemetry. It reads only the file's start."""
    start = b""
    with contextlib.suppress(OSError), path.open("rb") as file:  # reading all of it reports that
        start = file.read(4096)
    if NOT_SPEECH.encode() in start:
        return False
    blocks = _timed_blocks(start.decode(errors="replace").replace("\r", ""))
    cues = [each._replace(text=_plain(each.text)) for each in blocks if isinstance(each, Cue)]
    return not is_telemetry(cues[:-1] if len(start) == 4096 else cues)


def _lines_once(cues: Sequence[Cue]) -> Iterator[Cue]:
    """In rolling captions, a cue starts with the last lines of the one before, or extends it."""
    has_rolled = any(
        "\n" in after.text and after.text.startswith(before.text.rpartition("\n")[2] + "\n")
        for before, after in itertools.pairwise(cues)
        if before.text != after.text
    )
    pending, shown = None, list[str]()
    for cue in cues:
        lines, repeated = cue.text.split("\n"), 0
        if has_rolled and pending and cue.start - pending.end < _LONGEST_PAUSE:
            overlaps = range(min(len(lines), len(shown)), 0, -1)
            repeated = next((n for n in overlaps if lines[:n] == shown[-n:]), 0)
        elif has_rolled and lines[1:] and lines[:1] == shown[-1:]:
            repeated = 1
        shown, new = lines, " ".join(lines[repeated:])
        if pending and not new:
            pending = pending._replace(end=cue.end)
        elif pending and new.startswith(f"{pending.text} ") and cue.start <= pending.end + 0.02:
            pending = Cue(pending.start, cue.end, new)
        else:
            yield from [pending] if pending else []
            pending = Cue(cue.start, cue.end, new)
    yield from [pending] if pending else []


def ends_sentence(text: str) -> bool:
    return bool(_SENTENCE_END.search(text[-12:]))


def _is_fragment(cue: Cue) -> bool:
    return cue.end - cue.start < _FRAGMENT_SECONDS and len(terms(cue.text)) < _FRAGMENT_TERMS


def runs_of(
    cues: Iterable[Cue], continues: Callable[[Cue, Cue], bool], pause: float, longest: float
) -> list[list[Cue]]:
    """Groups each cue with the one before if it `continues` that. The limits are in seconds."""
    runs: list[list[Cue]] = []
    for cue in cues:
        if (
            runs
            and cue.start - max(each.end for each in runs[-1]) <= pause
            and cue.end - runs[-1][0].start <= longest
            and continues(runs[-1][-1], cue)
        ):
            runs[-1].append(cue)
        else:
            runs.append([cue])
    return runs


def merged(run: Sequence[Cue]) -> Cue:
    """One cue for them all. Their texts are parted by spaces, if the script has those."""
    text = run[0].text.strip()
    for more in (cue.text.strip() for cue in run[1:]):
        text += more if _NO_SPACE_BETWEEN.fullmatch(text[-1:] + more[:1]) else f" {more}"
    return Cue(run[0].start, max(cue.end for cue in run), text)


def utterances(cues: Sequence[Cue]) -> list[Cue]:
    """What was said: each rolling line once, and runs of single words joined as sentences."""

    def continues(last: Cue, cue: Cue) -> bool:
        return _is_fragment(last) and _is_fragment(cue) and not ends_sentence(last.text)

    return [*map(merged, runs_of(_lines_once(cues), continues, _LONGEST_PAUSE, _LONGEST_JOINED))]


def read_track(path: Path) -> list[Cue]:
    """What is said in a file of subtitles, in order and without markup."""
    return utterances(_read_cues(path))


def webvtt(cues: Iterable[Cue], title: str = "") -> Iterator[str]:
    """A track's text, in pieces."""
    yield f"WEBVTT - {title}\n" if title else "WEBVTT\n"
    for start, end, text in cues:
        times = []
        for time in (start, max(end, start + 1e-3)):
            minutes, milliseconds = divmod(max(round(1000 * time), 0), 60_000)
            times.append(f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}")
        # A blank line would end the cue, and an angle bracket start a tag or another cue.
        lines = [printable(line) for line in text.splitlines() if line.strip()]
        yield "\n{} --> {}\n{}\n".format(*times, html.escape("\n".join(lines), quote=False))
