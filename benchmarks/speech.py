"""python -m benchmarks.speech [--model SIZE_OR_FOLDER] [--windows N] [--tokens N]

Times Whisper's network and decoding loop alone, on generated noise. Each window decodes the same
number of tokens, so random weights take as long as trained ones.
"""

import argparse
import json
import tempfile
from pathlib import Path

import jax
import msgspec
import numpy as np

from benchmarks.generated_whisper import SIZES, write_whisper
from benchmarks.timing import Row, fastest, timed
from whenwhat.cli import tune_process
from whenwhat_core.backbones.recognizer import Recognizer
from whenwhat_core.backbones.whisper import FRAME, SAMPLE_RATE
from whenwhat_core.backbones.whisper_decoding import Limits


def measure(model: str, windows: int, tokens: int) -> Row:
    """`per_second` is in seconds of sound. `first_seconds` includes loading and compiling."""
    recognizer = Recognizer(model)
    special, network = recognizer.special, recognizer.model
    # With no way to close its first segment, a window goes on until it reaches the limit.
    never = [special.end, *range(special.first_timestamp + 1, network.vocabulary_size)]
    recognizer.special = msgspec.structs.replace(special, suppressed=special.suppressed + never)
    recognizer.limits = Limits(special.prompt_length + tokens, least_speech=0)
    noise = np.random.default_rng(0).normal(0, 0.1, network.frames * FRAME).astype(np.float32)

    def run() -> None:
        for text in recognizer.decode([noise] * windows):
            assert text and text.position + 1 == recognizer.limits.tokens

    first, seconds = fastest(run, 1, warm=False), fastest(run, 2, warm=False)
    device, sound = jax.devices()[0].device_kind, windows * len(noise) / SAMPLE_RATE
    return timed("speech", seconds, sound, first_seconds=first, device=device)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speech")
    sizes = ", ".join(SIZES)
    parser.add_argument("--model", default="base", help=f"a folder, or random weights: {sizes}")
    parser.add_argument("--windows", type=int, default=48, help="of 30 seconds each")
    parser.add_argument("--tokens", type=int, default=100, help="in each window")
    args = parser.parse_args()
    tune_process()
    with tempfile.TemporaryDirectory(prefix="whenwhat-benchmarks-") as scratch:
        is_size = args.model in SIZES
        model = write_whisper(Path(scratch), SIZES[args.model]) if is_size else args.model
        print(json.dumps(vars(args) | measure(model, args.windows, args.tokens)))


if __name__ == "__main__":
    main()
