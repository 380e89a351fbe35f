import runpy
from pathlib import Path
from unittest.mock import Mock

import numba
import pytest

from reverie.engine.backend.cpu import compiler

SOURCE = """
from reverie.engine.backend.cpu.compiler import jit

def scaling(factor):
    return jit(lambda x: x * factor)
"""


def test_each_variant_is_cached_alone_and_a_new_edition_compiles_afresh(tmp_path, monkeypatch):
    (tmp_path / "scaled.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    from scaled import scaling

    def was_cached(factor):
        function = scaling(factor)
        assert function(7) == 7 * factor
        return bool(function.stats.cache_hits)

    assert [was_cached(factor) for factor in (2, 3, 2, 3)] == [False, False, True, True]
    assert len([*Path(scaling(2).stats.cache_path).glob("*.nbi")]) == 2
    monkeypatch.setattr(compiler, "_edition", lambda: "the next release")
    assert not was_cached(2)


@pytest.fixture
def was_cached(tmp_path, monkeypatch):
    """Calls a new copy of one kernel, whose cache is in ./__pycache__."""
    (tmp_path / "scaled.py").write_text(SOURCE)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    scaling = runpy.run_path(str(tmp_path / "scaled.py"), run_name="__main__")["scaling"]

    def call():
        function = scaling(2)
        assert function(7) == 14
        return bool(function.stats.cache_hits)

    return call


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
