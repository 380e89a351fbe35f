"""A file as people save it gives the clean file's result, or a message that names the cause."""

import gzip
from datetime import datetime

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from reverie.engine.data import describe, prepare
from reverie.engine.data.infer.roles import infer_columns
from reverie.engine.data.read.sources import read
from reverie.engine.data.read.text import decode
from reverie.engine.errors import InputError
from reverie.engine.settings.data import DataSettings, Needs

HEADER = ["town", "price", "rooms", "sold"]
ROWS = [[["Köln", "Nîmes", "Leeds"][n % 3], 950.25 + 61.5 * n, n % 5 - 1, ["no", "yes"][n % 2]] for n in range(30)]


def text(separator=",", number=str, header=HEADER, end="\n"):
    rows = [[town, number(price), str(rooms), sold] for town, price, rooms, sold in ROWS]
    return "".join(separator.join(row) + end for row in [header, *rows] if row)


def comma(number):
    return str(number).replace(".", ",")


CLEAN = text()
SAVED = {
    "semicolons and decimal commas": text(";", comma),
    "tabs": text("\t"),
    "bars": text("|"),
    "aligned with spaces": text("   "),
    "spaces after commas": text(", "),
    "thousands commas": text(number=lambda n: f'"{n:,}"'),
    "thousands points": text(";", lambda n: f"{n:,}".translate({44: 46, 46: 44})),
    "thousands spaces": text(";", lambda n: comma(f"{n:,}".replace(",", "\xa0"))),
    "currency": text(number=lambda n: f'"${n:,}"'),
    "a unit in each cell": text(number=lambda n: f"{n} kg"),
    "exponents": text(number=lambda n: f"{n:.6E}"),
    "typographic minus": CLEAN.replace("-1", "−1"),
    "accountants' minus": CLEAN.replace("-1", "(1)"),
    "crlf": text(end="\r\n"),
    "cr": text(end="\r"),
    "bom": CLEAN.encode("utf-8-sig"),
    "windows-1252": CLEAN.encode("cp1252"),
    "utf-16": text("\t").encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "title": "House prices, 2024\n\n" + CLEAN,
    "padded title": "House prices,,,\nExported,2024-01-31,,\n,,,\n" + CLEAN,
    "group names": ",Facts,,Outcome\n" + CLEAN,
    "sep line": "sep=;\n" + text(";"),
    "comments": "# made by hand, on a train\n# " + CLEAN,
    "units": CLEAN.replace("sold\n", "sold\n,EUR,count,\n"),
    "empty rows": CLEAN.replace("yes\n", "yes\n\n  \n,,,\n", 2) + ",,,\n",
    "empty columns": text(end=",,\n"),
    "totals": CLEAN + "Total,55260,30,\n",
    "footnote": CLEAN + "\nSource: the land registry\n",
    "joined files": CLEAN.replace("yes\n", "yes\n" + ",".join(HEADER) + "\n", 1),
    "a stray zero byte": CLEAN.replace("Leeds", "Leeds\0", 1),
    "decimal commas in some cells": text(";", lambda n: comma(n) if n % 1 < 0.5 else str(n)),
    "stray spaces and case": CLEAN.replace("Leeds", " LEEDS ", 1).replace("yes", "Yes ", 2),
    "decomposed accent": CLEAN.replace("ö", "o\u0308", 1),
}


