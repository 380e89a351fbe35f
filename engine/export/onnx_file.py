"""Writes a model as an ONNX graph, with what its inputs and outputs mean."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from reverie.engine.errors import InputError
from reverie.engine.export.encoding import describe, takes_numbers
from reverie.engine.export.modules import Export
from reverie.engine.extras import import_extra
from reverie.engine.output.files import replacing

OPSET = 18


def encoding_file(out: Path) -> Path:
    return out.with_suffix(".encoding.json")


def write_onnx(export: Export, out: Path) -> str:
    """Returns a sentence on what the graph takes and gives."""
    import_extra("onnxscript", "onnx", "Writing ONNX")
    encoding, raw = export.encoding, takes_numbers(export.encoding)
    output, meanings = _output(export)
    if raw:
        meanings["columns"] = encoding.schema.input_names()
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
        return f"It takes {f'the columns {columns}' if columns else 'rows like those in training'}, and gives {output}."
    with replacing(encoding_file(out)) as draft:
        draft.write_text(json.dumps(describe(encoding) | meanings, indent=1))
    return f"It takes rows encoded as {encoding_file(out)} says, and gives {output}."


def _output(export: Export) -> tuple[str, dict[str, Any]]:
    """The output's name, and what its columns are."""
    if export.ability == "encode":
        return "codes", {}
    if export.encoding.classes:
        return "probabilities", {"classes": export.encoding.classes}
    return "values", {"targets": export.encoding.target_names}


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
