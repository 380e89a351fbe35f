"""A Boltzmann machine's weights in the data's own terms: couplings and fields by site and state, and contacts.

    contacts_ij = ‖J_ij‖, the Frobenius norm of the pair's couplings once each row and column of them sums to 0

For an alignment the gap is left out of the norm, and the average product correction (Dunn, Wahl and Gloor 2008) takes
away what a site shares with every other: contacts_ij - mean_i × mean_j / the overall mean.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from reverie.engine.data.dataset import Encoding, Site
from reverie.engine.data.infer.alignment import GAP
from reverie.engine.models.boltzmann.net import BoltzmannNet
from reverie.engine.models.mcmc.settings import is_spin_data

_IMPOSSIBLE = -1e4
"""The field of a state that a site does not have. It is finite, so that it can be multiplied by 0."""


def exported(net: BoltzmannNet, encoding: Encoding) -> dict[str, Tensor]:
    sites = encoding.sites()
    if is_spin_data(encoding):
        weights, bias = _for_states(net, -1.0)
        n = len(sites)
        spins = {"couplings": weights[:n, :n], "fields": bias[:n], "contacts": contacts(net, encoding)}
        return {"weights": weights, "bias": bias} | spins
    own = {"weights": net.weights, "bias": net.bias}
    if encoding.picture:
        return own
    couplings, fields = _by_site(net, sites)
    return own | {"couplings": couplings, "fields": fields, "contacts": contacts(net, encoding)}


def contacts(net: BoltzmannNet, encoding: Encoding) -> Tensor:
    """[sites, sites], with a diagonal of zeros."""
    sites = encoding.sites()
    couplings, fields = _by_site(net, sites)
    exists = (fields > _IMPOSSIBLE).to(fields.dtype)
    for _ in range(2):  # The states of the second site, and then those of the first.
        couplings -= couplings.sum(3, keepdim=True) / exists.sum(1, keepdim=True)
        couplings = couplings.mul_(exists).permute(2, 3, 0, 1)
    if not encoding.is_alignment or len(sites) < 2:
        return couplings.square_().sum((1, 3)).sqrt()
    if GAP in sites[0].states:
        gap = sites[0].states.index(GAP)
        couplings[:, gap] = couplings[..., gap] = 0
    norms = couplings.square_().sum((1, 3)).sqrt()
    means = norms.sum(1) / (len(sites) - 1)
    return (norms - torch.outer(means, means) / means.mean().clamp(min=1e-30)).fill_diagonal_(0)


def _by_site(net: BoltzmannNet, sites: Sequence[Site]) -> tuple[Tensor, Tensor]:
    """The couplings [sites, states, sites, states] and the fields [sites, states]."""
    weights, bias = _for_states(net, 0.0)
    states = max(len(site.states) for site in sites)
    off, absent = len(bias), len(bias) + 1  # Two more units stand for a bit that is off, and for no state.
    units = [[off] * (len(site.states) - len(site.features)) + list(site.features) for site in sites]
    places = torch.tensor([each + [absent] * (states - len(each)) for each in units], device=bias.device)
    fields = torch.cat([bias, bias.new_tensor([0, _IMPOSSIBLE])])[places]
    return pad(weights, (0, 2, 0, 2))[places][:, :, places], fields


def _for_states(net: BoltzmannNet, off: float) -> tuple[Tensor, Tensor]:
    """The weights and biases of the same distribution, for units that are 1 or `off`."""
    if off == net.off:
        return net.weights, net.bias
    scale = (1 - net.off) / (1 - off)  # The net's own state is scale × s + 1 - scale.
    return net.weights * scale**2, scale * (net.bias + (1 - scale) * net.weights.sum(1))
