"""Whisper (Radford et al., 2022): its log-mel input, its encoder, and one step of its decoder.

Shapes: B windows of sound, V tokens in the vocabulary, L places in the decoder's cache.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import msgspec
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from whenwhat_core.backbones.base import Family
from whenwhat_core.backbones.pretrained import PretrainedFiles
from whenwhat_core.backbones.transformer import TOWER_NAMES, Stack, embedding_sizes
from whenwhat_core.backbones.weights import Weights, attention_names, renamed, under
from whenwhat_core.nn.layers import AttentionLayer, BlockConfig, FeedForwardLayer, KeyValues, gelu

SAMPLE_RATE = 16_000
FRAME = 320  # samples in one of the encoder's positions, and between two timestamps: 20 ms
_FFT, _HOP = 400, 160
_NAMES = [
    (r"^embed_tokens", "token_embedding"),
    (r"^embed_positions", "position_embedding"),
    (r"self_attn_layer_norm", "attend.residual.norm"),
    (r"encoder_attn_layer_norm", "listen.residual.norm"),
    (r"final_layer_norm", "feed_forward.residual.norm"),
    (r"\.fc(\d)", r".mlp.fc\1"),
    *attention_names("encoder_attn", "listen.attention"),
    *TOWER_NAMES,
]


def mel_filters(bands: int) -> np.ndarray:
    """[frequencies, bands]: triangles of equal area on Slaney's scale, linear up to 1 kHz."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(SAMPLE_RATE / 2000) / step, bands + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(step * (mels - 15)))
    hertz = np.fft.rfftfreq(_FFT, 1 / SAMPLE_RATE)
    triangles = [np.interp(hertz, edges[n : n + 3], [0, 1, 0]) for n in range(bands)]
    return (np.transpose(triangles) * 2 / (edges[2:] - edges[:-2])).astype(np.float32)


