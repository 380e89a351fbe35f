"""Writes a model as an ONNX graph, with what its inputs and outputs mean."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from reverie.engine.errors import InputError
from reverie.engine.export.modules import Export
from reverie.engine.export.words import WordExport
from reverie.engine.extras import import_extra
from reverie.engine.output.files import encoding_file, replacing

OPSET = 18


def write_onnx(export: Export | WordExport, out: Path) -> str:
    """Returns a sentence on what the graph takes and gives."""
    import_extra("onnxscript", "onnx", "Writing ONNX")
    raw = export.takes_numbers
    output, meanings = export.output()
    if raw:
        meanings |= export.inputs()
    module = export.module(raw=raw)
    try:
        with _quietly():
            program = torch.onnx.export(
                module,
                (export.example(raw=raw),),
                input_names=["input"],
                output_names=[output],
                dynamic_shapes=({0: "rows"},),
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise InputError("This model uses an operation that ONNX lacks. `to_torch` still gives it.") from error
    assert program is not None
    graph = program.model_proto
    for node in graph.graph.node:
        del node.metadata_props[:]  # They hold stack traces, with this machine's paths.
    for key, value in ({"inputs": "raw" if raw else "encoded"} | meanings).items():
        graph.metadata_props.add(key=key, value=json.dumps(value))
    with replacing(out) as draft:
        draft.write_bytes(graph.SerializeToString())
    if raw:
        columns = ", ".join(meanings["columns"])
        takes = f"the columns {columns}" if columns else "rows like those in training"
        return " ".join([f"It takes {takes}, and gives {output}.", *export.caveats])
    with replacing(encoding_file(out)) as draft:
        draft.write_text(json.dumps(export.inputs() | meanings, indent=1))
    return f"It takes rows encoded as {encoding_file(out)} says, and gives {output}."


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own internals, and of packages that no model here uses."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
