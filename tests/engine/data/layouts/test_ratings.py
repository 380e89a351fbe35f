from pathlib import Path

import numpy as np
import pytest

from reverie.engine.data import dump_encoding, prepare, restore_encoding
from reverie.engine.errors import InputError
from reverie.engine.settings.data import DataSettings, Needs

ROWS = [(user, 10 * item, 1 + (user * item % 8) / 2) for user in range(1, 7) for item in range(1, 6)]


def load(source, **settings):
    if isinstance(source, str):
        Path("ratings.csv").write_text(source)
        source = "ratings.csv"
    settings = DataSettings(**{"validation": 0, "test": 0} | settings)
    return prepare(settings, Needs(target="required", layout="ratings"), source=source)


def written(header, line):
    return "\n".join([*filter(None, [header]), *(line.format(*row, n=n) for n, row in enumerate(ROWS))]) + "\n"


def triples(data):
    users, items = data.encoding.restore_inputs(data.train.x).values()
    return list(
        zip(map(float, users), map(int, items), data.encoding.restore_target(data.train.y).round(4), strict=True)
    )


@pytest.mark.parametrize(
    "source",
    [
        written("userId,movieId,rating,timestamp", "{0},{1},{2},9649827{n:02}"),
        written("Rating,Product ID,Customer ID", "{2},{1},{0}"),
        written(",who,what,liking", "{n},{0},{1},{2}"),
        written("", "{0}\t{1}\t{2}\t8812509{n:02}"),
        written("user;item;rating", "{0};{1};{2}").replace(".", ","),
        written("user,item,rating", "{0}.0, {1} ,{2}"),
        written("", "{0}::{1}::{2}::8812509{n:02}"),
        np.array(ROWS),
        (np.array(ROWS)[:, :2].astype(int), np.array(ROWS)[:, 2]),
    ],
    ids=range(9),
)
def test_files_as_people_save_them_read_alike(source):
    assert triples(load(source)) == ROWS


@pytest.mark.parametrize(
    "source",
    [
        written("user,item", "{0},{1}"),
        written("user,item,bought", "{0},{1},1"),
        written("user,item,rating", "{0},{1},1"),
        written("user_id,item_id,timestamp", "{0},{1},17015457{n:02}"),
        written("Click time;Visitor;SKU", "2024-01-01 10:{n:02};{0};{1}"),
        written("who,what,when", "{0},{1},2024-01-{n:02}"),
        written("order_id,customer_id,product_id,price,created_at", "{n},{0},{1},{2},2024-01-01"),
        written("", "{0}\t{1}\t17015457{n:02}000"),
        np.array(ROWS)[:, :2],
        written("customer_id,product_id,age", "{0},{1},3{0}"),
        written("customer_id,product_id,year,sex", "{0},{1},19{1},s{0}"),
        written("customer_id,product_id,total", "{0},{1},{2}"),
        written("invoice_no,customer_id,product_id,paid by,points", "{n},{0},{1},card,{2}"),
        written("transaction_id,kunde,product_id", "{n},{0},{1}"),
        written("customer_type,client_no,product_category_name,product_code", "t{0},{0},c,{1}"),
    ],
    ids=range(15),
)
def test_logs_with_no_rating_give_their_pairs(source):
    data = load(source)
    assert not data.encoding.rated
    assert triples(data) == [(user, item, 1) for user, item, _ in ROWS]


def test_repeats_and_counts_add_up_alike():
    repeated = load(written("user,item", "{0},{1}") + "6,50\n" * 6)
    counted = load(written("user,item,play_count", "{0},{1},1") + "6,50,4\n6,50,2\n2,999,0\n")
    assert triples(repeated) == triples(counted) and triples(counted)[-1] == (6, 50, 3)


def test_counts_are_known_by_their_long_tail_unless_they_are_the_target():
    text = written("user,item,heard", "{0},{1},1{n}") + "7,10,5000\n"
    assert not load(text).encoding.rated
    assert load(text, target="heard").encoding.rated


def test_unclear_columns_are_refused_until_they_are_named():
    text = written("a,b,c,d,e", "{n},{0},{1},7,{2}")
    with pytest.raises(InputError, match="not clear which"):
        load(text)
    assert triples(load(text, target="e", roles={"b": "category", "c": "category"})) == ROWS


def test_missing_values_and_replaced_ratings_are_left_out_and_counted():
    data = load(written("user,item,rating", "{0},{1},{2}") + "1,10,5\n2,,3\n7,10,\n")
    assert triples(data) == [*ROWS[1:], (1, 10, 5)]
    assert sum(note.endswith((": 2.", ": 1.")) for note in data.notes) == 2


def test_a_missing_code_applies_to_ratings_and_not_to_ids():
    data = load("user,item,rating\n0,0,4\n0,1,0\n1,0,2\n1,1,5\n", missing=("0",))
    assert triples(data) == [(0, 0, 4), (1, 0, 2), (1, 1, 5)]


def test_new_rows_keep_their_order_and_strangers_get_the_spare_number():
    encoding = restore_encoding(*dump_encoding(load(written("user,item,rating", "{0},{1},{2}")).encoding))
    Path("pairs.csv").write_text("item,user\n20,3\n999,1\n10,nobody\n")
    part = encoding.apply("pairs.csv")
    assert part.x.tolist() == [[2, 1], [0, 5], [6, 0]] and part.y is None
    assert list(part.keys["item"]) == ["20", "999", "10"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (written("user,item,rating", "{0},{1},0"), "nothing to learn"),
        (written("user,item,rating", "{0},{1},good"), "not a number"),
        (written("user,item,verdict", "{0},{1},dislike"), "not a number.*data.roles.verdict=ignored"),
        (written("sex,smoker,age", "1,0,{n}"), "do not look like users and items"),
        (np.zeros((5, 9)), "rows of user, item and rating"),
    ],
    ids=range(5),
)
def test_other_data_is_refused(source, message):
    with pytest.raises(InputError, match=message):
        load(source)


def test_ratings_too_large_to_square_are_refused():
    table = {"user": np.arange(40) // 5, "item": np.arange(40) % 5, "rating": np.linspace(-1, 1, 40) * 1e300}
    with pytest.raises(InputError, match="too large to square"):
        prepare(DataSettings(), Needs(layout="ratings"), source=table)
