"""Picture files. In a folder, subfolders are classes, or splits called train and test that hold classes."""

import math
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence

from reverie.engine.arrays import Array
from reverie.engine.data.blockwise import in_threads
from reverie.engine.data.memory import require_memory
from reverie.engine.data.read import PICTURE_SUFFIXES
from reverie.engine.data.read.base import Arrays, Hints
from reverie.engine.errors import InputError

LONGEST_SIDE = 128
"""Larger pictures are shrunk, unless `data.picture` asks for them."""
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_HIDDEN = (".", "__", "Thumbs.db", "desktop.ini")
_SPLIT = re.compile(r"(?i)(?:.*[\W_])?(train|test|val)(?:ing|id|idation)?(?:[\W_]?(?:set|data|images))?")


def read_pictures(path: Path, hints: Hints) -> Arrays:
    """A folder of pictures, or one picture, brought to the hinted shape or else to their most common size."""
    shape = hints.picture
    root = path if path.is_dir() else path.parent
    found = _files_in(root) if path.is_dir() else [Path(path.name)]
    files = [file for file in found if file.suffix.lower() in PICTURE_SUFFIXES or not path.is_dir()]
    if not files:
        raise InputError(f"The folder {path} holds no pictures. For a table or an array, name the file itself.")
    notes = []
    if others := sorted(set(found) - set(files)):
        notes.append(f"Skipped files that are not pictures of a known kind, such as {others[0]}: {len(others):,}.")
    files, labels, test_files = _by_split_and_class(files)
    sizes = Counter[tuple[int, ...]]()
    modes = set()
    page_counts = []
    animated = []
    for file in files:
        with _opened(root / file) as picture:
            if picture.format in ("GIF", "PNG", "WEBP") and getattr(picture, "is_animated", False):
                animated.append(file)
            page_counts.append(0)
            for page in _pages(picture, hints):
                # Only the header is read. A camera notes that it was held on its side.
                sideways = "exif" in page.info and page.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
                sizes[page.size if sideways else page.size[::-1]] += 1
                modes.add(page.mode)
                page_counts[-1] += 1
    starts = np.cumsum([0, *page_counts]).tolist()
    count = starts[-1]
    if animated:
        notes.append(f"Animations, such as {animated[0]}, of which only the first frame is read: {len(animated):,}.")
    if count > len(files):
        notes.append(f"Each page of a TIFF file is a picture: {count:,} in all.")
    deep = set(filter(_is_deep, modes))
    colour = bool(modes - deep - {"1", "L", "LA"})
    usual = sizes.most_common(1)[0][0]
    shrink = min(1.0, LONGEST_SIDE / max(usual))
    chosen = tuple(shape)
    if not chosen:
        size = tuple(max(1, round(side * shrink)) for side in usual)
        chosen = (*size, 3) if colour else size
    if len(chosen) < 2 or chosen[2:] not in ((), (3,)):
        raise InputError(f"data.picture must be [height, width] or [height, width, 3]; got {list(chosen)}.")
    require_memory(12 * count * math.prod(chosen), f"Reading {count:,} pictures")
    x = np.empty((count, *chosen), np.float32 if deep else np.uint8)

    def fill(index: int) -> None:
        with _opened(root / files[index]) as picture:
            for row, page in enumerate(_pages(picture, hints), starts[index]):
                pixels = _pixels(page, chosen)
                x[row] = pixels / 255 if deep and pixels.dtype == np.uint8 else pixels

    # Small pictures take less time to decode than to hand to a thread.
    in_threads(fill, range(len(files)), len(files) * math.prod(usual) if min(usual) > 64 else 0)
    if not shape and colour and all((row == row[..., :1]).all() for row in x):
        x = x[..., 0].copy()
    if resized := count - sizes[chosen[:2]]:
        notes.append(f"Pictures resized to {chosen[1]}x{chosen[0]} (data.picture): {resized:,}.")
    names = [
        file.as_posix() + (f", page {page + 1}" if pages > 1 else "")
        for file, pages in zip(files, page_counts, strict=True)
        for page in range(pages)
    ]
    y = np.repeat(labels, page_counts) if any(labels) else None
    test_rows = count - starts[len(files) - test_files]
    return Arrays(x, y, path.name, {"file": np.array(names)}, notes=tuple(notes), test_rows=test_rows)


