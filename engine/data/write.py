"""Results as files: CSV, .npy, a sheet of pictures, text or FASTA."""

import csv
import io
import itertools
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.blockwise import blocks
from reverie.engine.data.dataset import MOST_PICTURES
from reverie.engine.data.read.named import files_of
from reverie.engine.errors import InputError
from reverie.engine.output.csv_text import csv_text
from reverie.engine.output.files import format_of, replacing, require_writable, would_change

FORMATS = (".csv", ".npy", ".png", ".txt", ".fasta")
_LAYOUT = "pictures, height, width, zoom"
"""The note in a sheet that says how to cut it up again."""


def check_out(path: Path, *inputs: object) -> None:
    """Refuse, before any work is done, a file that cannot be written or that is one of the `inputs`."""
    format_of(path, FORMATS)
    require_writable(path)
    for source in inputs:
        if isinstance(source, str | Path) and any(would_change(path, f) for f in (source, *files_of(str(source)))):
            raise InputError(f"--out would overwrite the data, {path}. Choose another file.")


def write(
    path: Path,
    values: Array,
    columns: Mapping[str, Array] | None = None,
    keys: Mapping[str, Array] | None = None,
    pictures: Array | None = None,
) -> None:
    """Write by extension, whole or not at all.

    A .csv holds `keys` and then `columns` (or `values`); an .npy or .txt holds `values` alone; and a .png
    holds `pictures`, which are [rows, height, width(, 3)] in [0, 1]. A .fasta holds `values` that are letters, under
    the names in `keys` if there are any.
    """
    suffix = format_of(path, FORMATS)
    with replacing(path) as draft, draft.open("wb") as file:
        if suffix == ".npy":
            np.save(file, values.astype(str) if values.dtype == object else values, allow_pickle=False)
        elif suffix == ".png":
            _write_sheet(file, pictures)
        elif suffix == ".fasta":
            file.writelines(record.encode(errors="replace") for record in _fasta_records(values, keys or {}))
        else:
            pieces = csv_text(values, columns, keys) if suffix == ".csv" else plain_text(values)
            file.writelines(piece.encode(errors="replace") for piece in pieces)


def plain_text(values: Array) -> Iterator[str]:
    """A line for each row. Letters are joined, and other values are spaced, in quotes if they hold a space."""
    flat = values.reshape(len(values), -1)
    between = "" if flat.dtype == "U1" else " "
    for block in blocks(*flat.shape):
        rows = flat[block].astype(str).tolist()
        if flat.dtype.kind in "OU" and between and flat.shape[1] > 1:
            text = io.StringIO()
            csv.writer(text, delimiter=between, lineterminator="\n").writerows(rows)
            yield text.getvalue()
        else:
            yield "".join(between.join(row) + "\n" for row in rows)


def _fasta_records(letters: Array, keys: Mapping[str, Array]) -> Iterator[str]:
    if letters.dtype == object and letters.shape[1:] == (1,):  # A column with a letter at each step is one sequence.
        letters = letters.astype(str).T
    if letters.dtype != "U1" or letters.ndim != 2:
        raise InputError("These results are not sequences. Give --out a .csv, .npy or .txt file.")
    names = keys["name"] if "name" in keys else (f"sample_{number}" for number in range(1, len(letters) + 1))
    for name, sequence in zip(names, letters, strict=True):
        yield f">{name}\n{''.join(sequence.tolist())}\n"


def pictures_in(path: Path) -> Array:
    """Those of a sheet that `write` made."""
    from PIL import Image

    with Image.open(path) as image:
        count, height, width, zoom = map(int, image.info[_LAYOUT].split())
        grid = np.asarray(image)[::zoom, ::zoom] / 255
    corners = itertools.product(range(0, len(grid), height + 1), range(0, grid.shape[1], width + 1))
    return np.stack([grid[y : y + height, x : x + width] for y, x in itertools.islice(corners, count)])


def _write_sheet(file: BinaryIO, pictures: Array | None) -> None:
    """Pictures in a square grid, with small ones enlarged so that they can be seen."""
    from PIL import Image, PngImagePlugin

    if pictures is None:
        raise InputError("These results are not pictures. Give --out a .csv, .npy or .txt file.")
    count, height, width, *colours = pictures.shape
    if count > MOST_PICTURES:
        raise InputError(f"A .png holds up to {MOST_PICTURES:,} pictures. For more, give --out an .npy file.")
    across = math.ceil(math.sqrt(count))
    down = math.ceil(count / across)
    tiles = np.full((down * across, height + 1, width + 1, *colours), 64, np.uint8)
    tiles[:count, :height, :width] = np.rint(255 * np.nan_to_num(pictures).clip(0, 1))
    grid = tiles.reshape(down, across, *tiles.shape[1:]).swapaxes(1, 2)
    grid = grid.reshape(down * (height + 1), across * (width + 1), *colours)[:-1, :-1]
    zoom = max(1, 512 // max(grid.shape[:2]))
    notes = PngImagePlugin.PngInfo()
    notes.add_text(_LAYOUT, f"{count} {height} {width} {zoom}")
    Image.fromarray(grid.repeat(zoom, axis=0).repeat(zoom, axis=1)).save(file, "PNG", pnginfo=notes)
