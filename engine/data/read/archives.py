"""Zip archives: one file of data among its documentation, or a folder of pictures."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from reverie.engine.data.memory import require_memory
from reverie.engine.data.read import PICTURE_SUFFIXES
from reverie.engine.data.wording import listed
from reverie.engine.errors import InputError

_HIDDEN = re.compile(r"(^|/)(__MACOSX/|\.[^./]|Thumbs\.db$|desktop\.ini$)|/$")
_DOCUMENTATION = re.compile(
    r"(?i)(read[ _-]?me|licen[cs]e|copying|citation|changelog|codebook|metadata_|datapackage\.json).*"
    r"|index|.*[._-]metadata\.\w+|.*\.(md|rst|pdf|docx?|rtf|html?|names|info|bib|py|r|ipynb)"
)


def identify_zip(path: Path) -> str:
    """NumPy's archives and most spreadsheets are zip files too."""
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    if {"[Content_Types].xml", "mimetype"} & set(names):
        return "sheet"
    return "npz" if any(name.endswith(".npy") and not _HIDDEN.search(name) for name in names) else "zip"


@contextmanager
def unpacked(path: Path) -> Iterator[tuple[Path, list[str]]]:
    """The data as a temporary file or folder, and a note of what was left in the archive."""
    with zipfile.ZipFile(path) as archive, TemporaryDirectory() as temporary:
        visible = [member for member in archive.infolist() if not _HIDDEN.search(member.filename)]
        pictures = [member for member in visible if _suffix(member) in PICTURE_SUFFIXES]
        is_folder = 2 * len(pictures) > len(visible) and len(pictures) > 1
        chosen = pictures if is_folder else [_only_data(visible, path.name)]
        require_memory(2 * sum(member.file_size for member in chosen), f"Unpacking {path.name}")
        folder = Path(temporary, path.name)
        try:
            files = [Path(archive.extract(member, folder)) for member in chosen]
        except RuntimeError:
            raise InputError(f"{path.name} needs a password, or is packed in an unusual way. Unpack it.") from None
        skipped = sorted(member.filename for member in set(visible) - set(chosen))
        what = "the pictures" if is_folder else chosen[0].filename
        notes = [f"Read {what} in {path.name}, and skipped {listed(skipped, 3)}."] if skipped else []
        yield folder if is_folder else files[0], notes


def _only_data(members: Sequence[zipfile.ZipInfo], name: str) -> zipfile.ZipInfo:
    found = [member for member in members if not _DOCUMENTATION.fullmatch(PurePosixPath(member.filename).name)]
    found = found or list(members)
    # A short text or a figure beside a table describes it.
    tables = [member for member in found if _suffix(member) not in (".txt", *PICTURE_SUFFIXES)]
    if len(tables) == 1 and all(each.file_size <= tables[0].file_size for each in found if _suffix(each) == ".txt"):
        return tables[0]
    if not found:
        raise InputError(f"{name} is empty.")
    if len(found) > 1:
        names = listed([member.filename for member in found], 6)
        raise InputError(f"{name} holds several files of data: {names}. Unpack it, and give one of them.")
    return found[0]


def _suffix(member: zipfile.ZipInfo) -> str:
    return PurePosixPath(member.filename).suffix.lower()
