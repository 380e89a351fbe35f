"""Stores what a run starts from in its own folder, so that it never needs the earlier run again."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from reverie.engine.data import dump_encoding, restore_encoding
from reverie.engine.data.origin import Origin
from reverie.engine.data.seen import SeenRows
from reverie.engine.errors import InputError
from reverie.engine.output.files import replacing
from reverie.engine.runs.checkpoints import under

FILE = "start.npz"


def write(origin: Origin, folder: Path) -> Path:
    coding, coding_arrays = dump_encoding(origin.encoding)
    arrays = {f"state/{name}": array for name, array in origin.weights.items()}
    arrays |= {f"coding/{name}": array for name, array in coding_arrays.items()}
    facts: dict[str, Any] = {"name": origin.name, "coding": coding, "stage": origin.stage, "model": origin.model}
    if seen := origin.seen:
        for name, each in {"seen": seen, "groups": seen.groups}.items():
            if each:
                arrays |= {f"{name}/train": each.train, f"{name}/validation": each.validation}
                facts[name] = [each.total, each.match_probability, each.window]
    arrays["facts"] = np.frombuffer(json.dumps(facts).encode(), np.uint8)
    with replacing(folder / FILE) as draft:
        np.savez(draft, allow_pickle=False, **arrays)
    return folder / FILE


def read(path: Path) -> Origin:
    try:
        with np.load(path) as file:
            arrays = dict(file)
        facts = json.loads(arrays["facts"].tobytes())
        seen, groups = (
            SeenRows(arrays[f"{name}/train"], arrays[f"{name}/validation"], *facts[name]) if name in facts else None
            for name in ("seen", "groups")
        )
        seen = seen and replace(seen, groups=groups)
        encoding = restore_encoding(facts["coding"], under("coding/", arrays))
        return Origin(facts["name"], encoding, seen, under("state/", arrays), facts["stage"], facts["model"])
    except (OSError, EOFError, BadZipFile, LookupError, TypeError, ValueError) as error:
        raise InputError(f"Cannot start from {path}: it is damaged, or is not a run's folder.") from error
