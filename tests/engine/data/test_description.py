import json

from typer.testing import CliRunner

from reverie.engine.data import describe
from reverie.engine.settings.data import DataSettings
from reverie.tui.commands import cli


def test_describe():
    found = describe(DataSettings("penguins", roles={"year": "category"}))
    facts = {column.name: (column.role, column.missing) for column in found.columns}
    assert (found.rows, facts["species"], facts["sex"], facts["year"]) == (
        344,
        ("target", 0),
        ("category", 11),
        ("category", 0),
    )
    assert found.preview[0][:3] == ("Adelie", "Torgersen", "39.1")


def test_names_and_labels_show_as_text(tmp_path):
    (tmp_path / "a.csv").write_text("[bold]x[/],\x1b[2Jy\n1,\x1b[31mred\n2,[/oops]\n,[/oops]\n")
    shown = CliRunner().invoke(cli, ["inspect", str(tmp_path / "a.csv")], color=True).stdout
    assert "\x1b" not in shown
    assert all(text in shown for text in ("3 rows", "[bold]x[/]", r"\x1b[2Jy", "[/oops]"))


def test_json_with_a_target_and_a_setting():
    arguments = ["inspect", "penguins", "--target", "sex", "--set", "data.roles.year=ignored", "--json"]
    found = json.loads(CliRunner().invoke(cli, arguments).stdout)
    assert (found["columns"]["sex"], found["columns"]["year"], found["missing"]["sex"]) == ("target", "ignored", 11)


def test_fasta_that_is_not_aligned_is_described_and_may_be_used(tmp_path):
    (tmp_path / "genes.fasta").write_text(">one\nACGTAC\n>two\nACG\n")
    found = describe(DataSettings(str(tmp_path / "genes.fasta")))
    assert (found.rows, found.columns[0].reason, found.problems) == (2, "3 to 6 letters", ())
    assert "Only the hmm preset" in found.notes[0]
