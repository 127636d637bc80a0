"""Reading the files that say when a sentence happens. The form is told from the content."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from input_pipeline import audit
from input_pipeline.annotations import sentence_lines
from input_pipeline.annotations.records import Sentence, other_spellings
from input_pipeline.annotations.sentence_json import json_sentences
from input_pipeline.annotations.sentence_sheets import sheet_durations, sheet_sentences
from input_pipeline.annotations.source import Source, read_source
from input_pipeline.annotations.times import EXCEL_CLOCK
from input_pipeline.annotations.units import Timed, check_durations, check_in_seconds
from input_pipeline.video.ids import VideoIds
from whenwhat_core.errors import InputError
from whenwhat_core.io.limits import check_sentence


def read_sentences(path: Path, duration_files: Sequence[Path] = ()) -> list[Sentence]:
    """Every sentence of the file, in order, with true spans clamped to the video."""
    source = read_source(path)
    if not duration_files and sentence_lines.is_charades(source):
        duration_files = sentence_lines.charades_duration_files(path)
    with audit.about(path.name):
        sentences = with_durations(_parse(source), read_durations(duration_files), subject=path)
        spans = [(s.qid, start, end) for s in sentences for start, end in s.spans]
        audit.note(
            "reversed or empty spans, which nothing can hit",
            (f"qid {qid}" for qid, start, end in spans if end <= start),
        )
        if spans:
            audit.note(
                "sentences with no span, which are neither trained on nor scored",
                (f"qid {s.qid}" for s in sentences if not s.spans),
            )
    return sentences


def read_durations(paths: Sequence[Path]) -> dict[str, float]:
    """From tables such as those of Charades and Kinetics-GEBC, or from annotations."""
    durations: dict[str, float] = {}
    for source in map(read_source, paths):
        if source.is_json:
            with audit.collect(quietly=True):  # only its durations matter
                durations |= {s.video: s.duration for s in _parse(source) if s.duration}
        else:
            durations |= sheet_durations(source)
    return durations


def with_durations(
    sentences: list[Sentence],
    durations: Mapping[str, float],
    *,
    subject: object = "The annotations",
) -> list[Sentence]:
    """Fills in the durations that are missing, and clamps true spans to their video.

    Times that fit the durations so badly that they cannot be seconds are refused, with a message
    that starts with `subject`.
    """
    ids = VideoIds(durations)
    own = {sentence.video: sentence.duration for sentence in sentences if sentence.duration}
    result, overrunning, timed = [], [], 0
    for sentence in sentences:
        duration = sentence.duration or own.get(sentence.video)
        if duration is None and (video := ids.find(sentence.video)):
            duration = durations[video]
        last = duration or math.inf
        timed += bool(duration and sentence.spans)
        if any(start < 0 or end > last for start, end in sentence.spans):
            name, latest = f"qid {sentence.qid}", max(sentence.spans, key=lambda span: span[1])
            if sentence.whole_minutes and latest[1] >= last + 60:
                raise InputError(
                    f"{subject}: {name} ends at {latest[1]:g} s, but {sentence.video} lasts only "
                    f"{last:g} s. {EXCEL_CLOCK}"
                )
            overrunning.append(Timed(name, sentence.video, *latest, last))
            spans = tuple((max(start, 0.0), min(end, last)) for start, end in sentence.spans)
            sentence = replace(sentence, spans=spans)
        result.append(replace(sentence, duration=duration))
    check_in_seconds(overrunning, timed, subject)
    audit.note("spans that overrun their video, clamped to it", (each.name for each in overrunning))
    return result


def _parse(source: Source) -> list[Sentence]:
    """The sentences as the file gives them, with one name for each video."""
    path, placed = source.path, list(_placed_sentences(source))
    if not (sentences := [sentence for _, sentence in placed]):
        raise InputError(f"{path} holds no sentences.")
    longest = max(sentences, key=lambda sentence: len(sentence.text))
    check_sentence(longest.text, f"{path}: the sentence of qid {longest.qid}")
    places: dict[str, str] = {}
    for place, sentence in placed:
        if (qid := str(sentence.qid)) in places:
            raise InputError(f"{path}, {place}: qid {qid} is also on {places[qid]}.")
        places[qid] = place
    if names := other_spellings(sentence.video for sentence in sentences):
        sentences = [replace(s, video=names.get(s.video, s.video)) for s in sentences]
    check_durations(sentences, path)
    return sentences


def _placed_sentences(source: Source) -> Iterable[tuple[str, Sentence]]:
    """Each sentence with its place in the file, by the reader for the file's form."""
    if source.is_json:
        return json_sentences(source)
    if sentence_lines.is_tacos(source):
        return sentence_lines.tacos_sentences(source)
    if sentence_lines.is_charades(source):
        return sentence_lines.charades_sentences(source)
    return sheet_sentences(source)
