import pytest


@pytest.mark.parametrize("command", ["run", "open", "sweep"])
def test_the_shell_completes_a_presets_name(reverie, monkeypatch, command):
    monkeypatch.setenv("_REVERIE_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"reverie {command} hop")
    monkeypatch.setenv("COMP_CWORD", "2")
    assert reverie().out.split() == ["hopfield"]
