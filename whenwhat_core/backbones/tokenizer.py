"""From texts to token ids, by a model's tokenizer.json, on `tokenizers` before and after 1.0."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from whenwhat_core.errors import InputError

TOKENIZER_FILE = "tokenizer.json"


@dataclasses.dataclass(frozen=True)
class Tokenizer:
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

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Each text's ids, with the start and end tokens and without padding."""
        encodings = self._backend.encode_batch([self.clean(text) for text in texts])
        return [list(encoding.ids) for encoding in encodings]