def saved(tmp_path, content, name="data.csv"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(tmp_path / name)


def prepared(path, target="sold", **settings):
    return prepare(DataSettings(path, target=target, validation=0, test=0, **settings), Needs(target="required"))


def column(tmp_path, cells, name="v", separator=";", **settings):
    lines = [f"{name}{separator}other", *(f"{cell}{separator}{n % 2}" for n, cell in enumerate(cells))]
    table = read(saved(tmp_path, "\n".join(lines)))
    typed, notes = infer_columns(table, DataSettings(**settings))[0], []
    return typed, typed.read(table, notes) if typed.kind else None, notes


def assert_clean(dataset):
    assert dataset.encoding.feature_names == ("town=Köln", "town=Leeds", "town=Nîmes", "price", "rooms")
    assert dataset.encoding.classes == ("no", "yes")
    restored = dataset.encoding.restore_inputs(dataset.train.x)
    found = zip(*restored.values(), dataset.encoding.restore_target(dataset.train.y), strict=True)
    assert [list(row) for row in found] == ROWS


@pytest.mark.parametrize("form", SAVED)
def test_a_saved_file_gives_the_clean_result(tmp_path, form):
    assert_clean(prepared(saved(tmp_path, SAVED[form])))


def test_a_workbook_with_a_cover_sheet_and_a_title(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        book.add_worksheet("About").write(0, 0, "See the next sheet")
        sheet = book.add_worksheet("Data")
        sheet.write(1, 1, "House prices")
        for line, row in enumerate([HEADER, *ROWS], 3):
            sheet.write_row(line, 1, row)
    assert_clean(prepared(str(tmp_path / "book.xlsx")))
    assert read(tmp_path / "book.xlsx").where(0, "town") == "book.xlsx, line 5, column 'town'"


def test_parquet(tmp_path):
    pl.DataFrame(ROWS, HEADER, orient="row").write_parquet(tmp_path / "data [1].parquet")
    assert_clean(prepared(str(tmp_path / "data [1].parquet")))
    pl.DataFrame(ROWS, HEADER, orient="row").cast({"town": pl.Binary}).write_parquet(tmp_path / "bytes.parquet")
    assert_clean(prepared(str(tmp_path / "bytes.parquet")))


def test_a_file_with_no_header_keeps_its_first_row(tmp_path):
    dataset = prepared(saved(tmp_path, text(header=None)), target="4")
    assert dataset.rows == 30
    assert dataset.encoding.columns["column_4"] == "target"


@pytest.mark.parametrize(
    ("content", "names", "rows"),
    [
        ("0,1,2\n0.5,1.5,2\n3,4,5.5\n", ["0", "1", "2"], 2),
        (",a,b\n0,1.5,2\n1,4,5.5\n", ["column_1", "a", "b"], 2),
        ("land,2021,2022\nx,1.5,2\ny,4,5.5\n", ["land", "2021", "2022"], 2),
        ('"a" "b"\n"1" 1.5 2\n"2" 4 5\n"3" 6 7\n', ["column_1", "a", "b"], 3),
        ("0,1\n1,0\n1,1\n0,0\n", ["column_1", "column_2"], 4),
        ("0,1,2\n1,0,2\n1,1,0\n", ["column_1", "column_2", "column_3"], 3),
        ("1,5 2,5\n3,5 4\n", ["column_1", "column_2"], 2),
        ("level\n1,5\n2,5\n3\n", ["level"], 3),
        ("1::1193::5\n1::661::3\n", ["column_1", "column_2", "column_3"], 2),
        ("1.5\n2.5\n3\n", ["column_1"], 3),
        ("oil,8,10,12,14,16,18,20,22\n" + "a,.1,.5,.2,.1,.4,.3,.1,.9\n" * 3, ["oil", *map(str, range(8, 23, 2))], 3),
        ("quality,size\nGood,1\nPoor,2\nFair,3\nAverage,7\n", ["quality", "size"], 4),
        ("quality,size\nGood,1\nPoor,2\nFair,4\nTotal,7\nAverage,2.3\n", ["quality", "size"], 3),
        ("a,a\n1,2\n3,4\n", ["a", "a_2"], 2),
        ("p,x,s\ne,x,y\ne,b,s\np,x,y\n", ["column_1", "column_2", "column_3"], 4),
        ("cap,stem\nflat,long\nround,short\nflat,short\n", ["cap", "stem"], 3),
        ("name,age\nAl,about 30\nBo,41\nCy,12\nDi,9\n", ["name", "age"], 4),
        ("a,b\n,\n1,2\n3,\n", ["a", "b"], 2),
        ('a,b\n"two\nlines",1\nx,2\n', ["a", "b"], 2),
        ('text\tn\n"Hi," she said\t1\nno\t2\n', ["text", "n"], 2),
        ("It rained, and we stayed in.\nThe sun came out at last\nWe left\n", ["text"], 3),
    ],
)
def test_the_header_is_found(tmp_path, content, names, rows):
    table = read(saved(tmp_path, content, "data.txt"))
    assert (list(table.cells), len(table)) == (names, rows)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "Leeds,1,2,no,extra\n", r"data.csv, line 32: there are 5 cells, but the header has 4"),
        (CLEAN.replace("1011.75,", ""), "line 3: there are 3 cells"),
        (text(number=comma), "line 2: there are 5 cells.*decimal marks"),
        (CLEAN.replace(",yes", ',"yes', 1), "line 3: a quote is not closed"),
        (CLEAN.replace("yes\n", "yes\noops\n", 1), "line 4: there are 1 cells"),
        ("", "is empty"),
        ("a,b,sold\n", "no rows"),
        ('[{"a": 1]', "JSON"),
        (bytes(range(256)) * 4, "not text"),
        (gzip.compress(CLEAN.encode())[:-30], "Cannot read"),
        (b"PK\x03\x04 broken", "Cannot read"),
        (CLEAN.encode("utf-16-le"), "not text"),
        ("a,sold\n" + "13/01/2024,x\n01/14/2024,y\n02/03/2024,y\n" * 2, r"line 4.*could be day-first"),
        (b"PAR1 broken", "Cannot read"),
        ("a;sold\n1,234;x\n2,345;y\n", r"line 2, column 'a': '1,234' could be .*data.decimal"),
        ("a;b;c;sold\n0,5;0.5;1,234;x\n1,5;1.5;2,345;y\n", "column 'c': '1,234' could be"),
        ("a,sold\n01/02/2024,x\n03/04/2024,y\n", r"line 2, column 'a': '01/02/2024' could be .*data.dates"),
    ],
)
def test_a_faulty_file_is_refused_with_the_place(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        prepared(saved(tmp_path, content))


@pytest.mark.parametrize(
    ("cells", "settings", "expected"),
    [
        (["1,234", "2,345"], {"decimal": "comma"}, [1.234, 2.345]),
        (["1,234", "2,345"], {"decimal": "point"}, [1234, 2345]),
        (["1,234", "0,5"], {}, [1.234, 0.5]),
        (["1.234", "1.234.567"], {}, [1234, 1234567]),
        (["1.046", "955", "1.174", "2.001"], {}, [1046, 955, 1174, 2001]),
        (["1,5", "2.5", "3,5"], {}, [1.5, 2.5, 3.5]),
        (["12%", "7.5 %", "-.5%"], {}, [12, 7.5, -0.5]),
        (["1'234.5", "１２"], {}, [1234.5, 12]),
        (["1", "***", "2", "n/a", "-", "#DIV/0!"], {}, [1, np.nan, 2, np.nan, np.nan, np.nan]),
        (["1", "-200,0", "2", "x"], {"missing": ("-200", "X")}, [1, np.nan, 2, np.nan]),
    ],
)
def test_numbers(tmp_path, cells, settings, expected):
    np.testing.assert_array_equal(column(tmp_path, cells, **settings)[1], expected)


@pytest.mark.parametrize("stray", ["1O.5", "inf", "about 3"])
def test_one_stray_cell_leaves_a_column_numeric_and_is_named(tmp_path, stray):
    typed, values, notes = column(tmp_path, ["1.5", "2.5", stray, "4.5"])
    assert typed.role == "number"
    np.testing.assert_array_equal(values, [1.5, 2.5, np.nan, 4.5])
    assert f"data.csv, line 4, column 'v': {stray!r}" in notes[0]


@pytest.mark.parametrize("cells", [["0", "1", "2", "3+"], ["+", "-"], ["*", "**"], ["01234", "99999"], ["A", "None"]])
def test_labels_that_resemble_numbers_or_gaps_are_labels(tmp_path, cells):
    assert sorted(column(tmp_path, cells * 10)[1].names) == sorted(cells)


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%Y/%m/%d", "%Y%m%d", "%d%m%Y", "%d %b %Y", "%B %d, %Y"),
        *("%a, %d-%b-%y", "%Y-%m-%dT%H:%M:%SZ", "%d/%m/%Y %H.%M.%S", "%m/%d/%Y %I:%M %p", "%Y%m%d%H%M"),
    ],
)
def test_dates(tmp_path, form):
    times = [datetime(2024, month, day, *(15, 30) * ("%M" in form)) for month, day in [(1, 31), (2, 1), (12, 5)]]
    typed, values, _ = column(tmp_path, [time.strftime(form) for time in times], "date")
    assert (typed.role, values.tolist()) == ("date", times)


