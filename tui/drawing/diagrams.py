"""A net: its layers from left to right, the edges between them, the phases of its step and a key."""

from dataclasses import replace

import numpy as np
from rich.cells import cell_len

from reverie.engine.arrays import Array
from reverie.engine.pictures import diagrams
from reverie.engine.pictures.diagrams import Strand
from reverie.engine.views import Diagram, Walk
from reverie.tui.drawing import pixels, units
from reverie.tui.drawing.canvas import BOLD, REVERSE, Canvas
from reverie.tui.drawing.letters import shorten
from reverie.tui.drawing.units import Anchor, Column
from reverie.tui.drawing.words import wrap

_LAYOUTS = (
    (40, 40, 9),
    (40, 40, 9),
    (30, 32, 9),
    (30, 22, 9),
    (16, 27, 9),
    (16, 22, 9),
    (16, 16, 6),
    (11, 12, 6),
    (16, 7, 5),
    (16, 4, 3),
    (9, 7, 3),
    (9, 3, 2),
    (3, 3, 1),
)
"""The most columns for a picture and for any other layer, and the least for edges. The first has units' responses."""
_ROOMY_GAP = 9
_WIDEST_GAP = 34
_MOST_LABELLED = 6
"""Up to this many edges between two layers, each has its value written on it."""


def least_width(diagram: Diagram) -> int:
    widths = (min(layer.picture[1], 28) + 2 if layer.picture else 9 for layer in diagram.layers)
    return max(sum(widths) + _ROOMY_GAP * (len(diagram.layers) - 1), 44)


