"""A model's files as its publisher ships them: settings, tokenizer and weights."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from whenwhat_core.backbones.hub import FAST, open_repository
from whenwhat_core.backbones.weights import Weights, open_safetensors
from whenwhat_core.errors import InputError
from whenwhat_core.io.files import digest, read_json
from whenwhat_core.io.hashes import content_hash

WEIGHTS_FILE = "model.safetensors"
SHARD_INDEX = "model.safetensors.index.json"
TOKENIZER_FILE = "tokenizer.json"


class _ShardIndex(msgspec.Struct):
    weight_map: dict[str, str]  # the file that holds each weight


class PretrainedFiles:
    """Each file is opened, and downloaded if need be, when it is first asked for."""

    def __init__(self, name: str) -> None:
        """`name` is a folder, or a name on the Hugging Face hub."""
        self.name, self.fast = name.removesuffix(FAST), name.endswith(FAST)
        self._repository = open_repository(self.name)
        self._used: set[Path] = set()

    def path(self, file: str) -> Path:
        """A file that the model must have."""
        (path,) = self._repository.get([file])
        self._used.add(path)
        return path

    def settings(self, file: str) -> dict[str, Any]:
        """A JSON file's settings, or none if the model has no such file."""
        return read_json(self.path(file), dict[str, Any]) if self._repository.find(file) else {}

    @functools.cached_property
    def config(self) -> dict[str, Any]:
        """Empty for torchvision's models, which have no such file."""
        return self.settings("config.json")

    @functools.cached_property
    def preprocessor(self) -> dict[str, Any]:
        """The image processor's settings, which transformers 5 nests in the whole processor's."""
        nested, separate = "processor_config.json", "preprocessor_config.json"
        found = self._repository.find(nested, separate)
        if found and found.name == nested and "image_processor" in read_json(found, dict[str, Any]):
            return dict(self.settings(nested)["image_processor"])
        return read_json(self.path(separate), dict[str, Any])

    @functools.cached_property
    def weights(self) -> Weights:
        shards = self._weights_files()
        self._used.update(shards)
        return {key: value for shard in shards for key, value in open_safetensors(shard).items()}

    def _weights_files(self) -> list[Path]:
        repository = self._repository
        found = repository.find(WEIGHTS_FILE, SHARD_INDEX)
        if not found and (converted := repository.converted()):
            repository, found = converted, converted.find(WEIGHTS_FILE, SHARD_INDEX)
        if not found:
            raise InputError(
                f"{self.name} has no {WEIGHTS_FILE}. If it has PyTorch weights, run "
                f"`whenwhat convert {self.name} FOLDER` once, and then name FOLDER."
            )
        if found.name == WEIGHTS_FILE:
            return [found]
        return repository.get(sorted(set(read_json(found, _ShardIndex).weight_map.values())))

    def identity(self) -> str:
        """A digest of the contents of every file that has been used so far."""
        return digest(sorted(map(content_hash, self._used)) + [FAST] * self.fast)


@dataclasses.dataclass(frozen=True)
class Tokenizer:
    """Turns texts into token ids, with `tokenizers` before or after its version 1.0."""

    file: Path
    max_tokens: int  # longer texts are cut, and keep their start and end tokens
    pad_token: str | None = None  # needed only by a model that attends to its padding
    clean: Callable[[str], str] = str  # what the publisher does to a text first

    @functools.cached_property
    def _backend(self) -> Any:
        import tokenizers

        try:
            backend = tokenizers.Tokenizer.from_file(str(self.file))
            if hasattr(backend, "compile"):  # version 1.0 and later
                backend.truncation = tokenizers.Truncation(max_length=self.max_tokens)
                backend.padding = None
                return backend.compile()
        except Exception as error:  # older versions raise no narrower class
            raise InputError(f"{self.file} cannot be read as a tokenizer: {error}") from None
        backend.enable_truncation(self.max_tokens)
        backend.no_padding()
        return backend

    @property
    def pad_id(self) -> int:
        token = self._backend.token_to_id(self.pad_token) if self.pad_token else 0
        if token is None:
            raise InputError(f"{self.file} lacks the padding token {self.pad_token}.")
        return int(token)

    @property
    def unknown_id(self) -> int | None:
        """The token that stands for what the vocabulary cannot spell, if there is one."""
        ids = map(self._backend.token_to_id, ("[UNK]", "<unk>"))
        return next((each for each in ids if each is not None), None)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Each text's ids, with the start and end tokens and without padding."""
        encodings = self._backend.encode_batch([self.clean(text) for text in texts])
        return [list(encoding.ids) for encoding in encodings]

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._backend.decode(ids))