@pytest.mark.parametrize(
    ("cells", "settings", "first"),
    [
        (["01/02/2024", "03/04/2024"], {"dates": "day-first"}, "2024-02-01"),
        (["01/02/2024", "03/04/2024"], {"dates": "month-first"}, "2024-01-02"),
        (["2024-01-01 12:00+02:00", "2024-01-02 12:00-05:00"], {}, "2024-01-01T10:00"),
        (["31/01/55", "31/01/24"], {}, "1955-01-31"),
        (["31/01/24", "31/01/2025"], {}, "2024-01-31"),
        (["31/01/2025", "31/01/24"], {}, "2025-01-31"),
        (["2024-01-31 12:00:00.25", "2024-01-31 12:00:01"], {}, "2024-01-31T12:00:00.250"),
        (["45292", "45300"], {}, "2024-01-01"),
        (["202403", "202404"], {}, "2024-03-01"),
        (["2024Q2", "2024Q3"], {}, "2024-04-01"),
        (["1700", "1701"], {"roles": {"date": "date"}}, "1700-01-01"),
        (["1700000000", "1700000001"], {"roles": {"date": "date"}}, "2023-11-14T22:13:20"),
    ],
)
def test_dates_by_setting_or_number(tmp_path, cells, settings, first):
    assert column(tmp_path, cells, "date", **settings)[1][0] == np.datetime64(first)


