"""Polars' blocks agree with the line-by-line reader. The thresholds are lowered, so that small files have many."""

import gzip
from unittest.mock import Mock

import numpy as np
import pytest

from reverie.engine.data import prepare
from reverie.engine.data.read import bulk, delimited
from reverie.engine.data.read.sources import read
from reverie.engine.errors import InputError
from reverie.engine.settings.data import DataSettings, Needs

RNG = np.random.default_rng(0)
ROWS = [
    f"{n:05},{RNG.normal():.4f},{RNG.integers(900)},{'ab'[n % 2]},{RNG.normal() * 10.0 ** RNG.integers(7):.{n % 8}f}"
    for n in range(900)
]


def text(changed=None, rows=ROWS, header="id,x,count,kind,y"):
    return "".join(f"{(changed or {}).get(n, row)}\n" for n, row in enumerate([header, *rows]))


FILES = {
    "plain": text(),
    "numbers alone, with no header or last newline": "\n".join(f"{n / 7:.5f},{n % 9}" for n in range(3000)),
    "crlf, bom and a title": "\ufeffA title\r\n\r\n" + text().replace("\n", "\r\n"),
    "decimal commas": text().replace(",", ";").replace(".", ","),
    "missing values": text({700: "00699,,NA,,", 701: "00700,nan,3,a,n/a", 702: "", 703: ",,,,"}),
    "a fraction late among whole numbers": text({800: "00799,1,0.4,a,1"}),
    "a stray cell": text({800: "00799,oops,4,a,1"}),
    "other spellings": text({600: '00599,1e-3, 4 ,a,"1,234.5"', 800: "00799,+.5,5.,b,0.12345678901234567"}),
    "quoted text": text({800: '00799,1,4,"a, ""b""",1'}),
    "a total": text() + "Total,1,2,,3\n",
    "thousands late among decimal commas": text({800: "00799,1,1_234,a,1_234"}).translate({44: 59, 46: 44, 95: 46}),
    "thousands beside quoted decimal commas": "a,b\n" + '"0,5",950\n"1,25",990\n' * 400 + '"2,5",1.034\n',
    "a code with zeros late": "zip,x\n" + "90210,1\n10001,2\n" * 500 + "00501,3\n",
    "NA as an id": text({800: "NA,NA,4,a,1"}),
    "a byte-order mark and no header": "\ufeff" + "1.5,2\n2.5,3\n" * 900,
    "windows-1252 late": text({800: "00799,1,4,é,1"}).encode("cp1252"),
    "utf-16": text().encode("utf-16"),
    "gzip": gzip.compress(text().encode()),
}
IRREGULAR = {
    "a line break in a cell": text({800: '00799,1,4,"a\nb",1'}),
    "a footnote": text() + "Source: none\n",
    "a row of NA": "a,b\n" + "1.5,2\n2.5,3\n" * 900 + "NA,NA\n1,1\n",
}


@pytest.fixture(params=["scanner", "polars"])
def lower_thresholds(request, monkeypatch):
    def lower():
        monkeypatch.setattr(delimited, "HEAD_BYTES", 8000)
        monkeypatch.setattr(bulk, "BLOCK_BYTES", 3000)
        monkeypatch.setattr(bulk, "SCAN_BYTES", 0 if request.param == "scanner" else 1 << 30)

    return lower


@pytest.mark.parametrize("form", [*FILES, *IRREGULAR])
def test_the_readers_agree(tmp_path, lower_thresholds, monkeypatch, form):
    path = tmp_path / "a.csv"
    content = (FILES | IRREGULAR)[form]
    path.write_bytes(content if isinstance(content, bytes) else content.encode())

    def result():
        settings = DataSettings(str(path), normalize="none", missing=("none",))
        dataset = prepare(settings, Needs(target="optional"), dtype="float64")
        part = dataset.encoding.apply(path)
        keys = {name: column.tolist() for name, column in part.keys.items()}
        return dataset.encoding.columns, part.x.tolist(), keys, read(path).lines.tolist()

    with monkeypatch.context() as patch:
        patch.setattr(delimited, "read_bulk", Mock(side_effect=bulk.IrregularFile))
        expected = result()
    lower_thresholds()
    if form not in IRREGULAR:
        monkeypatch.delattr(delimited, "_read_line_by_line")
    assert result() == expected


@pytest.mark.parametrize("row", ["00799,1,4,a", "00799,1,4,a,1,2", "1", '00799,1,4,"a,1'])
def test_every_line_is_accounted_for(tmp_path, lower_thresholds, row):
    lower_thresholds()
    (tmp_path / "a.csv").write_text(text({800: row}))
    with pytest.raises(InputError, match="line 801"):
        read(tmp_path / "a.csv")


def test_the_scanner_alone_reads_plain_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr(bulk, "SCAN_BYTES", 0)
    monkeypatch.delattr(bulk, "_read_frame")
    (tmp_path / "a.csv").write_text("a,b\n" + "1.5,2\n-2.25,3\n" * 9)
    assert read(tmp_path / "a.csv").cells["a"].tolist() == [1.5, -2.25] * 9
