"""Named sets. Downloads are tried only against a server on loopback."""

import gzip
import hashlib
import io
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from reverie.engine.data import prepare
from reverie.engine.data.read import download, named
from reverie.engine.data.read.download import Remote, fetch
from reverie.engine.errors import InputError
from reverie.engine.settings.data import DataSettings, Needs

CONTENT = b"userId,movieId,rating\n1,2,3.5\n2,2,4.0\n"
SHA256 = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves `tmp_path`, and keeps the cache there too."""
    monkeypatch.setattr(download, "user_cache_path", lambda _: tmp_path / "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("REVERIE_DATA", raising=False)
    (tmp_path / "good.gz").write_bytes(gzip.compress(CONTENT))
    (tmp_path / "wrong.gz").write_bytes(gzip.compress(b"something else"))
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        yield lambda *names: [Remote("f.csv", SHA256, [f"http://127.0.0.1:{http.server_port}/{n}" for n in names])]
        http.shutdown()


def test_a_download_tries_each_mirror_reports_progress_and_is_cached(server, tmp_path):
    reports = []
    assert fetch("set", server("absent.gz", "wrong.gz", "good.gz"), lambda *report: reports.append(report)) == [CONTENT]
    assert reports[-1] == ("Downloading f.csv", 1.0)
    assert fetch("set", server("absent.gz")) == [CONTENT]
    (tmp_path / "cache/set/f.csv").write_text("damaged")
    assert fetch("set", server("good.gz")) == [CONTENT]


@pytest.mark.parametrize(("name", "reason"), [("wrong.gz", "wrong checksum"), ("absent.gz", "not found")])
def test_a_failed_download_says_where_to_put_the_files(server, tmp_path, name, reason):
    with pytest.raises(InputError, match=rf"{reason}\. Put f\.csv .*cache.set"):
        fetch("set", server(name))
    assert not (tmp_path / "cache").exists()


def test_the_users_folder_comes_first_and_is_checked(server, tmp_path, monkeypatch):
    monkeypatch.setenv("REVERIE_DATA", str(tmp_path))
    (tmp_path / "set").mkdir()
    (tmp_path / "good.gz").rename(tmp_path / "set/f.csv.gz")
    assert fetch("set", server("absent.gz")) == [CONTENT]
    (tmp_path / "set/f.csv").write_text("damaged")
    with pytest.raises(InputError, match="checksum is wrong"):
        fetch("set", server("absent.gz"))


def test_a_zipped_table(server, tmp_path, monkeypatch):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("ml/f.csv", CONTENT)
    (tmp_path / "ml.zip").write_bytes(packed.getvalue())
    monkeypatch.setitem(named.DOWNLOADS, "movielens-small", server("ml.zip"))
    assert named.load_named("movielens-small").data.written("rating").tolist() == ["3.5", "4"]


@pytest.mark.parametrize(
    ("name", "sizes", "features", "classes"),
    [
        ("digits", [9000, 1000, 2000], 784, 10),
        ("digits8", [1437, 180, 180], 64, 10),
        ("penguins", [276, 34, 34], 14, 3),
        ("sunspots", [247, 31, 31], 1, 0),
        *((name, [800, 100, 100], 2, 2) for name in ("xor", "spirals", "moons", "circles")),
        ("blobs", [800, 100, 100], 2, 3),
        ("ring", [6400, 800, 800], 2, 8),
    ],
)
def test_named_sets(name, sizes, features, classes):
    dataset = prepare(DataSettings(name), Needs(target="required"))
    assert [len(part) for part in dataset.splits().values()] == sizes
    assert (dataset.encoding.features, len(dataset.encoding.classes)) == (features, classes)