def test_a_time_column_joins_its_date(tmp_path):
    table = read(saved(tmp_path, "Date;Time;v\n30/03/2004;18.00.00;1\n30/03/2004;19.30.00;2\n"))
    date, time, _ = infer_columns(table, DataSettings())
    assert (date.role, time.role) == ("date", "date")
    assert date.read(table).tolist() == [datetime(2004, 3, 30, 18), datetime(2004, 3, 30, 19, 30)]


def test_an_evident_missing_code_stops_training_until_it_is_settled(tmp_path):
    rng = np.random.default_rng(0)
    values = np.column_stack([rng.normal(10, 3, 100), rng.normal(1000, 200, 100)]).round(1)
    values[::10] = -200
    path = saved(tmp_path, "a,b,sold\n" + "".join(f"{a},{b},{n % 2}\n" for n, (a, b) in enumerate(values)))
    with pytest.raises(InputError, match=r"-200 appears 20 times.*data\.missing=-200"):
        prepared(path)
    assert "data.missing=-200" in describe(DataSettings(path)).problems[0]
    assert (~prepared(path, missing=("-200",)).train.known).sum() == 20
    assert prepared(path, missing=("none",)).train.known is None


def test_zeros_caps_and_long_tails_are_not_taken_for_codes():
    rng = np.random.default_rng(0)
    columns = [rng.normal(120, 5, 500) * (rng.random(500) > 0.1), rng.normal(90, 8, 500).clip(max=100)]
    x = np.column_stack([*columns, *columns, rng.pareto(1, 500).round(), rng.integers(-10, 11, 500)])
    assert prepare(DataSettings(), Needs(), source=x).rows == 500


def test_a_workbook_keeps_every_digit_and_its_dates(tmp_path):
    small = [1.234567890123e-9, 0.1 + 0.2]
    frame = pl.DataFrame({"small": small, "code": ["007", "010"], "day": [datetime(2024, 2, 1), datetime(2024, 4, 3)]})
    frame.write_excel(tmp_path / "book.xlsx")
    table = read(tmp_path / "book.xlsx")
    np.testing.assert_allclose(infer_columns(table, DataSettings())[0].read(table), small, rtol=1e-15)
    assert [table.written(name)[0] for name in ("code", "day")] == ["007", "2024-02-01"]


def test_a_target_named_by_number_or_in_the_title_does_not_move_the_header(tmp_path):
    assert prepared(saved(tmp_path, "5,6,7\n0,3,4\n1,1,2\n0,2,2\n"), target="1").rows == 4
    assert_clean(prepared(saved(tmp_path, "Sold\n" + CLEAN)))


def test_a_column_of_numbers_and_text_is_reported(tmp_path):
    rows = "".join(f"{['0', '1', '2', '3+'][n % 4]},{n % 2}\n" for n in range(40))
    notes = prepared(saved(tmp_path, "children,sold\n" + rows)).notes
    assert "Categories: children (4 labels, mixing numbers with text such as '3+')." in notes


