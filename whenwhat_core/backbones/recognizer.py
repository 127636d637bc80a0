"""Running Whisper on a stream of windows. One that is done gives its place to the next at once."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from whenwhat_core.backbones.families import load_speech_weights, read_speech_model
from whenwhat_core.backbones.hub import fast
from whenwhat_core.backbones.pretrained import TOKENIZER_FILE, PretrainedFiles, Tokenizer
from whenwhat_core.backbones.weights import at_precision
from whenwhat_core.backbones.whisper import FRAME, Cache, SpecialTokens
from whenwhat_core.backbones.whisper_decoding import Limits, Text, blank_text, decode, is_invented
from whenwhat_core.devices.compilation import compiled, on_cpu
from whenwhat_core.devices.mesh import Replicas
from whenwhat_core.io.files import read_json
from whenwhat_core.training.task import Params

_GROWTH = 4  # from one size of batch to the next. Each size is compiled once.
_MOST_WINDOWS, _MOST_WINDOWS_ON_CPU = 64, 16

type _Batch = tuple[Text, Cache]


class Segment(NamedTuple):
    start: int  # in frames of its window
    end: int
    text: str  # with the space before it, in a language that has spaces


@functools.partial(jax.jit, donate_argnums=0)
def _put(batch: _Batch, one: _Batch, row: int) -> _Batch:
    return jax.tree.map(lambda x, y: jax.lax.dynamic_update_slice_in_dim(x, y, row, 0), batch, one)


@jax.jit
def _rows(batch: _Batch, rows: Array, used: int) -> _Batch:
    """A batch of those rows, of which all but the first `used` are free."""
    text, cache = jax.tree.map(lambda x: x[rows], batch)
    return text._replace(done=jnp.arange(len(rows)) >= used), cache


class Recognizer:
    """A speech model, in its fast variant. Its weights are loaded for the first window."""

    def __init__(self, name: str) -> None:
        self._files = files = PretrainedFiles(fast(name))
        self.model, self._weights = read_speech_model(files)
        self.special = read_json(files.path("generation_config.json"), SpecialTokens)
        self.limits = Limits(self.model.max_tokens)
        self._begin = compiled(self._begin_window)
        self._decode = compiled(self._decode_batch, donate_argnums=(1, 2))

    @functools.cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer(self._files.path(TOKENIZER_FILE), self.model.max_tokens)

    @functools.cached_property
    def weights_id(self) -> str:
        self._files.path(TOKENIZER_FILE)
        return self._files.identity()

    @functools.cached_property
    def _network(self) -> tuple[Any, Params]:
        params = load_speech_weights(self._files.name, self.model, self._weights)
        apply, params = at_precision(fast(self._files.name), self.model, params)
        return apply, jax.device_put(params)

    def _begin_window(self, params: Params, samples: Array, frames: Array) -> _Batch:
        cache = self._network[0](params, samples, method="start")
        return blank_text(frames, self.model.max_tokens, self.special), cache

    def _decode_batch(self, params: Params, *state: Any) -> tuple[Text, Cache, Array]:
        step = functools.partial(self._network[0], params, method="step")
        return decode(step, self.special, self.limits, *state)

    def _encoded(self, window: np.ndarray) -> _Batch:
        samples = np.pad(window, (0, self.model.frames * FRAME - len(window)))
        frames = np.array([math.ceil(len(window) / FRAME)], np.int32)
        return self._begin(self._network[1], samples[None], frames)

    def _most_windows(self, one: _Batch) -> int:
        if on_cpu():
            memory, most = 2**31, _MOST_WINDOWS_ON_CPU
        else:
            memory, most = Replicas(devices=jax.local_devices()[:1]).memory // 3, _MOST_WINDOWS
        return min(max(memory // sum(x.nbytes for x in jax.tree.leaves(one)), 1), most)

    def decode(self, windows: Iterable[np.ndarray | None]) -> Iterator[Text | None]:
        """The tokens of each window of float32 samples, in order. None gives None."""
        results: dict[int, Text | None] = {}
        running: dict[int, int] = {}  # the number of the window in each row of the batch
        batch: Any = None
        size, clock, given = 0, jnp.zeros((), int), 0

        def resize(rows: int) -> None:
            nonlocal batch, running, size
            batch = _rows(batch, np.resize([*running], rows), len(running))
            running, size = dict(enumerate(running.values())), rows

        def run() -> None:
            nonlocal batch, clock
            text, cache, clock = self._decode(self._network[1], *batch, clock)
            batch, text = (text, cache), jax.tree.map(np.array, jax.device_get(text))
            for row in [row for row in running if text.done[row]]:
                results[running.pop(row)] = Text(*(each[row] for each in text))

        def ready() -> Iterator[Text | None]:
            nonlocal given
            while given in results:
                yield results.pop(given)
                given += 1

        for number, window in enumerate(windows):
            if window is None:
                results[number] = None
            elif batch is None:
                batch, running, size = self._encoded(window), {0: number}, 1
            else:
                one = self._encoded(window)
                if len(running) == size < (most := self._most_windows(one)):
                    resize(min(size * _GROWTH, most))
                elif len(running) == size:
                    run()
                row = min(set(range(size)) - running.keys())
                batch, running[row] = _put(batch, one, row), number
            yield from ready()
        while running:
            # An accelerator takes hardly longer for the free rows, so it is spared the compiling.
            if on_cpu() and len(running) * _GROWTH <= size:
                resize(size // _GROWTH)
            run()
            yield from ready()

    def segments(self, text: Text) -> list[Segment]:
        """What is said in a window."""
        special, count = self.special, int(text.position) + 1
        tokens = np.asarray(text.tokens[special.prompt_length : count])
        if is_invented(text, special):
            return []
        stamps = np.flatnonzero(tokens >= special.first_timestamp)
        times = [*(tokens[stamps] - special.first_timestamp), text.frames]
        segments = []
        for n, (first, stop) in enumerate(itertools.pairwise([*stamps, len(tokens)])):
            if words := [int(token) for token in tokens[first:stop] if token < special.end]:
                said = self._tokenizer.decode(words)
                segments.append(Segment(int(times[n]), int(times[n + 1]), said))
        return segments
