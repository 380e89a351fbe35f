"""A kernel as it slides over a picture, with the sum that it makes at each place."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch.nn.functional import pad

from reverie.engine.backend.convolutions import as_maps, as_rows, convolve
from reverie.engine.models.batch import to_array
from reverie.engine.models.derivations import formula
from reverie.engine.models.diagrams import data_layer, with_layers_below
from reverie.engine.models.rehearsal import Rehearsal
from reverie.engine.models.supervised import backprop_views
from reverie.engine.pictures.diagrams import result
from reverie.engine.views import Derivation, Diagram, Edges, Layer

if TYPE_CHECKING:
    from reverie.engine.models.supervised.cnn import CNN

MOVE = 4


def follow(model: CNN, rehearsal: Rehearsal) -> tuple[Diagram, Derivation]:
    """The dense layers, behind the picture that their input came from."""
    diagram, rule = backprop_views.follow(rehearsal, rehearsal.rewind(model))
    assert diagram.pick
    picture = data_layer("picture", "x", rehearsal.batch.x[0, diagram.pick.case], model.coding)
    return with_layers_below(diagram, [picture], [Edges(0, 1, None, name="conv")]), rule


def sliding_kernel(model: CNN, rehearsal: Rehearsal) -> Diagram:
    """The focus chooses the place, the kernel and the picture. Until it does, each step moves the kernel on."""
    kernels, biases = model.filters[0]
    size, border = model.config.kernel, model.config.border
    pictures = as_maps(model.examples.x[None], model.picture)
    height, width = (side + 2 * border - size + 1 for side in pictures.shape[2:])
    middle = height // 2 * width + width // 4
    pick = rehearsal.pick(
        [(height * width, len(kernels))], len(pictures), middle + rehearsal.step.number, _busiest(model)
    )
    picture = pictures[pick.case]
    z = convolve(picture[None], kernels, biases, border)[0, pick.target]
    row, column = divmod(pick.source, width)
    padded = pad(picture, (border,) * 4)
    patch, kernel = padded[:, row : row + size, column : column + size], kernels[pick.target]

    # The colours of a picture stand one above another in the patch and in the kernel.
    shape = (len(kernel) * size, size)
    layers = (
        Layer(
            "picture", to_array(padded.mean(0).flatten()), picture=padded.shape[1:], window=(row, column, size, size)
        ),
        Layer("patch", to_array(patch.flatten()), picture=shape, numbered=True),
        Layer(f"kernel {pick.target + 1}", to_array(kernel.flatten()), picture=shape, numbered=True, are_weights=True),
        Layer("feature map", to_array(z.flatten()), picture=(height, width), window=(row, column, 1, 1)),
    )
    edges = tuple(Edges(n, n + 1, None, name=sign) for n, sign in enumerate("→×Σ"))
    terms = float((patch * kernel).sum()), float(biases[pick.target])
    total = formula("z", "Σ patch × kernel + b", "{} + {}", *terms, value=float(z[row, column]))
    text = " = ".join((total.name, total.symbols, total.numbers, result(total)))
    return Diagram(layers, edges, text=text, title=f"row {row + 1}, column {column + 1}", pick=pick)


def _busiest(model: CNN) -> int:
    """The kernel that responds most to the first picture."""
    return int(model.activities(model.examples.x[:1])["conv1"].argmax())


def pooling(model: CNN, shift: int, rehearsal: Rehearsal) -> Diagram:
    """The first layer, for one kernel, with the picture rolled to the left by `shift` pixels."""
    kernels, biases = model.filters[0]
    pictures = as_maps(model.examples.x[None], model.picture)
    pick = rehearsal.pick([(1, len(kernels))], len(pictures), target=_busiest(model))
    picture = pictures[pick.case, None].roll(-shift, 3)
    activities = model.neuron.activation(convolve(picture, kernels, biases, model.config.border))
    pooled = model.forward(as_rows(picture)).maps[0].y
    maps = {"picture": picture[0].mean(0), "map": activities[0, pick.target], "pooled": pooled[0, pick.target]}
    layers = tuple(
        Layer(name, to_array(each.flatten()), picture=tuple(each.shape), numbered=each.numel() == 1)
        for name, each in maps.items()
    )
    edges = (Edges(0, 1, None, name="→"), Edges(1, 2, None, name="→"))
    return Diagram(layers, edges, title=f"kernel {pick.target + 1}", pick=pick)