def log_mel(samples: Array, bands: int) -> Array:
    """[B, samples] -> [B, samples / 160, bands], within 80 dB of each window's loudest."""
    padded = jnp.pad(samples, [(0, 0), (_FFT // 2, _FFT // 2)], "reflect")
    starts = jnp.arange(0, samples.shape[1], _HOP)
    pieces = jax.vmap(lambda start: jax.lax.dynamic_slice_in_dim(padded, start, _FFT, 1), 0, 1)
    spectrum = jnp.fft.rfft(pieces(starts) * np.hanning(_FFT + 1)[:-1].astype(np.float32))
    power = (spectrum.real**2 + spectrum.imag**2) @ mel_filters(bands)
    level = jnp.log10(jnp.maximum(power, 1e-10))
    return jnp.maximum(level, level.max((1, 2), keepdims=True) - 8) / 4 + 1


class Cache(NamedTuple):
    """The keys and values that each of the decoder's layers attends to."""

    sound: list[KeyValues]
    # A ring of L places. Each step writes the same place for all windows, however far each has
    # come, so that a window can join a batch at any step.
    text: list[KeyValues]


class _DecoderBlock(nn.Module):
    config: BlockConfig

    def setup(self) -> None:
        self.attend = AttentionLayer(self.config)
        self.listen = AttentionLayer(self.config)
        self.feed_forward = FeedForwardLayer(self.config)

    def __call__(
        self, x: Array, sound: KeyValues, text: KeyValues, place: Array, mask: Array
    ) -> tuple[Array, KeyValues]:
        def write(old: Array, new: Array) -> Array:
            return jax.lax.dynamic_update_slice_in_dim(old, new, place, -2)

        text = jax.tree.map(write, text, self.attend.project_keys_values(x))
        x = self.attend(x, mask, text)
        x = self.listen(x, jnp.ones((1, 1, sound.keys.shape[-2]), bool), sound)
        return self.feed_forward(x), text


class _Encoder(nn.Module):
    stack: Stack
    dtype: DTypeLike

    @nn.compact
    def __call__(self, mel: Array) -> Array:
        width, x = self.stack.width, mel
        for n in (1, 2):
            x = gelu(nn.Conv(width, (3,), n, padding=1, dtype=self.dtype, name=f"conv{n}")(x))
        x += nn.Embed(x.shape[1], width, name="position_embedding").embedding
        return self.stack.block().norm("layer_norm")(self.stack.run(x, None, self.dtype))


class Whisper(nn.Module):
    encoder_stack: Stack
    decoder_stack: Stack
    bands: int
    frames: int  # in a window
    vocabulary_size: int
    max_tokens: int
    dtype: DTypeLike = jnp.float32

    def setup(self) -> None:
        stack, block = self.decoder_stack, self.decoder_stack.block(self.dtype)
        self.encoder = _Encoder(self.encoder_stack, self.dtype)
        self.token_embedding = nn.Embed(self.vocabulary_size, stack.width)
        self.position_embedding = nn.Embed(self.max_tokens, stack.width)
        self.layers = [_DecoderBlock(block) for _ in range(stack.layers)]
        self.layer_norm = block.norm()

    def encode(self, samples: Array) -> Array:
        """[B, frames x FRAME] -> [B, frames, width]"""
        return self.encoder(log_mel(samples, self.bands))

    def start(self, samples: Array) -> Cache:
        """The cache before the first token."""
        encoded = self.encode(samples)
        sound = [layer.listen.attention.project_keys_values(encoded) for layer in self.layers]

        def empty(x: Array) -> Array:
            return jnp.zeros((*x.shape[:2], self.max_tokens, x.shape[3]), x.dtype)

        return Cache(sound, jax.tree.map(empty, sound))

    def step(
        self, tokens: Array, positions: Array, cache: Cache, clock: Array
    ) -> tuple[Array, Cache]:
        """Each window's latest token [B] and its position [B] -> the next one's logits [B, V].

        `clock` goes up by one with each step.
        """
        x = (self.token_embedding(tokens) + self.position_embedding(positions))[:, None]
        ages = (clock - jnp.arange(self.max_tokens)) % self.max_tokens
        mask, text = ages <= positions[:, None, None], []
        for layer, sound, earlier in zip(self.layers, *cache, strict=True):
            x, written = layer(x, sound, earlier, clock % self.max_tokens, mask)
            text.append(written)
        table = self.token_embedding.embedding.astype(self.dtype)
        logits = jnp.matmul(table, self.layer_norm(x[:, 0]).T, preferred_element_type=jnp.float32)
        return logits.T, cache._replace(text=text)

    def __call__(self, samples: Array, tokens: Array) -> Array:
        """The logits [B, N, V] that follow each of the tokens [B, N]."""
        cache, logits = self.start(samples), []
        for n, column in enumerate(tokens.T):
            after, cache = self.step(column, jnp.full(len(tokens), n), cache, jnp.array(n))
            logits.append(after)
        return jnp.stack(logits, 1)


class SpecialTokens(msgspec.Struct, frozen=True):
    """From generation_config.json. Text comes before `end`, and timestamps after all others."""

    start: int = msgspec.field(name="decoder_start_token_id")
    end: int = msgspec.field(name="eos_token_id")
    no_timestamps: int = msgspec.field(name="no_timestamps_token_id")
    suppressed: list[int] = msgspec.field(name="suppress_tokens", default=[])
    # A model for English alone has neither of these.
    languages: dict[str, int] = msgspec.field(name="lang_to_id", default={})
    tasks: dict[str, int] = msgspec.field(name="task_to_id", default={})

    @property
    def no_speech(self) -> int:
        return self.no_timestamps - 1

    @property
    def first_timestamp(self) -> int:
        return self.no_timestamps + 1

    @property
    def prompt_length(self) -> int:
        """The start and, for a model of many languages, the language and the task."""
        return 3 if self.languages else 1


def read_speech_model(files: PretrainedFiles) -> tuple[Whisper, Weights]:
    config, stacks, towers = files.config, [], []
    for part in ("encoder", "decoder"):
        towers.append(renamed(under(files.weights, f"model.{part}."), _NAMES))
        settings = {
            "hidden_act": config.get("activation_function", "gelu"),
            "num_attention_heads": config[f"{part}_attention_heads"],
            "layer_norm_eps": 1e-5,
        }
        stacks.append(Stack.of(settings, towers[-1]))
    encoder, decoder = towers
    bands, frames = encoder["conv1.weight"].shape[1], len(encoder["position_embedding.weight"])
    weights = renamed(encoder, [("^", "encoder.")]) | renamed(decoder, [(r"^layers\.", "layers_")])
    return Whisper(stacks[0], stacks[1], bands, frames, *embedding_sizes(decoder)), weights


FAMILY = Family("Whisper", speech={"whisper": read_speech_model})
