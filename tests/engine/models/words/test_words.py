import math
from pathlib import Path

import numpy as np
import pytest
import torch

from reverie.engine import InputError, ReverieWarning, train
from reverie.engine.data import prepare
from reverie.engine.data.generators.families import facts
from reverie.engine.data.read.tokens import read_tokens
from reverie.engine.settings import DataSettings, Needs

pytestmark = pytest.mark.filterwarnings("ignore::reverie.engine.ReverieWarning")
ANIMALS, VERBS, FOODS = ["cat", "dog", "fox", "hen"], ["eats", "likes"], ["rice", "corn", "figs", "jam", "oats"]
SMALL = {"model.dimensions": 4, "model.hidden": [16], "model.context": 2}


def grammar(count):
    rng = np.random.default_rng(0)
    return [f"The {rng.choice(ANIMALS)} {rng.choice(VERBS)} {rng.choice(FOODS)}." for _ in range(count)]


def prepared(lines, **settings):
    return prepare(DataSettings(**settings), Needs(layout="sentences", context=3), source=lines)


def random_lines(count, length, words=1000):
    return [
        " ".join(f"w{word}" for word in line) for line in np.random.default_rng(0).integers(0, words, (count, length))
    ]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = SMALL | {"data.split": "random", "train.weight_decay": 1e-3}
    return train("word-embeddings", grammar(3000), settings=settings, out=tmp_path_factory.mktemp("words") / "run")


def test_the_loss_reaches_the_entropy_of_the_grammar(run):
    assert run.metrics["test"]["loss"] == pytest.approx(math.log(len(VERBS) * len(FOODS)) / 3, abs=0.02)
    assert run.score(["the hen likes jam ."]).sum() == pytest.approx(-math.log(10), abs=0.2)


def test_a_new_word_is_never_ruled_out():
    settings = SMALL | {"train.weight_decay": 0, "train.learning_rate": 0.1, "data.hold_out": False}
    trained = train("word-embeddings", grammar(100), settings=settings)
    assert trained.score(["the hen sings"]) == pytest.approx([-math.log(301)])


def test_words_that_are_used_alike_are_nearest(run):
    assert set(run.similar("Cat", 3)[0]) == {"dog", "fox", "hen"}
    assert run.similar(["eats", "zebra"], 1).tolist() == [["likes"], [""]]
    exported = run.export()
    assert (run.encode("fox")[0] == exported["vectors"][exported["vocabulary"] == "fox"]).all()
    with pytest.raises(InputError, match="Did you mean 'corn'"):
        run.similar("corns")


def test_it_writes_sentences_of_the_grammar_and_continues_a_prompt(run):
    sentences = {line.lower().replace(".", " .") for line in grammar(1000)}
    assert np.isin(run.sample(200), list(sentences)).mean() > 0.9
    continued = run.sample(20, prompt="The hen", temperature=0.3)
    assert set(continued) <= {sentence for sentence in sentences if sentence.startswith("the hen")}


def test_it_predicts_the_word_after_each_line(run):
    found = run.predict_columns(["The hen likes jam", "", "A zebra and the fox"])
    assert found["prediction"][:2].tolist() == [".", ""] and found["prediction"][2] in VERBS
    assert found["probability"] == pytest.approx([1, np.nan, 0.5], abs=0.06, nan_ok=True)
    assert run.predict("well... " * 60 + "the cat eats figs").tolist() == ["."]


def test_too_short_a_context_gets_a_caveat(run, recwarn):
    run.predict(["the hen"])
    assert not [each for each in recwarn if "words of context" in str(each.message)]
    with pytest.warns(ReverieWarning, match="2 words of context"):
        run.predict(["the hen", "the"])
    with pytest.warns(ReverieWarning, match="2 words of context"):
        run.sample(1, prompt="the")


def test_the_gradient_is_that_of_the_same_net_in_torch():
    settings = SMALL | {"model.dropout": 0, "train.epochs": 1}
    trained = train("word-embeddings", grammar(50), settings=settings)
    trained.attach_data()
    model, rows = trained.model, trained.model.data["train"]
    own = {name: values[0].clone().requires_grad_() for name, values in model.weights.values.items()}
    x = torch.nn.functional.embedding(rows.x, own["vectors"]).flatten(1)
    z = (x @ own["layer1.weights"] + own["layer1.bias"]).relu() @ own["layer2.weights"] + own["layer2.bias"]
    torch.nn.functional.cross_entropy(z, rows.y).backward()
    list(model.learn(rows.map(model.replicate)))
    for name, values in own.items():
        torch.testing.assert_close(model.weights.grad[name][0], values.grad)


def test_prose_is_cut_into_the_words_of_a_text_that_is_cut_already():
    tokens = read_tokens(["“Mr. Ö’Neil’s well-known cat,” she SAID--for $3.50...", "", "it 's हिन्दी"])
    expected = "“ mr. ö'neil's well-known cat , ” she said -- for $ 3.50 ... it 's हिन्दी"
    assert tokens.words(slice(None)).tolist() == expected.split()
    assert tokens.lines[-1] == 2


def test_a_table_gives_its_column_of_sentences():
    Path("posts.csv").write_text('id,text,topic\n1,"Well, it is\nlate.",a b\n2,,c\n3,Go home now,d\n')
    tokens = read_tokens("posts.csv")
    assert " ".join(tokens.words(slice(None))) == "well , it is late . go home now"
    assert tokens.lines.tolist() == [0] * 6 + [2] * 3
    with pytest.raises(InputError, match="no column"):
        read_tokens({"height": [1.5, 2.0], "kind": ["oak", "elm"]})


def test_a_smaller_vocabulary_does_not_flatter_the_loss():
    settings = SMALL | {"data.vocabulary": 10, "train.epochs": 2}
    loss = train("word-embeddings", random_lines(500, 10, 200), settings=settings).metrics["test"]["loss"]
    assert loss == pytest.approx(math.log(200), abs=0.1)


def test_no_context_crosses_a_line_and_copies_stay_in_one_split():
    data = prepared(random_lines(200, 6) * 2)
    assert data.rows == 400 * 3
    assert set(data.test.index % 600).isdisjoint(data.train.index % 600)


def test_a_short_sentence_that_recurs_by_chance_is_in_every_split():
    data = prepared(["i do not know"] * 100 + random_lines(300, 8))
    assert (data.test.index < 100).any() and (data.train.index < 100).any()


def test_a_text_on_one_line_is_held_out_in_passages():
    data = prepared(random_lines(1, 3000))
    assert data.rows == 2997 and 200 <= len(data.test) <= 400


def test_trained_lines_are_not_taken_for_test_lines():
    lines = random_lines(120, 6, 60)
    trained = train("word-embeddings", lines[:100], settings=SMALL | {"train.epochs": 1, "data.hold_out": False})
    assert trained.evaluate(lines[80:]).trained_rows == 20 * 4


def test_tiny_texts():
    assert train("word-embeddings", ["To be, or not."]).sample(1, temperature=0)[0] == "to be , or not ."
    Path("empty.txt").write_text("\n")
    for short in (["a list", "of short lines"], "empty.txt"):
        with pytest.raises(InputError, match=r"more than 3 words|empty"):
            train("word-embeddings", short)


def test_the_family_trees_have_the_facts_of_the_paper():
    assert len({fact.rpartition(" ")[0] for fact in facts()}) == 104
    assert {"colin aunt jennifer", "colin aunt margaret", "sophia father marco"} <= set(facts())
