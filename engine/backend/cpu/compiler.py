"""Compiles functions with Numba, and caches their machine code.

The cache extends private classes of Numba, which is why pyproject.toml bounds its version.
"""

import inspect
import pickle
import re
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile, NullCache
from numba.core.ccallback import CFunc
from numba.core.runtime import rtsys

_IMPORT = re.compile(r"^from (reverie[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_LOADED_AT = time.time()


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
        variant = (_edition(self._py_func), sig, codegen.magic_tuple())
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


def _edition(function: Callable[..., Any]) -> list[object]:
    """All that may be compiled into a function: its closure, its module, and the modules that it imports.

    Numba watches only the function's own file, so it would miss an edit to a subroutine or to a rule.
    """
    edition: list[object] = [function.__qualname__, function.__code__.co_firstlineno, _sources(function.__module__)]
    for cell in function.__closure__ or ():
        value = cell.cell_contents
        edition.append(_edition(value) if inspect.isfunction(value) else value)
    return edition


@cache
def _sources(module: str) -> str:
    """A hash of a module's source, and of the project's modules that it imports, directly or not."""
    digest = sha256()
    names = [module]
    for name in names:  # The list grows as imports are found.
        path = Path(getattr(sys.modules.get(name), "__file__", None) or "")
        source = path.read_bytes() if path.is_file() else b""
        digest.update(source)
        if source and _LOADED_AT < path.stat().st_mtime <= time.time():
            # This process may hold the code from before the edit, which no other process must load as the new.
            digest.update(str(_LOADED_AT).encode())
        for package, members in _IMPORT.findall(source.decode(errors="replace")):
            imported = [package, *(f"{package}.{member}" for member in re.findall(r"\w+", members))]
            names += [each for each in imported if each in sys.modules and each not in names]
    return digest.hexdigest()


def c_function(function: Callable[..., None], *argument_types: Any) -> Any:
    """Compile now, to be called by its `address`."""
    options = {"error_model": "numpy", "fastmath": {"contract"}, "no_rewrites": True}
    compiled: Any = CFunc(function, (argument_types, numba.void), {}, options)
    compiled._cache = _cache_for(function)
    compiled.compile()
    return compiled
