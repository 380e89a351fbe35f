import pytest

from reverie.engine.interactive.reproduce import spell_value
from reverie.engine.settings import PresetInfo, catalogue, resolve
from reverie.engine.settings.search import search


def found(query):
    return [info.name for info in search(catalogue(), query)]


@pytest.mark.parametrize(
    ("query", "preset"),
    [
        ("gradient descent", "linear"),
        ("early stopping", "lesson/overfitting"),
        ("relu", "mlp"),
        ("rprop", "mlp"),
        ("unlearning", "hopfield"),
        ("collaborative", "rbm-ratings"),
        ("back propagation", "mlp"),
        ("K Means", "kmeans"),
        ("auto-encoder", "autoencoder"),
        ("hopfield networks", "hopfield"),
        ("patte", "boltzmann"),
    ],
)
def test_a_term_finds_a_preset_that_shows_it(query, preset):
    assert preset in found(query)


@pytest.mark.parametrize(
    ("british", "american"),
    [
        ("regularisation", "regularization"),
        ("nearest neighbours", "nearest neighbor"),
        ("factorisation", "factorization"),
        ("centre", "center"),
    ],
)
def test_both_spellings_find_the_same(british, american):
    assert set(found(british)) == set(found(american)) != set()


def test_a_lecture_is_found_by_its_number_alone():
    infos = [PresetInfo(name=f"net-{n}", lecture=n, summary="3 units") for n in (1, 3, 13, 0)]
    for query in ("lecture 3", "Lecture3", "lec 3b", "units lecture 3"):
        assert [info.lecture for info in search(infos, query)] == [3]
    assert not search(infos, "lecture 3 gates")


def test_a_name_comes_first_and_the_middle_of_a_word_is_no_match():
    assert [found(name)[0] for name in ("rbm", "gan", "xor")] == ["rbm", "gan", "lesson/xor"]
    assert not search([PresetInfo(name="a", about="It began.")], "gan")


def test_a_zero_that_is_no_quantity_is_shown_and_typed_as_a_word():
    settings = resolve("hopfield", {"model.patterns": "all", "run.seed": 0})
    fields = settings.fields()
    assert settings.model.patterns == 0
    assert [spell_value(fields[key], 0) for key in ("model.patterns", "run.seed")] == ["all", "0"]
