"""Remembers which `model.class` code this user has chosen to run, so that a stranger's run cannot run any."""

from pathlib import Path

from reverie.engine.errors import InputError


def grant(reference: str) -> None:
    """An empty reference, as a built-in model has, needs no trust."""
    if reference:
        marker = _marker(reference)
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()


def require(reference: str) -> None:
    if not _marker(reference).exists():
        raise InputError(
            f"This run uses the code {reference}, which is new here or has changed. "
            "Read it, then add --trust (trust=True in Python) to run it."
        )


def _marker(reference: str) -> Path:
    import hashlib

    import platformdirs

    source = Path(reference.rpartition(":")[0])
    code = source.read_bytes() if source.suffix == ".py" and source.is_file() else b""
    digest = hashlib.sha256(reference.encode() + b"\0" + code).hexdigest()
    return platformdirs.user_state_path("reverie") / "trusted" / digest