def _pages(picture: Image.Image, hints: Hints) -> Iterator[Image.Image]:
    """The picture, or each page of a TIFF file that is not a thumbnail of another."""
    if picture.format != "TIFF" or hints.format_1:
        yield picture
        return
    for index, page in enumerate(ImageSequence.Iterator(picture)):
        if index == 0 or not page.getexif().get(ExifTags.Base.NewSubfileType, 0) & 1:
            yield page


def _files_in(root: Path) -> list[Path]:
    """The visible files, through links too: a class is often a link to a folder elsewhere."""
    files: list[Path] = []
    for top, folders, names in os.walk(root, followlinks=True):
        folder = Path(top)
        circular = any(folder.samefile(above) for above in folder.parents if above.is_relative_to(root))
        folders[:] = [name for name in folders if not name.startswith(_HIDDEN) and not circular]
        inside = folder.relative_to(root)
        files += [inside / name for name in names if not name.startswith(_HIDDEN) and not circular]
    return sorted(files, key=lambda file: file.parts)


def _by_split_and_class(files: Sequence[Path]) -> tuple[list[Path], list[str], int]:
    """The files with those of a test folder last, the class of each, and how many are for testing."""
    matches = [next(filter(None, map(_SPLIT.fullmatch, file.parts[:-1])), None) for file in files]
    splits = [match[1].lower() if match else "" for match in matches]
    is_split = "train" in splits and bool({"test", "val"} & set(splits))  # Alone, train is a class beside bus and car.
    test_split = "test" if "test" in splits else "val"
    is_test = [is_split and split == test_split for split in splits]
    order = sorted(range(len(files)), key=is_test.__getitem__)
    folders = [list(files[index].parts[:-1]) for index in order]
    for index, names in zip(order, folders, strict=True):
        if is_split and (match := matches[index]):
            names.remove(match[0])
    # The class is the outermost folder that tells pictures apart: cat in images/cat/indoors/1.png.
    trained = folders[: len(files) - sum(is_test)]
    deepest = max(map(len, trained))
    apart = (level for level in range(deepest) if len({each[level] for each in trained if len(each) > level}) > 1)
    level = next(apart, max(deepest - 1, 0))
    classes = [each[level] if len(each) > level else "" for each in folders]
    return [files[index] for index in order], classes, sum(is_test)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=_FORMATS) as picture:
            yield picture
    except (OSError, ValueError, TypeError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the picture {path}: {error}") from None


def _is_deep(mode: str) -> bool:
    return mode.startswith(("I", "F"))


def _pixels(picture: Image.Image, shape: Sequence[int]) -> Array:
    """Bytes, or for more than 8 bits of grey, float32 with white at 1."""
    picture.draft(None, (2 * max(shape[:2]),) * 2)  # A large JPEG is decoded at a fraction of its size.
    picture = ImageOps.exif_transpose(picture)
    if _is_deep(picture.mode):  # Converting would clip the values, not scale them.
        picture = Image.fromarray(np.asarray(picture, np.float32) / (1 if picture.mode == "F" else 65535))
        grey = np.asarray(picture.resize((shape[1], shape[0]), Image.Resampling.BILINEAR))
        return grey[..., None] if len(shape) == 3 else grey
    if picture.has_transparency_data:  # On white, as a viewer shows it.
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    picture = picture.convert("RGB" if len(shape) == 3 else "L")
    return np.asarray(picture.resize((shape[1], shape[0]), Image.Resampling.LANCZOS))
