"""Turns a function of rows into a torch module, by following what it does to them.

The module is made of torch's own operations and layers, so it runs and unpickles without Reverie.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, fx, nn

from reverie.engine.backend import dispatch


class _Proxy(fx.Proxy):
    is_cuda = False
    """The trace is made on the CPU, so a primitive that asks takes its plain form."""

    @property
    def shape(self) -> tuple[Any, ...]:
        """A real tuple, so that it can be sliced and unpacked. The sides in it are still symbols."""
        return tuple(self.size(axis) for axis in range(self.node.meta["axes"]))


class _Tracer(fx.Tracer):
    """It also does each operation to some example rows, and so knows how many axes a tensor has."""

    def __init__(self, example: Tensor) -> None:
        super().__init__()
        self._example = example
        self._values: dict[fx.Node, Any] = {}

    def create_node(self, *args: Any, **kwargs: Any) -> fx.Node:
        node = super().create_node(*args, **kwargs)
        interpreter = fx.Interpreter(self.root, garbage_collect_values=False, graph=self.graph)
        interpreter.env = self._values
        self._values[node] = self._example.clone() if node.op == "placeholder" else interpreter.run_node(node)
        node.meta["axes"] = getattr(self._values[node], "ndim", 0)
        return node

    def proxy(self, node: fx.Node) -> fx.Proxy:
        return _Proxy(node, self)

    def iter(self, obj: fx.Proxy) -> Iterator[Any]:
        node = obj.node
        if node.target == "split" and len(node.args) == 2 and isinstance(node.args[1], int) and not node.kwargs:
            # A model takes its rows in pieces only to save memory. The module takes them all at once.
            return iter([self.proxy(node.all_input_nodes[0])])
        return super().iter(obj)


def traced(function: Callable[[Tensor], Tensor], example: Tensor, name: str, *, learned: bool) -> fx.GraphModule:
    """The module holds copies of the tensors that the function uses: as parameters if they were `learned`."""
    tracer = _Tracer(example)
    with dispatch.kernels(False):
        recorded = tracer.trace(lambda x: function(x))
    graph = fx.Graph()  # The recorded one would take this file's tracer into a pickle.
    graph.output(graph.graph_copy(recorded, {}))
    for node in reversed(graph.nodes):
        if _is_unused(node):
            graph.erase_node(node)
    parts: dict[str, Any] = {}
    tensors = {node: getattr(tracer.root, node.target) for node in graph.find_nodes(op="get_attr")}
    for node in graph.find_nodes(op="call_function", target=torch.bmm):
        _make_linear(node, tensors, parts)
    for node, tensor in tensors.items():
        if not node.users:
            graph.erase_node(node)
            continue
        copy = tensor.detach().clone(memory_format=torch.contiguous_format)
        node.target = node.name = node.name.replace("_tensor_constant", "tensor")
        parts[node.name] = nn.Parameter(copy) if learned and copy.is_floating_point() else copy
    return fx.GraphModule(parts, graph, name).eval()


def _is_unused(node: fx.Node) -> bool:
    """Such as the ends of an interval. An operation in place counts, though its result is not used."""
    name = getattr(node.target, "__name__", str(node.target))
    is_in_place = (name.endswith("_") and not name.endswith("__")) or "setitem" in name or "out" in node.kwargs
    return not (node.users or is_in_place or node.op in ("placeholder", "output"))


def _make_linear(product: fx.Node, tensors: dict[fx.Node, Tensor], parts: dict[str, Any]) -> None:
    """Put an `nn.Linear` in the place of x @ weights + bias, as `backend.linear` writes that for one net."""
    x, *others = product.all_input_nodes
    if len(others) != 1 or others[0] not in tensors or len(tensors[others[0]]) != 1 or len(product.users) != 1:
        return
    (total,) = product.users
    if total.target != "add_" or total.args[1] not in tensors:
        return
    weights, bias = tensors[others[0]][0], tensors[total.all_input_nodes[1]]
    layer = nn.Linear(weights.shape[0], weights.shape[1], device="meta")
    layer.weight = nn.Parameter(weights.detach().T.clone(memory_format=torch.contiguous_format))
    layer.bias = nn.Parameter(bias.detach().flatten().clone())
    name = f"linear{len(parts) + 1}"
    parts[name] = layer
    with product.graph.inserting_after(total):
        total.replace_all_uses_with(product.graph.call_module(name, (x,)))
    product.graph.erase_node(total)
    product.graph.erase_node(product)
