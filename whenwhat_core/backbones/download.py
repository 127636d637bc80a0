"""A repository on the Hugging Face hub, whose files are downloaded only when they are asked for.

Files are kept in the hub's own cache, which other tools share and may have filled in part. The
network is used only for a file that the cache neither holds nor knows to be absent.
"""

import contextlib
import functools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import huggingface_hub
import huggingface_hub.constants
import humanize
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

from whenwhat_core.errors import InputError, first_few
from whenwhat_core.io.files import replace_file

logger = logging.getLogger(__name__)

# The hub's own account, which opens pull requests that add safetensors to PyTorch repositories.
CONVERTER = "SFconvertbot"


class HubRepository:
    """One commit of a repository: by default the cached main branch, or else the current one."""

    def __init__(self, name: str, commit: str = "") -> None:
        self.name = name
        self._cache = Path(
            huggingface_hub.constants.HF_HUB_CACHE, "models--" + name.replace("/", "--")
        )
        self._commit = commit or self._read_ref("main") or self._current_commit()

    def find(self, *alternatives: str) -> Path | None:
        """One of these files, a cached one if possible. None if the repository has none."""
        for file in alternatives:
            if self._cached(file).is_file():
                return self._cached(file)
        for file in alternatives:
            if self._exists(file):
                return self.get([file])[0]
        return None

    def get(self, files: Sequence[str]) -> list[Path]:
        """All of these files."""
        if missing := [file for file in files if not self._cached(file).is_file()]:
            if absent := [file for file in missing if not self._exists(file)]:
                raise InputError(f"{self.name} has no {first_few(absent)}.")
            size = humanize.naturalsize(sum(self._listing[file].size for file in missing))
            logger.info(
                "Downloading %s of %s from the Hugging Face hub (%s).",
                *(first_few(missing, 2), self.name, size),
            )
            with self._reporting_errors():
                for file in missing:
                    huggingface_hub.hf_hub_download(self.name, file, revision=self._commit)
        return [self._cached(file) for file in files]

    def converted(self) -> "HubRepository | None":
        """The converter's pull request for this commit's PyTorch weights, if one is open."""
        ref = f"safetensors-of-{self._commit}"  # remembers the answer, for use with no network
        if commit := self._read_ref(ref):
            return HubRepository(self.name, commit)
        if not (weights := self._pytorch_weights()):
            return None
        with self._reporting_errors():
            for request in huggingface_hub.get_repo_discussions(
                self.name, author=CONVERTER, discussion_type="pull_request"
            ):
                if request.author != CONVERTER or request.status != "open":
                    continue
                candidate = HubRepository(self.name, self._commit_of(request.git_reference))
                # A pull request may be older than the weights on the main branch.
                if candidate._pytorch_weights() == weights:
                    self._write_ref(ref, candidate._commit)
                    return candidate
        return None

    def _pytorch_weights(self) -> dict[str, str]:
        files = self._listing.items()
        return {name: file.blob_id for name, file in files if name.startswith("pytorch_model")}

    def _cached(self, file: str) -> Path:
        return self._cache / "snapshots" / self._commit / file

    def _exists(self, file: str) -> bool:
        absent = self._cache / ".no_exist" / self._commit / file  # as the hub's client marks it
        if absent.exists():
            return False
        if file not in self._listing:
            with contextlib.suppress(OSError):  # the cache may be read-only
                replace_file(absent, b"")
        return file in self._listing

    @functools.cached_property
    def _listing(self) -> dict[str, Any]:
        self._commit_of(None)  # listing has no timeout, so first make sure that the hub answers
        with self._reporting_errors():
            tree = huggingface_hub.list_repo_tree(self.name, revision=self._commit, recursive=True)
            return {entry.path: entry for entry in tree if hasattr(entry, "blob_id")}

    def _current_commit(self) -> str:
        commit = self._commit_of(None)
        self._write_ref("main", commit)
        return commit

    def _commit_of(self, revision: str | None) -> str:
        """Asks the hub. None stands for the main branch."""
        timeout = huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT
        with self._reporting_errors():
            return str(
                huggingface_hub.model_info(self.name, revision=revision, timeout=timeout).sha
            )

    def _read_ref(self, ref: str) -> str:
        file = self._cache / "refs" / ref
        return file.read_text().strip() if file.is_file() else ""

    def _write_ref(self, ref: str, commit: str) -> None:
        with contextlib.suppress(OSError):  # then the hub is asked again next time
            replace_file(self._cache / "refs" / ref, commit.encode())

    @contextlib.contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # those of the client, HTTP and Xet share no narrower class
            raise InputError(
                f"{self.name} is no folder here, and could not be downloaded: {_cause(error)}"
            ) from None


def _cause(error: Exception) -> str:
    """The hub answers 401 for a gated model and for an unknown one alike."""
    if isinstance(error, GatedRepoError):
        return "it is gated. Ask for access on its page on the hub, and then run `hf auth login`."
    if isinstance(error, RepositoryNotFoundError):
        return (
            "the hub has no such model. Check the name or, if it is private, run `hf auth login`."
        )
    return " ".join(str(error).split()) or type(error).__name__
