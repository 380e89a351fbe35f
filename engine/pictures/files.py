"""Writes views to files."""

from collections.abc import Iterable
from pathlib import Path

from PIL import Image, ImageOps

from reverie.engine.output.csv_text import csv_text
from reverie.engine.output.files import format_of, replacing
from reverie.engine.pictures.numbers import columns_of
from reverie.engine.views import View


def picture(view: View, title: str = "") -> Image.Image:
    from reverie.engine.pictures.charts import render  # matplotlib is slow to load.

    return render(view, title)


def save_view(view: View, path: str | Path, title: str = "") -> None:
    """As a picture (.png, .svg or .pdf), or as its numbers (.csv)."""
    path = Path(path).expanduser()
    kind = format_of(path, (".csv", ".png", ".svg", ".pdf"))
    if kind == ".png":
        with replacing(path) as draft:
            picture(view, title).save(draft, "PNG")
    elif kind != ".csv":
        from reverie.engine.pictures.charts import chart, encoded

        with replacing(path) as draft:
            draft.write_bytes(encoded(chart(view, title), kind.removeprefix(".")))
    else:
        columns = columns_of(view)
        with replacing(path) as draft:
            draft.write_bytes("".join(csv_text(next(iter(columns.values())), columns)).encode(errors="replace"))


def save_film(titled_views: Iterable[tuple[str, View]], path: str | Path) -> None:
    """Titled views as an animated .gif, which lingers on the last."""
    frames = [picture(view, title) for title, view in titled_views]
    size = (max(frame.width for frame in frames), max(frame.height for frame in frames))
    first, *rest = (ImageOps.expand(f, (0, 0, size[0] - f.width, size[1] - f.height), "white") for f in frames)
    with replacing(Path(path).expanduser()) as draft:
        first.save(draft, "GIF", save_all=True, append_images=rest, duration=[400] * len(rest) + [2000], loop=0)
