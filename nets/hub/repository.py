"""A model's files: in a repository of the Hugging Face Hub, or in a folder."""

import contextlib
import importlib
import json
import logging
import os
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from slimtrain.errors import DamagedFileError, UserError
from slimtrain.storage import downloads, files

SCHEME = "hf://"
CONFIG, PROCESSOR, WEIGHTS = "config.json", "preprocessor_config.json", "model.safetensors"
SHARDS = f"{WEIGHTS}.index.json"
_CURE = (
    "Check the name and the network, and try again. A gated model needs `hf auth login`. Offline, "
    "name a downloaded folder instead."
)


def is_named(name: str) -> bool:
    """Whether a net's name is `hf://OWNER/NAME`, or a folder that such a model was saved to."""
    return name.startswith(SCHEME) or os.path.isfile(os.path.join(files.normalize(name), CONFIG))


def extra(module: str) -> ModuleType:
    """Imports a library that comes with the extra `hub`."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f"models from a hub need the extra `hub` ({error}). In slimtrain's folder, run: "
            'pip install ".[hub]"'
        ) from error


class Repository:
    """Fetches a model's files one by one, all from the same revision.

    Attributes:
        name: `hf://OWNER/NAME`, perhaps with `@REVISION`, or a folder.
        revision: The commit, once a file has been fetched. None for a folder.
    """

    def __init__(self, name: str, revision: str | None = None) -> None:
        self.name = name
        self._id, _, stated = name.removeprefix(SCHEME).partition("@")
        self.revision = (revision or stated or None) if name.startswith(SCHEME) else None

    def path_of(self, file: str) -> str:
        """Returns where a file lies on this machine, after downloading it if need be."""
        if not self.name.startswith(SCHEME):
            if not os.path.isfile(path := os.path.join(files.normalize(self.name), file)):
                raise self._lack(file)
            return path
        with self._explaining(file):
            path = extra("huggingface_hub").hf_hub_download(self._id, file, revision=self.revision)
        self.revision = os.path.basename(os.path.dirname(path))
        return path

    def weight_files(self) -> list[str]:
        """Returns where `model.safetensors` lies, or else each of its shards."""
        try:
            return [self.path_of(WEIGHTS)]
        except UserError as error:
            # Offline, the client cannot tell a file that is not there from one that it lacks.
            try:
                shards = self.read(SHARDS).get("weight_map")
            except DamagedFileError:
                raise
            except UserError:
                raise error from error.__cause__
        names: list[Any] = list(shards.values()) if isinstance(shards, dict) else [None]
        if not all(isinstance(name, str) and name == os.path.basename(name) for name in names):
            raise DamagedFileError(
                f"{SHARDS} of {self.name} lists no files beside it. Take another."
            )
        return [self.path_of(name) for name in sorted(set(names))]

    def read(self, file: str) -> dict[str, Any]:
        """Returns a file of JSON."""
        path = self.path_of(file)
        with contextlib.suppress(ValueError):
            if isinstance(content := json.loads(files.read_bytes(path)), dict):
                return content
        raise DamagedFileError(
            f"{os.path.realpath(path)} is cut off or corrupt. Delete it, and download it again."
        )

    @contextlib.contextmanager
    def _explaining(self, file: str) -> Iterator[None]:
        faults = extra("huggingface_hub.errors")
        try:
            with downloads.muted(logging.getLogger("huggingface_hub")):
                yield
        except faults.RemoteEntryNotFoundError as error:
            raise self._lack(file) from error
        except faults.HFValidationError as error:
            raise UserError(f"{self.name} names no model. Write {SCHEME}OWNER/NAME.") from error
        except Exception as error:  # Its HTTP clients' errors share no other base.
            raise downloads.failure(f"get {file} of {self.name}", error, _CURE) from error

    def _lack(self, file: str) -> UserError:
        only = " Other formats can hold code, and are never read." if file == WEIGHTS else ""
        return UserError(f"{self.name} has no {file}.{only} Take another model.")
