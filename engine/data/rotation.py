"""The old path of `encode.whitening`, until its last user has moved."""

from reverie.engine.data.encode.whitening import Whitening as Rotation

__all__ = ["Rotation"]