def draw(canvas: Canvas, diagram: Diagram) -> None:
    look = canvas.look
    top, bottom = 0, canvas.height
    if canvas.height >= 8:
        _draw_phases(canvas, diagram.walk, diagram.title)
        top += 1 + (canvas.height >= 26)
        bottom -= 1
    if canvas.height >= 13:  # The room for words stays the same in every phase, so that the net keeps still.
        rows = 2 if canvas.width < 72 and canvas.height >= 16 else 1
        bottom -= rows
        lines = wrap(diagram.text, canvas.width)
        for y, line in enumerate([*lines[: rows - 1], " ".join(lines[rows - 1 :])], bottom):
            canvas.centre(y, line, look.text)

    net = Canvas(canvas.width, bottom - top - 1, look)
    columns = _columns(diagram, net)
    lefts = _lefts(columns, net.width)
    anchors = [
        {unit: replace(at, left=at.left + left, right=at.right + left) for unit, at in column.anchors.items()}
        for column, left in zip(columns, lefts, strict=True)
    ]
    gap = lefts[1] - lefts[0] - columns[0].width if len(lefts) > 1 else net.width
    most = min(max(3 * gap // 2, 12), 32)
    strands = diagrams.strands(diagram, {index: list(each) for index, each in enumerate(anchors)}, most)
    largest = max((abs(strand.value) for strand in strands), default=0.0)
    paths = [_path(strand, anchors) for strand in strands]
    _draw_strands(net, strands, paths, largest or 1.0)
    taken = np.zeros((net.height, net.width), bool)
    for column, left in zip(columns, lefts, strict=True):
        for x, y, sprite in column.sprites:
            net.paste(left + x, y, sprite.rows)
            taken[max(y, 0) : y + sprite.height, left + x : left + x + sprite.width] = True
    _draw_arrowheads(net, strands, anchors)
    _label_strands(net, strands, paths, taken)
    canvas.paste(0, top + 1, net.rows)
    _draw_names(canvas, top, diagram, columns, lefts, bottom)
    if canvas.height >= 8:
        is_thinned = any(sum(strand.edges is edges for strand in strands) == most for edges in diagram.edges)
        _draw_key(canvas, diagram, largest, columns, is_thinned)


def _columns(diagram: Diagram, net: Canvas) -> list[Column]:
    """The richest drawing of the layers that leaves room for the edges."""
    count = len(diagram.layers)
    if count == 1 and diagram.layers[0].labels and len(diagram.layers[0].values) <= 2 * net.height:
        return [units.ring(diagram, net.width, net.height, net.look)]
    for place, (picture_room, room, gap) in enumerate(_LAYOUTS):
        gap = gap if any(edges.values is not None for edges in diagram.edges) else 3
        columns = [
            units.column(
                diagram,
                i,
                picture_room if layer.picture and not layer.numbered else room,
                net.height,
                net.look,
                responses=place == 0,
            )
            for i, layer in enumerate(diagram.layers)
        ]
        if sum(column.width for column in columns) + gap * (count - 1) <= net.width:
            break
    return columns


def _lefts(columns: list[Column], width: int) -> list[int]:
    spare = width - sum(column.width for column in columns)
    gap = min(max(spare // max(len(columns) - 1, 1), 0), _WIDEST_GAP)
    first = max(spare - gap * (len(columns) - 1), 0) // 2
    return [first + sum(column.width + gap for column in columns[:index]) for index in range(len(columns))]


def _path(strand: Strand, anchors: list[dict[int, Anchor]]) -> tuple[Array, Array]:
    """Points along an edge, a braille dot apart, in columns and rows."""
    ends = anchors[strand.edges.source][strand.source], anchors[strand.edges.target][strand.target]
    first, last = sorted(ends, key=lambda anchor: anchor.left)
    across, down = last.left - first.right, last.row - first.row
    along = np.linspace(0, 1, int(max(2 * abs(across), 6 * abs(down))) + 2)
    eased = along if diagrams.is_lateral(strand.edges) else (along + along**2 * (3 - 2 * along)) / 2
    return first.right + along * (across - 0.5), first.row + 0.4 + eased * down


def _draw_strands(net: Canvas, strands: list[Strand], paths: list[tuple[Array, Array]], largest: float) -> None:
    """A stronger edge is brighter and thicker, and a faint one is dotted. With no colours, a negative one is dashed."""
    look = net.look
    dots = []
    for strand, (x, y) in zip(strands, paths, strict=True):
        level = strand.value / largest
        strength = max(abs(level) ** 0.7, 0.35)
        ink = int(pixels.pick(look.signed, np.array((1 + np.copysign(strength, level)) / 2)))
        if strand.picked:
            ink = look.bright
        elif not strand.edges.lit or not level:
            ink = look.frame
        if not look.colours and level < 0:
            kept = np.arange(len(x)) % 8 < 3
            x, y = x[kept], y[kept]
        elif (abs(level) < 0.2 or not strand.edges.lit) and not strand.picked and len(strands) > 8:
            x, y = x[::2], y[::2]
        elif abs(level) > 0.66 and strand.edges.lit and len(strands) <= 20:
            x, y = np.tile(x, 2), np.concatenate([y, y + 0.25])
        dots.append((x, y, np.full(len(x), ink)))
    if dots:
        x, y, inks = map(np.concatenate, zip(*dots, strict=True))
        pixels.dots(net, np.floor(2 * x) / (2 * net.width - 1), 1 - np.floor(4 * y) / (4 * net.height - 1), inks)
    for strand, (x, y) in zip(strands, paths, strict=True):
        if strand.picked and look.lettered:
            for column, row in zip(x.tolist(), y.tolist(), strict=True):
                net.stamp(int(column), int(row), "•", look.bright)


def _draw_arrowheads(net: Canvas, strands: list[Strand], anchors: list[dict[int, Anchor]]) -> None:
    for strand in strands:
        edges = strand.edges
        if edges.lit and edges.arrow in ("→", "←") and not diagrams.is_lateral(edges):
            at = (
                anchors[edges.target][strand.target]
                if edges.flow == "forward"
                else anchors[edges.source][strand.source]
            )
            x, glyph = (at.left - 1, "▶") if edges.arrow == "→" else (at.right, "◀")
            net.stamp(x, int(at.row + 0.4), glyph, net.look.bright)


def _label_strands(net: Canvas, strands: list[Strand], paths: list[tuple[Array, Array]], taken: Array) -> None:
    """The picked edge has its value written on it, and so has each of a few, wherever there is room."""
    look = net.look
    for strand, (x, y) in zip(strands[::-1], paths[::-1], strict=True):
        is_one_of_few = sum(other.edges is strand.edges for other in strands) <= _MOST_LABELLED
        if not (strand.picked or (strand.edges.lit and strand.value and is_one_of_few and strand.edges.labelled)):
            continue
        text = diagrams.short(strand.value, signed=True)
        for share in (0.5, 0.3, 0.7):
            column, row = int(x[int(share * len(x))]) - len(text) // 2, int(y[int(share * len(x))])
            span = np.s_[row : row + 1, max(column - 1, 0) : column + len(text) + 1]
            if not taken[span].any():
                taken[span] = True
                ink, flags = (look.accent, BOLD | REVERSE) if strand.picked else (look.of_sign(strand.value), 0)
                net.text(column, row, text, ink, flags=flags)
                break


def _draw_phases(canvas: Canvas, walk: Walk, title: str) -> None:
    look = canvas.look
    names = list(enumerate(walk.phases, 1))
    is_short = sum(len(name) + 3 for name in walk.phases) <= canvas.width
    room = canvas.width if is_short else canvas.width - cell_len(title) - 2  # Or a long walk would hide the title.
    while sum(len(name) + 3 for _, name in names) > room and len(names) > 1:
        is_near_start = (walk.done or 0) - names[0][0] < names[-1][0] - (walk.done or 0)
        names.pop(-1 if is_near_start else 0)
    x = 0
    for place, name in names:
        if x:
            x = canvas.text(x, 0, "▸", look.frame)
        if place == walk.done:
            x = canvas.text(x, 0, f" {name} ", look.accent, flags=BOLD | REVERSE)
        else:
            x = canvas.text(x, 0, f" {name} ", look.text if place < (walk.done or 0) else look.dim)
    if x + cell_len(title) < canvas.width:
        canvas.right(canvas.width, 0, title, look.dim)


def _draw_names(canvas: Canvas, y: int, diagram: Diagram, columns: list[Column], lefts: list[int], bottom: int) -> None:
    """Each layer's name, and between two layers the name and direction of their edges."""
    look = canvas.look
    centres = [left + column.width // 2 for column, left in zip(columns, lefts, strict=True)]
    room = int(np.diff(centres).min(initial=canvas.width)) - 1
    spans = []
    for layer, centre in zip(diagram.layers, centres, strict=True):
        name = shorten(layer.name, room)
        x = min(max(centre - cell_len(name) // 2, 0), canvas.width - cell_len(name))
        spans.append(
            (x, canvas.text(x, y, name, look.bright if layer.lit else look.dim, flags=BOLD if layer.lit else 0))
        )
    for edges in diagram.edges:
        first, last = sorted((edges.source, edges.target))
        ink = look.accent if edges.lit else look.dim
        label = f"{edges.name} {edges.arrow}".strip()
        if last - first == 1 and edges.values is None:  # A second way between two layers is named below the first.
            start = lefts[first] + columns[first].width
            canvas.centre(
                bottom - 1 if edges.arrow else (y + bottom) // 2, label, look.bright, start, lefts[last] - start
            )
        elif last - first == 1:
            least, most = spans[first][1] + 1, spans[last][0] - 1 - cell_len(label)
            x = (lefts[first] + columns[first].width + lefts[last] - cell_len(label)) // 2
            if least <= most:
                canvas.text(min(max(x, least), most), y, label, ink)


def _draw_key(canvas: Canvas, diagram: Diagram, largest: float, columns: list[Column], is_thinned: bool) -> None:
    look = canvas.look
    key = Canvas(canvas.width, 1, look)

    def scale(x: int, name: str, end: str, glyph: str) -> int:
        x = key.text(x, 0, f"{name} {'−' + end if end else '−'} ", look.dim)
        if look.colours:
            for ink in pixels.pick(look.signed, np.array([0, 0.15, 0.3, 0.7, 0.85, 1])).tolist():
                x = key.text(x, 0, glyph, ink)
        else:
            x = key.text(x, 0, "- - ───", look.dim)
        return key.text(x, 0, f" +{end}", look.dim) + 3

    x = scale(0, diagram.edge_label, diagrams.short(largest), "━") if largest else 0
    if look.colours and x + 19 <= key.width:
        x = scale(x, "δ" if diagram.shows_grads else "activity" if largest else "value", "", "█")
    has_grads = any(layer.grads is not None for layer in diagram.layers)
    notes = {
        "δ = ∂E/∂z": has_grads,
        "squares: activity over the inputs": any(column.has_responses for column in columns),
        "not all edges are drawn": is_thinned or (bool(largest) and any(column.is_block for column in columns)),
    }
    for note, is_wanted in notes.items():
        if is_wanted and x + len(note) <= key.width:
            x = key.text(x, 0, note, look.dim) + 3
    canvas.paste(max(canvas.width - x + 3, 0) // 2, canvas.height - 1, key.rows)
