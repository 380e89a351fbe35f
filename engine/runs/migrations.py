"""What it takes to open runs that were stored in an earlier format."""

from typing import Any

FORMAT_1_SETTINGS: dict[str, Any] = {
    "data.readers": "format-1",
    "data.case": "merge",
    "data.outliers": "keep",
    "data.calendar": "plain",
    "data.absent": "missing",
    "data.known_ahead": ["none"],
    "data.refit": False,
    "model.shared_draws": False,
    "model.choice_factors": 0,
    "model.sample_from": "chains",
    "model.ais_temperatures": 1000,
    "data.split": "random",
    "data.drop_overlap": False,
    "data.reweight": 0.0,
    "model.free_bits": True,
    "run.products": "blas",
}
"""The settings that format 1 did not have, each with the value that does what was done then.

A run's config.toml lists every setting, so one that it lacks is newer than the run.
"""
