"""The command that writes down what is said in videos."""

import logging
from argparse import Namespace
from pathlib import Path

from whenwhat.cli.parsing import Add, NewCommand
from whenwhat_core.backbones.hub import SPEECH_MODEL
from whenwhat_core.errors import InputError, counted, first_few

logger = logging.getLogger(__name__)


def register(command: NewCommand) -> None:
    add = command(transcribe, "Write what is said in videos as WebVTT. Run it again to resume.")
    add("videos", type=Path, metavar="VIDEO_OR_FOLDER")
    add("--out", type=Path, required=True, metavar="DIR", help="gets a VIDEO.vtt for each")
    add("--model", default=SPEECH_MODEL, metavar="NAME", help=f"default: {SPEECH_MODEL}")


def add_speech(add: Add) -> None:
    """The flags for a library's `speech`."""
    remembered = "transcribe the videos that have no subtitles, now and in later searches"
    add("--speech", action="store_const", const=True, help=remembered)
    add("--speech-model", dest="speech", metavar="NAME", help=f"the same, not with {SPEECH_MODEL}")
    add("--no-speech", dest="speech", action="store_const", const=False, help="undo --speech")


def transcribe(args: Namespace) -> None:
    from input_pipeline.speech.transcripts import Transcriber
    from input_pipeline.video.finding import find_videos
    from whenwhat.outputs import check_output, write_result

    videos = find_videos(args.videos)
    outputs = {name: args.out / f"{name}.vtt" for name in videos}
    for out in outputs.values():
        check_output(out)
    written, failed, wordless = 0, 0, []
    for name, outcome in Transcriber(args.model).transcripts(videos):
        if isinstance(outcome, Path):
            write_result(outputs[name], outcome.read_bytes())
            written += 1
        elif outcome:
            failed += 1
        else:
            wordless.append(videos[name])
    if wordless:
        logger.info("No words were heard, so no file is written: %s.", first_few(wordless))
    logger.info("Wrote the transcripts of %d of %d videos into %s.", written, len(videos), args.out)
    if failed:
        raise InputError(f"Could not read {counted(failed, 'video')}, named above.")
