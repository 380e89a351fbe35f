"""Compiles functions with Numba, and caches their machine code."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile, NullCache
from numba.core.ccallback import CFunc
from numba.core.runtime import rtsys

F = TypeVar("F", bound=Callable[..., Any])


def _cache_for(function: Callable[..., Any]) -> Any:
    try:
        return _Cache(function)
    except RuntimeError:  # No folder for a cache can be written to.
        return NullCache()


class _Cache(FunctionCache):  # type: ignore[misc]
    """Numba's cache, made quick to load from, and safe across upgrades and between processes.

    A kernel that cannot be loaded or saved is compiled again. Unpickling a damaged file can raise anything.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Numba's own sets up its whole compiler first, which takes half a second. The runtime is enough."""
        rtsys.initialize(target_context)
        self._choose_file(sig, target_context.codegen())
        with suppress(Exception):
            return self._load_overload(sig, target_context)
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        self._choose_file(sig, data.codegen)
        with suppress(Exception):
            super().save_overload(sig, data)

    def _choose_file(self, sig: Any, codegen: Any) -> None:
        """Each variant has files of its own. Numba lists them all in one, with no lock against another writer."""
        closure = [cell.cell_contents for cell in self._py_func.__closure__ or ()]
        variant = (_edition(), sig, codegen.magic_tuple(), [getattr(value, "__qualname__", value) for value in closure])
        name = f"{self._impl.filename_base}.{sha256(repr(variant).encode()).hexdigest()[:16]}"
        self._cache_file = _CheckedFiles(self.cache_path, name, self._impl.locator.get_source_stamp())


class _CheckedFiles(IndexDataCacheFile):  # type: ignore[misc]
    """Machine code is stored with a checksum, since one wrong bit of it would crash or give wrong numbers."""

    def save(self, key: Any, data: Any) -> None:
        self.flush()  # This replaces a damaged index.
        code = self._dump(data)
        super().save(key, (sha256(code).digest(), code))

    def load(self, key: Any) -> Any:
        checksum, code = super().load(key) or (None, b"")
        return pickle.loads(code) if sha256(code).digest() == checksum else None


@cache
def _edition() -> str:
    """A hash of all that a kernel may have compiled into it. Numba watches only the kernel's own file."""
    backend = Path(__file__).parents[1]
    sources = [*sorted(backend.rglob("*.py")), backend.parent / "optim" / "rules.py"]
    return sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()


def _compiled(function: F, **options: Any) -> F:
    dispatcher = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    dispatcher._cache = _cache_for(function)
    return cast(F, dispatcher)


def jit(function: F) -> F:
    """Compile for the CPU. It releases the interpreter lock, so that the screen keeps drawing."""
    return _compiled(function, fastmath={"contract"})


def parallel_jit(function: F) -> F:
    """A kernel whose `numba.prange` loops share torch's threads."""
    return _compiled(function, parallel=True)


def c_function(function: Callable[..., None], *argument_types: Any) -> Any:
    """Compile now, to be called by its `address`."""
    options = {"error_model": "numpy", "fastmath": {"contract"}, "no_rewrites": True}
    compiled: Any = CFunc(function, (argument_types, numba.void), {}, options)
    compiled._cache = _cache_for(function)
    compiled.compile()
    return compiled
