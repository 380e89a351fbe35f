"""Finds the files of a public data set, downloading them once if need be."""

import hashlib
import io
import os
import zipfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from reverie.engine.data.read.arrays import open_bytes
from reverie.engine.errors import InputError
from reverie.engine.output.files import replacing

Progress = Callable[[str, float | None], None]
_LARGEST = 100 << 20
"""Several times any file that is asked for, packed or not."""


@dataclass(frozen=True)
class Remote:
    name: str
    sha256: str
    """Of the unpacked bytes, since mirrors compress the same file differently."""
    addresses: Sequence[str]


def folders_of(dataset: str) -> list[Path]:
    """Where its files may be. The last is the user's cache."""
    cache = user_cache_path("reverie") / dataset
    own = os.environ.get("REVERIE_DATA")
    return [Path(own).expanduser() / dataset, cache] if own else [cache]


def fetch(dataset: str, files: Sequence[Remote], progress: Progress | None = None) -> list[bytes]:
    """The checked content of each file: from $REVERIE_DATA, the user's cache, or the network."""
    folders = folders_of(dataset)
    *own, cache = folders
    contents = []
    for file in files:
        try:
            contents.append(_find(file, folders, cache) or _download(file, cache, progress))
        except ConnectionError as error:
            names = ", ".join(each.name for each in files)
            raise InputError(
                f"Could not download {dataset}: {error}. Put {names} (gzipped or not) in "
                f"{' or '.join(map(str, folders))}{'' if own else f' or $REVERIE_DATA/{dataset}'}. "
                f"The first one missing is at {file.addresses[0]}"
            ) from None
    return contents


def _find(file: Remote, folders: Sequence[Path], cache: Path) -> bytes | None:
    for path in (folder / name for folder in folders for name in (file.name, f"{file.name}.gz")):
        if not path.is_file():
            continue
        try:
            with open_bytes(path) as stream:
                content = stream.read(_LARGEST)
        except (OSError, EOFError, zlib.error):
            content = b""
        if hashlib.sha256(content).hexdigest() == file.sha256:
            return content
        if path.parent != cache:  # A damaged copy of our own is simply fetched again.
            raise InputError(f"{path} is damaged or is another file: its checksum is wrong.")
    return None


def _download(file: Remote, cache: Path, progress: Progress | None) -> bytes:
    from http.client import HTTPException

    reason = ""
    for address in file.addresses:
        try:
            packed = _receive(address, f"Downloading {file.name}", progress)
            content = _unpack(packed, file.name)
        except (OSError, HTTPException, zlib.error, zipfile.BadZipFile) as error:
            reason = str(getattr(error, "reason", error))
            continue
        if hashlib.sha256(content).hexdigest() != file.sha256:
            reason = f"{file.name} arrived with the wrong checksum"
            continue
        with replacing(cache / file.name) as draft:
            draft.write_bytes(content)
        return content
    raise ConnectionError(reason)


def _receive(address: str, message: str, progress: Progress | None) -> bytes:
    from urllib.request import urlopen

    received = bytearray()
    with urlopen(address, timeout=15) as response:
        total = response.length
        while len(received) < _LARGEST and (block := response.read(1 << 18)):
            received += block
            if progress:
                progress(message, len(received) / total if total else None)
    return bytes(received)


def _unpack(packed: bytes, name: str) -> bytes:
    if not packed.startswith(b"PK"):
        return zlib.decompressobj(wbits=31).decompress(packed, _LARGEST)
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        members = (member for member in archive.namelist() if Path(member).name == name)
        return next((archive.open(member).read(_LARGEST) for member in members), b"")