def test_lines_of_bits_are_patterns(tmp_path):
    assert read(saved(tmp_path, "0110\n1001\n")).x.tolist() == [[0, 1, 1, 0], [1, 0, 0, 1]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("word", ["°C", "São Paulo", "✓", "東京"])
def test_short_text_is_not_garbled(word, encoding):
    for content in (f"{word}\n{word}{word}\n", "a,b\n" + f"{word},1\n" * 30):
        assert decode(content.encode(encoding), "a.csv") == content


def test_a_unit_is_read_in_one_new_row_and_may_not_change(tmp_path):
    encoding = prepared(saved(tmp_path, SAVED["a unit in each cell"]), normalize="none").encoding
    assert encoding.apply(saved(tmp_path, "town,price,rooms\nLeeds,12.5 kg,1\n")).x[0, 3] == 12.5
    with pytest.raises(InputError, match="is in lb, but in training it was in kg"):
        encoding.apply(saved(tmp_path, "town,price,rooms\nLeeds,12.5 lb,1\n"))


def test_a_k_for_thousands_is_not_dropped(tmp_path):
    assert column(tmp_path, [*(f"{n}k" for n in range(1, 30)), "900"])[0].role != "number"


def test_a_named_decimal_comma_holds_in_a_file_of_any_size(tmp_path):
    path = saved(tmp_path, "a,sold\n" + "1.234,x\n2.345,y\n" * 80_000)
    assert prepared(path, decimal="comma", normalize="none").train.x[:2, 0].tolist() == [1234, 2345]


def test_a_wide_table_of_counts_holds_no_code():
    counts = np.random.default_rng(0).lognormal(0, 2, (40, 500)).astype(int)
    assert prepare(DataSettings(), Needs(), source=pl.DataFrame(counts)).rows == 40


@pytest.mark.parametrize("name", ["__index_level_0__", "Unnamed: 0.1", "S.No", "...1"])
def test_saved_row_numbers_are_not_learned_from(name):
    frame = {"size": np.linspace(0.5, 9, 40), name: np.random.default_rng(0).permutation(99)[:40]}
    assert prepare(DataSettings(), Needs(), source=frame).encoding.feature_names == ("size",)


def test_a_gap_among_two_labels_takes_the_more_common():
    frame = {"smokes": ["no", "yes", "yes", "yes"] * 5, "y": [0, 1] * 10}
    encoding = prepare(DataSettings(), Needs(target="required"), source=frame).encoding
    assert encoding.apply({"smokes": [None, "no"]}).x.tolist() == [[1], [0]]


def test_a_huge_new_value_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"'price' holds 1e\+300"):
        prepared(saved(tmp_path, CLEAN)).encoding.apply({"town": ["Leeds"], "price": [1e300], "rooms": [1]})


LABELS = ["sun", "rain", "rain", "fog"] * 10


@pytest.mark.parametrize(
    ("above", "between", "below"),
    [
        ("Daily log\nExported 3 May, by the station\n\n", "", ""),
        ("# A comment\n", "", ""),
        ("sep=,\n", "", ""),
        ("sep=;\nDaily log\n", "", ""),
        ("", "   \n", " \t\r\n"),
        ("```csv\n", "", "```\n"),
        ("```\n", "", "```"),
    ],
)
def test_one_column_of_labels_gains_no_rows_from_its_surroundings(tmp_path, above, between, below):
    lines = [f"{label}\n" for label in LABELS]
    table = read(saved(tmp_path, "".join([above, "weather\n", *lines[:9], between, *lines[9:], below])))
    assert {name: cells.to_list() for name, cells in table.cells.items()} == {"weather": LABELS}


def test_one_column_keeps_its_rare_labels_and_its_missing_cells(tmp_path):
    labels = ["hail", *LABELS, None, "snow"]
    table = read(saved(tmp_path, "weather\n" + "".join(f'"{label or ""}"\n' for label in labels)))
    assert table.cells["weather"].to_list() == labels


def test_of_two_rows_of_words_the_header_is_the_one_after_the_empty_line(tmp_path):
    (tmp_path / "a.csv").write_text("Survey,Spring\n\nheight,weight\n" + "1.5,60\n1.7,72\n" * 5)
    assert list(read(tmp_path / "a.csv").cells) == ["height", "weight"]
