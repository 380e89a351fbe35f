import runpy
import time
from pathlib import Path
from unittest.mock import Mock

import numba
import pytest

from reverie.engine.backend.cpu import compiler, gemm, simd, update
from reverie.engine.optim import rules

SOURCE = """
import ctypes
from numba import types
from reverie.engine.backend.cpu.compiler import c_function

def was_cached(factor):
    def scale(x):
        x[0] *= factor

    compiled, x = c_function(scale, types.CPointer(types.int64)), ctypes.c_int64(7)
    compiled.ctypes(ctypes.byref(x))
    assert x.value == 7 * factor
    return bool(compiled.cache_hits)
"""


def test_each_variant_is_cached_alone(was_cached):
    assert [was_cached(factor) for factor in (2, 3, 2, 3)] == [False, False, True, True]


@pytest.mark.parametrize(
    ("edited", "is_stale"),
    [(update, True), (rules, True), (simd, True), (compiler, True), (gemm, False)],
    ids=["its own file", "its closure's", "an import", "an import's import", "another kernel's"],
)
def test_an_edit_renews_only_the_kernels_that_it_may_change(edited, is_stale, tmp_path, monkeypatch):
    def edition():
        compiler._sources.cache_clear()
        return compiler._edition(update.compiled(rules.sgd, rules.penalised, 0)._function)

    before = edition()
    (tmp_path / "edited.py").write_bytes(Path(edited.__file__).read_bytes() + b"# An edit.")
    monkeypatch.setattr(edited, "__file__", str(tmp_path / "edited.py"))
    after = edition()
    compiler._sources.cache_clear()
    assert (after != before) == is_stale


def test_what_was_compiled_from_code_since_edited_is_not_for_later_processes(tmp_path, monkeypatch):
    (tmp_path / "edited.py").write_text("# An edit.")
    monkeypatch.setattr(rules, "__file__", str(tmp_path / "edited.py"))
    in_this_process = compiler._sources.__wrapped__(rules.__name__)
    monkeypatch.setattr(compiler, "_LOADED_AT", time.time() + 1)
    assert compiler._sources.__wrapped__(rules.__name__) != in_this_process


@pytest.fixture
def was_cached(tmp_path, monkeypatch):
    """Calls a new copy of one kernel, whose cache is in ./__pycache__."""
    (tmp_path / "scaled.py").write_text(SOURCE)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    call = runpy.run_path(str(tmp_path / "scaled.py"), run_name="__main__")["was_cached"]
    return lambda factor=2: call(factor)


def flip_a_bit_of_machine_code(content):
    place = content.index(b"\x7fELF") + 70 if b"\x7fELF" in content else len(content) // 2
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


@pytest.mark.parametrize(
    ("files", "damage"),
    [("*.nbi", lambda content: content[:40]), ("*.nbc", lambda content: b""), ("*.nbc", flip_a_bit_of_machine_code)],
)
def test_a_damaged_cache_is_compiled_again_and_mended(was_cached, files, damage):
    was_cached()
    (path,) = Path("__pycache__").glob(files)
    path.write_bytes(damage(path.read_bytes()))
    assert [was_cached(), was_cached()] == [False, True]


@pytest.mark.parametrize("failing", ["tempfile.TemporaryFile", "os.replace"], ids=["read-only", "full"])
def test_a_cache_that_cannot_be_written_means_compiling_again(was_cached, monkeypatch, failing):
    monkeypatch.setattr(failing, Mock(side_effect=OSError("It cannot be written.")))
    assert [was_cached(), was_cached()] == [False, False]
