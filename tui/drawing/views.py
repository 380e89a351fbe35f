"""Any view, drawn. Importing this loads NumPy and plotext, so the screens wait until they have a view."""

from collections.abc import Sequence

from reverie.engine import views
from reverie.tui.drawing import bars, curves, derivations, diagrams, matrices, scatters, tiles, words
from reverie.tui.drawing.canvas import Canvas
from reverie.tui.drawing.lens import Lens
from reverie.tui.drawing.look import Look

MOST_BESIDE = 5
_NARROWEST = 14


def draw(view: views.View, width: int, height: int, look: Look, lens: Lens | None = None) -> Canvas:
    canvas = Canvas(width, height, look)
    lens = lens or Lens()
    if width < 4 or height < 2:
        return canvas
    match view:
        case views.Curve():
            curves.draw(canvas, view, lens)
        case views.Histogram():
            bars.draw_histogram(canvas, view)
        case views.Tiles():
            tiles.draw(canvas, view, lens)
        case views.Matrix():
            matrices.draw(canvas, view, lens.beside)
        case views.Scatter():
            scatters.draw(canvas, view)
        case views.Bars():
            bars.draw_bars(canvas, view, lens.beside)
        case views.Table():
            words.draw_table(canvas, view, lens.beside)
        case views.Diagram():
            diagrams.draw(canvas, view)
        case views.Derivation():
            derivations.draw(canvas, view)
        case views.Text():
            words.draw_text(canvas, view.text)
    return canvas


def share_width(shown: Sequence[views.View | None], width: int, height: int) -> list[int]:
    """Widths for as many of the views as are worth showing side by side. None is a view not yet seen."""
    widths: list[int] = []
    for view in shown[:MOST_BESIDE]:
        least = _least_width(view, height)
        if widths and sum(widths) + 2 * len(widths) + least > width:
            break
        widths.append(min(least, width))
    spare = width - sum(widths) - 2 * len(widths) + 2
    seen = list(enumerate(shown[: len(widths)]))
    elastic = [place for place, view in seen if _stretches(view)]
    # Tiles can use only a whole further column, and leave the others half of what is spare.
    steps = [(place, widths[place] + 1) for place, view in seen if isinstance(view, views.Tiles)]
    kept = spare // 2 if elastic else 0
    rounds = (spare - kept) // max(sum(step for _, step in steps), 1)
    for place, step in steps * (rounds + (len(steps) > 2)):  # A pair is there to be compared, so it stays even.
        if step <= spare - kept:
            widths[place] += step
            spare -= step
    takers = elastic or range(len(widths))
    return [least + (spare // len(takers) if place in takers else 0) for place, least in enumerate(widths)]


def _stretches(view: views.View | None) -> bool:
    """Whether it shows more for being wider."""
    counts = isinstance(view, views.Matrix) and view.style == "counts"
    return not (counts or isinstance(view, views.Tiles | views.Table))


def _least_width(view: views.View | None, height: int) -> int:
    match view:
        case None:
            return _NARROWEST
        case views.Tiles() if view.images.size:
            wide = view.images.shape[2]
            return max(min(wide // max(min(view.images.shape[1:3]) // tiles.LEGIBLE, 1), 40), _NARROWEST)
        case views.Diagram():
            return diagrams.least_width(view)
        case views.Derivation():
            return derivations.least_width(view)
        case views.Scatter():
            return max(2 * height, 30)
        case views.Matrix() if view.style == "counts":
            return min(max(4 * view.values.shape[-1] + 6, 18), 60)
        case views.Table():
            widths = words.table_widths(view, height)
            return min(sum(widths) + 2 * len(widths), 70)
        case views.Bars() if len(view.values) <= height:
            return min(max(map(len, view.labels), default=0) + 24, 64)
        case views.Curve() | views.Text():
            return max(38, 2 * height)
    return 28
