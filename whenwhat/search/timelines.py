"""Moments as a timeline that points at the original files: OpenTimelineIO, EDL or FCP 7 XML."""

import itertools
import re
from collections.abc import Callable, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import opentimelineio as otio
from opentimelineio.opentime import RationalTime, TimeRange

from input_pipeline.video.footage import Footage, read_footage
from whenwhat.timed_files import Cut
from whenwhat_core.errors import InputError
from whenwhat_core.io.paths import absolute
from whenwhat_core.io.printable import printable

_EDL_EVENTS = 999
_EDL_CHANNELS = "V", "B", "AA/V"  # the picture alone, with mono sound, and with stereo


class _Event(NamedTuple):
    footage: Footage
    frames: range  # where the file's first is 0
    marked: range  # the moment, without its handles
    sentence: str


def timeline_text(ending: str, title: str, cuts: Sequence[Cut]) -> str:
    """The cuts end to end, in the form that files with that ending have."""
    files = {path: read_footage(path) for path in dict.fromkeys(cut.path for cut in cuts)}
    events = [
        _Event(
            files[cut.path],
            files[cut.path].frames(*cut.with_handles),
            files[cut.path].frames(cut.start, cut.end),
            _one_line(cut.sentence),
        )
        for cut in cuts
    ]
    return {".otio": _otio, ".edl": _edl, ".xml": _xml}[ending](_one_line(title), events)


def _one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def _range(frames: range, first: int, rate: float) -> Any:
    return TimeRange(RationalTime(first + frames.start, rate), RationalTime(len(frames), rate))


def _clip(event: _Event, rate: float | None = None) -> Any:
    footage = event.footage
    rate, name = rate or float(footage.rate), _one_line(footage.path.name)
    media = otio.schema.ExternalReference(
        Path(absolute(footage.path)).as_uri(), _range(footage.frames(), footage.timecode, rate)
    )
    media.name = name
    clip = otio.schema.Clip(name, media, _range(event.frames, footage.timecode, rate))
    clip.markers.append(
        otio.schema.Marker(event.sentence, _range(event.marked, footage.timecode, rate))
    )
    return clip


def _timeline(
    title: str, events: Sequence[_Event], clip: Callable[[_Event, int], Any], sound_tracks: int
) -> Any:
    """`clip` makes an event's clip for the picture's track, 0, or for a track of sound."""
    timeline = otio.schema.Timeline(title)
    timeline.global_start_time = RationalTime(0, float(_highest_rate(events)))
    timeline.tracks.append(otio.schema.Track("V1", [clip(event, 0) for event in events]))
    for number in range(1, min(max(e.footage.channels for e in events), sound_tracks) + 1):
        track = otio.schema.Track(f"A{number}", kind=otio.schema.TrackKind.Audio)
        for event in events:
            sound = clip(event, number)
            sound.markers.clear()
            is_silent = event.footage.channels < number
            track.append(otio.schema.Gap(duration=sound.duration()) if is_silent else sound)
        timeline.tracks.append(track)
    return timeline


def _highest_rate(events: Sequence[_Event]) -> Fraction:
    return max(event.footage.rate for event in events)


def _otio(title: str, events: Sequence[_Event]) -> str:
    timeline = _timeline(title, events, lambda event, _: _clip(event), sound_tracks=1)
    return otio.adapters.write_to_string(timeline, "otio_json")


def _described(footage: Footage) -> str:
    kind = ", drop-frame" if footage.drop_frame else ""
    return f"{footage.path} has {float(footage.rate):.5g} frames a second{kind}"


def _check_timecodes(form: str, events: Sequence[_Event]) -> None:
    for footage in (event.footage for event in events):
        if not RationalTime.is_smpte_timecode_rate(float(footage.rate)):
            raise InputError(
                f"{form} needs a frame rate that has a timecode, such as 25 or 29.97, but "
                f"{_described(footage)}. Save as .otio or .mp4."
            )


def _edl(title: str, events: Sequence[_Event]) -> str:
    _check_timecodes("An EDL", events)
    first = events[0].footage
    # An EDL states no rate, and the adapter would drop frames in all timecode at 29.97.
    rate = float(first.rate) if first.drop_frame else round(first.rate)
    if len(events) > _EDL_EVENTS:
        raise InputError(
            f"An EDL holds {_EDL_EVENTS} moments, not {len(events):,}. Save as .otio or .xml."
        )
    for footage, frames, *_ in events:
        if (footage.rate, footage.drop_frame) != (first.rate, first.drop_frame):
            raise InputError(
                f"An EDL has one kind of timecode, but {_described(first)}, and "
                f"{_described(footage)}. Save as .otio or .xml."
            )
        if footage.timecode + frames.stop > RationalTime.from_timecode("23:59:59:00", rate).value:
            raise InputError(
                f"An EDL's timecode ends at midnight, and that of {footage.path} goes past it. "
                "Save as .otio or .xml."
            )

    def clip(event: _Event, _: int) -> Any:
        made = _clip(event, rate)
        # AX is the reel of a file. The comment keeps the case, which the marker loses.
        made.metadata["cmx_3600"] = {"reel": "AX", "comments": [f"COMMENT: {event.sentence}"]}
        return made

    text = otio.adapters.write_to_string(_timeline("", events, clip, 0), "cmx_3600", rate=rate)
    # The adapter writes neither the channels of sound nor the kind of timecode.
    channels = (_EDL_CHANNELS[min(event.footage.channels, 2)] for event in events)
    text = re.sub(r"(?m)^(\d+ +AX +)V {4}", lambda line: f"{line[1]}{next(channels):5}", text)
    return f"TITLE: {title}\nFCM: {'' if first.drop_frame else 'NON-'}DROP FRAME\n\n{text}"


def _xml(title: str, events: Sequence[_Event]) -> str:
    _check_timecodes("Final Cut's XML", events)
    rate, numbers = _highest_rate(events), itertools.count(1)

    def picture(footage: Footage) -> dict[str, Any]:
        return {"samplecharacteristics": {"width": footage.width, "height": footage.height}}

    def clip(event: _Event, channel: int) -> Any:
        made, footage = _clip(event), event.footage
        # A clip fills whole frames of the sequence, and its markers count from the file's start.
        length = round(len(event.frames) * rate / footage.rate) * footage.rate / rate
        start = made.source_range.start_time
        made.source_range = TimeRange(start, RationalTime(float(length), start.rate))
        made.markers[0].marked_range = _range(event.marked, 0, start.rate)
        # The adapter writes equal clips as references to the first, unless each has an id.
        source = {"sourcetrack": {"mediatype": "audio", "trackindex": channel}} if channel else {}
        made.metadata["fcp_xml"] = {"@id": f"clipitem-{next(numbers)}", **source}
        sound = {"audio": {"channelcount": footage.channels}} if footage.channels else {}
        made.media_reference.metadata["fcp_xml"] = {
            "media": {"video": picture(footage), **sound},
            "timecode": {"displayformat": "DF" if footage.drop_frame else "NDF"},
        }
        return made

    timeline = _timeline(title, events, clip, sound_tracks=2)
    largest = max((event.footage for event in events), key=lambda each: each.width * each.height)
    timeline.metadata["fcp_xml"] = {"media": {"video": {"format": picture(largest)}}}
    return otio.adapters.write_to_string(timeline, "fcp_xml")
