"""Each format gives the rows that were saved, for training and as new data, and no structured file passes for prose."""

import bz2
import gzip
import io
import json
import lzma
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from PIL import Image
from scipy import sparse
from scipy.io import savemat
from sklearn.datasets import dump_svmlight_file

from reverie.engine.data import dump_encoding, prepare, restore_encoding
from reverie.engine.data.read.sources import read
from reverie.engine.errors import InputError
from reverie.engine.settings.data import DataSettings, Needs

RECORDS = [{"size": 0.5 + n * 7 % 12, "town": ["Köln", "St Ives"][n % 2], "class": "ab"[n // 6]} for n in range(12)]
COLUMNS = {name: [record[name] for record in RECORDS] for name in RECORDS[0]}
GRID = [list(record.values()) for record in RECORDS]
CSV = pl.DataFrame(RECORDS).write_csv()
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
ARFF = (
    "% Towns, 100% made up\n@RELATION two towns\n\n@ATTRIBUTE\t'size'\tREAL % metres\n"
    "@attribute \"town\" { 'Köln' , 'St Ives' }\n@attribute class{a,b}\n@DATA\n"
)
X = np.random.default_rng(0).integers(0, 3, (12, 4)) * 0.5
Y = np.arange(12) % 2
CSR = sparse.csr_array(X)


def zipped(**members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def written(save, *contents, **options):
    save(file := io.BytesIO(), *contents, **options)
    return file.getvalue()


def libsvm(x, y, zero_based=False):
    return written(lambda file: dump_svmlight_file(x, y, file, zero_based=zero_based))


def saved(content, name="DATA"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def prepared(source, **settings):
    settings = DataSettings(source, validation=0, test=0, normalize="none", **settings)
    return prepare(settings, Needs(target="required"))


def cells(source):
    table = read(source)
    return {name: table.written(name).tolist() for name in table.cells}


TABLES = {
    "records": json.dumps(RECORDS, indent=2),
    "columns": json.dumps(COLUMNS),
    "columns by index": json.dumps({name: dict(enumerate(column)) for name, column in COLUMNS.items()}),
    "records by index": json.dumps(dict(enumerate(RECORDS))),
    "names and rows": json.dumps({"columns": list(COLUMNS), "index": list(range(12)), "data": GRID}),
    "rows under a header": json.dumps([list(COLUMNS), *GRID]),
    "wrapped": json.dumps({"count": 12, "fields": [{"id": "size"}], "result": {"records": RECORDS}}),
    "wrapped columns": json.dumps({"units": {"size": "m"}, "version": 2, "daily": COLUMNS}),
    "after a page of facts": json.dumps([{"page": 1}, RECORDS]),
    "lines": LINES,
    "lines from Windows": LINES.replace("\n", "\r\n\r\n").encode("utf-16"),
    "gzipped lines": gzip.compress(LINES.encode("utf-8-sig")),
    "arff": ARFF + "".join(f"{size}, '{town}',{label}\r\n% a remark\n" for size, town, label in GRID),
    "sparse arff": ARFF + "".join(f"{{0 {s}, 1 '{t}'{', 2 b' if label == 'b' else ''}}}\n" for s, t, label in GRID),
    "zip": zipped(**{"d/t.CSV": CSV, "__MACOSX/d/._t.CSV": "x", "README": "Hi", "about.txt": "Towns", "d/": ""}),
    "zip with metadata": zipped(**{"API_1.csv": CSV, "Metadata_Country_API_1.csv": CSV * 2}),
    "zipped lines": zipped(**{"t.jsonl": LINES}),
    "bzip2": bz2.compress(CSV.encode()),
    "xz": lzma.compress(CSV.encode()),
    "gzipped parquet": gzip.compress(written(pl.DataFrame(RECORDS).write_parquet)),
}
MATRICES = {
    "libsvm": libsvm(X, Y),
    "libsvm from 0": libsvm(X, Y, zero_based=True),
    "libsvm, compressed, with remarks": bz2.compress(b"# made up\n" + libsvm(X, Y).replace(b"\n", b" # row\r\n")),
    "mat with a row of labels": written(savemat, {"X": X, "y": Y}, do_compression=True),
    "mat with a column of labels": written(savemat, {"fea": sparse.csc_array(X), "gnd": Y[:, None]}),
    "mat with a case in each column": written(savemat, {"inputs": X.T, "targets": np.eye(2)[Y].T}),
    "mat with other names": written(savemat, {"meas": X, "kind": Y.astype(str).astype(object), "n": 12}),
    "mat with a struct": written(savemat, {"set": {"X": X, "Y": Y}}),
    "sparse parts": written(
        np.savez,
        labels=Y,
        data=CSR.data,
        indices=CSR.indices,
        indptr=CSR.indptr,
        shape=CSR.shape,
    ),
}


@pytest.mark.parametrize("form", TABLES)
def test_a_table_in_any_format_trains_and_is_answered_as_its_csv_is(form):
    clean, dataset = prepared(saved(CSV, "clean.csv")), prepared(saved(TABLES[form]))
    assert cells("DATA") == cells(io.BytesIO(Path("DATA").read_bytes())) == cells("clean.csv")
    assert dataset.encoding.feature_names == clean.encoding.feature_names
    np.testing.assert_array_equal(clean.encoding.apply("DATA").x, clean.train.x)


@pytest.mark.parametrize("form", MATRICES)
def test_a_matrix_in_any_format_trains_and_is_answered(form):
    dataset = prepared(saved(MATRICES[form]))
    np.testing.assert_array_equal(dataset.train.x, X)
    np.testing.assert_array_equal(dataset.train.y, Y)
    np.testing.assert_array_equal(dataset.encoding.apply("DATA").x, X)


def test_nested_json_gives_a_column_for_each_value():
    records = [
        {"id": 2**60 + 1, "at": {"x": 1, "y": None}, "v": [1, 2.5], "tags": ["a"], "ok": True, "n": 1},
        {"id": 2, "at": None, "v": [3, 4], "tags": [], "ok": False, "n": "many", "late": "z"},
    ]
    assert cells(saved(json.dumps(records))) == {
        "id": [str(2**60 + 1), "2"],
        "at.x": ["1", ""],
        "at.y": ["", ""],
        "v.1": ["1", "3"],
        "v.2": ["2.5", "4"],
        "ok": ["True", "False"],
        "n": ["1", "many"],
        "late": ["", "z"],
    }
    assert "'tags'" in read("DATA").notes[0]


def test_one_json_object_is_one_new_row():
    dataset = prepared(saved(LINES))
    one = saved(json.dumps({**RECORDS[1], "tags": ["a", "b"]}), "one.json")
    np.testing.assert_array_equal(dataset.encoding.apply(one).x, dataset.train.x[1:2])


def test_arff_strings_dates_and_gaps():
    header = "@relation r\n@attribute 'it\\'s' string\n@attribute day date \"dd/MM/yyyy\"\n@attribute n integer\n"
    found = cells(saved(header + "@data\n'a, \\'b\\'',01/02/2024,2.5\n?,?,?\n"))
    assert found == {"it's": ["a, 'b'", ""], "day": ["2024-02-01", ""], "n": ["2.5", ""]}


@pytest.mark.parametrize("first", [0, 1])
def test_new_libsvm_rows_keep_the_features_of_training(first):
    encoding = prepared(saved(libsvm(X, Y, zero_based=first == 0))).encoding
    encoding = restore_encoding(*json.loads(json.dumps(dump_encoding(encoding))))
    assert encoding.apply(saved(f"{first + 1}:7\n", "new.txt")).x.tolist() == [[0, 7, 0, 0]]
    wider = encoding.apply(saved(f"1 {first + 2}:7 9:1\n0\n", "new.txt"))
    assert wider.x.tolist() == [[0, 0, 7, 0], [0, 0, 0, 0]]
    assert "did not have: 1." in wider.notes[0]
    assert prepared("DATA", test_source="new.txt").test.x.tolist() == wider.x.tolist()


def test_a_mat_file_with_a_test_part_or_with_columns():
    saved(written(savemat, {"Xtrain": X, "ytrain": Y, "Xtest": X[:3], "ytest": Y[:3]}))
    np.testing.assert_array_equal(prepared("DATA").test.x, X[:3])
    assert cells(saved(written(savemat, COLUMNS), "T.MAT")) == cells(saved(CSV))


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "dia", "dok", "lil"])
def test_a_sparse_matrix_in_memory_or_in_a_file(layout):
    matrix = sparse.csr_array(X).asformat(layout)
    np.testing.assert_array_equal(read((matrix, Y)).x, X)
    if layout not in ("dok", "lil"):
        np.testing.assert_array_equal(read(saved(written(sparse.save_npz, matrix))).x, X)


@pytest.mark.parametrize(
    ("content", "sequences"),
    [
        (">a\nAC..G-\n>b\nACtgGT\n", ["ACG-", "ACGT"]),
        ("#A3M#\n>a\nACG-\n>b\nACtgGT\n", ["ACG-", "ACGT"]),
        (">a\nAtCG\n>b\nACgG\n", ["ACG", "ACG"]),
        (">a\nac-t\n>b\nac-g\n", ["AC-T", "AC-G"]),
        (">a\nAC.T\n>b\nA.CT\n", ["AC-T", "A-CT"]),
        (">a\nacGT\n>b\nACGT\n", ["ACGT", "ACGT"]),
        (
            "# STOCKHOLM 1.0\n#=GF ID x\n#=GS a AC P1\n\na AC..\nb A-tg\n#=GR b SS ....\n\na\tG.\nb\tGT\n//\n",
            ["ACG-", "A-GT"],
        ),
        ("# STOCKHOLM 1.0\na A.-G\nb A.-G\n#=GC RF x.xx\n//\n", ["A-G", "A-G"]),
    ],
)
def test_inserts_are_left_out_of_an_alignment(content, sequences):
    data = read(saved(content))
    assert ["".join(row) for row in data.x] == sequences
    assert data.keys["name"].tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zipped(**{"a.csv": CSV, "b.csv": CSV}), "several files of data: a.csv, b.csv"),
        (zipped(**{"a.zip": TABLES["zip"]}), "inside another"),
        (zipped(), "is empty"),
        (LINES + '{"size": \n', "line 14: this is not valid JSON"),
        (json.dumps({"train": RECORDS, "test": RECORDS}), r"several lists.*'train' \(12\), 'test' \(12\)"),
        ("// Exported today\n" + LINES, "line 1: this is not valid JSON"),
        (f"```json\n{json.dumps(RECORDS)}\n```\n", "line 1: this is not valid JSON"),
        ('{"a": [1, 2, 3], "b": [1, 2]}', "do not make one table"),
        ("[" * 5000 + "1", "Cannot read"),
        (ARFF + "1,Köln,a\n2,5%\n", "line 9"),
        (ARFF + "1,Rome,a\n", "Rome.*line 8"),
        (ARFF + "tall,Köln,a\n", "'tall' is not a number, which size is.*line 8"),
        (ARFF + "{0 1, 2 b}\n{0 2", "no closing brace.*line 9"),
        (ARFF + "{0 1, 3 a}\n", "'3 a'.*line 8"),
        ("1 1:2 3:4\n0 2:1\n1 1:x\n", "as libsvm"),
        ("1,2 1:2 3:4\n", "several labels"),
        ("1 2000000000:1\n" * 900, "needs .* of memory"),
        (written(sparse.save_npz, sparse.coo_array((10**7, 10**7))), "needs .* of memory"),
        (written(np.savez, data=[1.0], indices=[10**6], indptr=[0, 1], shape=[1, 2]), "Cannot read"),
        (b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM" + bytes(400), "'-v7'"),
        (written(savemat, {"a": X, "b": X}), r"holds a \(12x4\), b \(12x4\)"),
        ("# STOCKHOLM 1.0\na AC\n//\n" * 2, "2 alignments"),
        ('<?xml version="1.0"?>\n<rows>\n<row a="1"/>\n</rows>\n', "XML"),
        ("<TABLE>\n<TR><TD>1, 2</TD></TR>\n</TABLE>\n", "HTML"),
        ("- size: 1\n  town: St Ives\n- size: 2\n  town: Bath\n", "YAML"),
        ("[server]\nname = the first one\nport = 80\n", "INI"),
        ("-- A dump\nCREATE TABLE t (a int);\nINSERT INTO t VALUES (1);\n", "SQL"),
        ("%%MatrixMarket matrix coordinate real general\n2 2 1\n1 1 5\n", "Matrix Market"),
        (b"SQLite format 3\0" + bytes(99), "database"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_what_cannot_be_read_gets_a_plain_message(content, message):
    with pytest.raises(InputError, match=message):
        read(saved(content))


def test_an_archive_is_measured_before_it_is_unpacked(monkeypatch):
    monkeypatch.setattr("reverie.engine.data.memory.available_memory", lambda: 1 << 20)
    monkeypatch.setattr(zipfile.ZipFile, "extract", None)
    with pytest.raises(InputError, match="Unpacking DATA needs"):
        read(saved(zipped(**{"a.csv": bytes(20 << 20)})))


@pytest.mark.parametrize(
    "content",
    [
        "[1] The first of the notes.\n[2] And one more\nNo more\n",
        "[Enter the king]\nWhat news is there?\nNone\n",
        "Alice: are you there?\nBob: yes\nAlice: good to hear it\n",
        "<3 you all\nso much it hurts\nreally\n",
        "[id],[size]\n1,2\n3,4\n5,6\n",
        "<date>,<open>\n1,2\n3,4\n5,6\n",
        "1 12:30\n2 13:45\n3 9:00\n",
    ],
)
def test_text_that_only_resembles_a_format_is_read_as_it_was(content):
    assert len(cells(saved(content)).popitem()[1]) == 3


def test_a_model_of_characters_takes_zipped_text_and_no_records():
    prose = "It rained.\n\n  We stayed in, and read.\n" * 3
    settings, needs = DataSettings("DATA", validation=0, test=0), Needs(layout="text")
    saved(zipped(**{"book.txt": prose}))
    assert prepare(settings, needs).rows == len(prose)
    saved(LINES)
    with pytest.raises(InputError, match="is not text"):
        prepare(settings, needs)


@pytest.mark.parametrize("padding", ["", ",,,,"])
def test_facts_above_a_header_of_years(padding):
    preamble = f'"Source","Indicators",{padding}\n\n"Updated","2024-01-25",{padding}\n\n'
    rows = "".join(f'"Land {n}","L{n}","{100 * n}","{100 * n + 1}","{100 * n + 2}","",\n' for n in range(1, 31))
    table = read(saved(preamble + '"Country","Code","2019","2020","2021","2022",\n' + rows, "a.csv"))
    assert (list(table.cells), len(table)) == (["Country", "Code", "2019", "2020", "2021", "2022"], 30)


MESSAGES = [f"{['fine', 'junk'][n % 2]}\tcall me at home on day {n} please" for n in range(20)]


@pytest.mark.parametrize(
    ("lines", "header"),
    [
        (MESSAGES, "label\tthe text of the message"),
        ([f"img_{n}.png\t{['cat', 'dog'][n % 2]}" for n in range(20)], "file\tkind"),
        ([f"it is day {n} of them\tc'est le jour {n} de tous" for n in range(20)], "en\tfr"),
        (["red\t?\tx", *(f"{['red', 'tan'][n % 2]}\t{n}\t{'xy'[n % 2]}" for n in range(19))], "colour\t\tkind"),
    ],
)
def test_a_table_of_words_keeps_its_first_row_unless_it_is_a_header(lines, header):
    assert len(read(saved("\n".join(lines), "a.tsv"))) == 20
    assert len(read(saved("\n".join([header, *lines]), "a.tsv"))) == 20


def test_new_data_for_a_run_without_a_header_keeps_its_first_row():
    encoding = prepared(saved("\n".join(MESSAGES), "a.tsv"), target="1").encoding
    for lines in (MESSAGES[:1], MESSAGES[:2], ["call me", "at home"]):
        assert len(encoding.apply(saved("\n".join(lines), "new.tsv")).x) == len(lines)


def test_every_page_of_a_tiff_is_a_picture(tmp_path):
    pages = [Image.new("L", (4, 4), shade) for shade in (0, 100, 200)]
    for folder, count in (("train/a", 3), ("train/b", 1), ("test/a", 2)):
        (tmp_path / folder).mkdir(parents=True)
        pages[0].save(tmp_path / folder / "1.TIF", save_all=True, append_images=pages[1:count])
    assert read(saved((tmp_path / "train/a/1.TIF").read_bytes())).x[:, 0, 0].tolist() == [0, 100, 200]
    data = read(tmp_path)
    assert (data.y.tolist(), data.test_rows) == (list("aaabaa"), 2)
    assert data.keys["file"][2:4].tolist() == ["train/a/1.TIF, page 3", "train/b/1.TIF"]


def test_a_zip_of_pictures_is_read_as_their_folder():
    picture = written(Image.new("L", (4, 4)).save, "PNG")
    assert read(saved(zipped(**{"p/cat/1.png": picture, "p/dog/1.png": picture}))).y.tolist() == ["cat", "dog"]


def test_durations_in_a_workbook_are_seconds_and_times_of_day_are_not():
    hours = {"[h]:mm:ss": [0.5, 2], "[h]:mm": [26.5, 9000], "mm:ss": [0.25, 0.01], "h:mm": [3, 30], "hh:mm": [0.5, 14]}
    with xlsxwriter.Workbook("book.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["short", "long", "lap", "total", "start"])
        for place, (form, values) in enumerate(hours.items()):
            sheet.write_column(1, place, np.array(values) / 24, book.add_format({"num_format": form}))
    assert cells("book.xlsx") == {
        "short": ["1800", "7200"],
        "long": ["95400", "32400000"],
        "lap": ["900", "36"],
        "total": ["10800", "108000"],
        "start": ["00:30:00", "14:00:00"],
    }
