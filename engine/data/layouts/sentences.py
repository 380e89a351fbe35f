"""Lines of words. A row is a word with a full context on its line: x [rows, context] and y [rows] are word numbers."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.caveats import Caveat
from reverie.engine.data.dataset import Dataset, Encoding, Split, require_within
from reverie.engine.data.hashing import fingerprint
from reverie.engine.data.read.sources import Sources
from reverie.engine.data.read.tokens import Tokens, read_tokens
from reverie.engine.data.seen import SeenRows
from reverie.engine.data.split.earlier import without_seen
from reverie.engine.data.split.holdout import held_out, take
from reverie.engine.data.split.indices import split
from reverie.engine.data.split.passages import Passages
from reverie.engine.data.split.separate import with_separate
from reverie.engine.data.wording import listed
from reverie.engine.errors import InputError
from reverie.engine.settings.data import DataSettings, Needs
from reverie.engine.stored import stored

UNKNOWN = "<unk>"
"""The last word of every vocabulary, which stands for all that are not in it."""
_FEWEST_WORDS = 50
_MOST_OPENINGS = 2000


@stored("vocabulary rare openings endings")
@dataclass(eq=False)
class SentenceEncoding(Encoding):
    layout = "sentences"
    is_prose = True
    mean_row = "each word by its frequency"

    vocabulary: list[str]
    """The commonest first."""
    rare: int
    """How many different words `UNKNOWN` stands for: those of the training split, and one more for any new word."""
    openings: Array
    """[lines, context]: the first words of some training lines."""
    endings: Array
    """[vocabulary]: how often each word is the last of its line."""

    def __post_init__(self) -> None:
        self.inputs = "states"
        self.features = self.context = self.openings.shape[1]
        self.unknown = len(self.vocabulary) - 1
        self.columns = {}
        require_within("openings", self.openings, 0, len(self.vocabulary))

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.vocabulary)}

    def numbers(self, tokens: Tokens) -> Array:
        numbers: Array = np.array([self._numbers.get(word, self.unknown) for word in tokens.names], np.int64)
        return numbers[tokens.codes]

    def unknown_notes(self, tokens: Tokens) -> tuple[str, ...]:
        unknown = [word for word in tokens.names if word not in self._numbers]
        note = f"Words outside the vocabulary are read as {UNKNOWN}: {listed([repr(word) for word in unknown], 5)}."
        return (note,) if unknown else ()

    def short_notes(self, tokens: Tokens) -> tuple[str, ...]:
        """For lines that are to be continued."""
        if not len(tokens.codes) or (tokens.positions[tokens.is_last] + 1 >= self.context).all():
            return ()
        note = f"The net learned from {self.context} words of context. Where there are fewer, it guesses poorly."
        return (Caveat(note),)

    def encode(self, tokens: Tokens) -> Split:
        places = _with_context(tokens, self.context)
        numbers = self.numbers(tokens)
        return Split(numbers[places[:, None] + np.arange(-self.context, 0)], numbers[places])

    def apply(self, source: Any) -> Split:
        tokens = read_tokens(source)
        places = _with_context(tokens, self.context)
        keys = {"line": tokens.lines[places] + 1, "word": tokens.words(places)}
        return replace(self.encode(tokens), keys=keys, notes=self.unknown_notes(tokens))

    def prompt(self, text: str) -> Split:
        tokens = read_tokens([text])
        return Split(self.numbers(tokens), notes=(*self.unknown_notes(tokens), *self.short_notes(tokens)))

    def labels(self) -> dict[str, Array]:
        return {"vocabulary": np.array(self.vocabulary)}

    def row_hashes(self, source: Any, needs: Needs) -> Array:
        tokens = read_tokens(source)
        hashes: Array = Passages(tokens, _with_context(tokens, self.context)).row_hashes
        return hashes

    def restore_inputs(self, x: Array) -> Array:
        """A string for each row of numbers, in which -1 is no word."""
        return np.array([" ".join(self.vocabulary[number] for number in row if number >= 0) for row in x.tolist()])

    def restore_target(self, y: Array) -> Array:
        words: Array = np.array(self.vocabulary, object)[y]
        return words


def prepare(
    settings: DataSettings, needs: Needs, dtype: str, sources: Sources, stored: SentenceEncoding | None
) -> Dataset:
    for key in ("target", "roles", "weight", "picture", "group"):
        if getattr(settings, key):
            raise InputError(f"data.{key} does not apply to plain text.")
    tokens = read_tokens(sources.data)
    places = _with_context(tokens, needs.context)
    passages = Passages(tokens, places)
    groups = passages.groups(settings.split)
    indices = split(
        len(places), settings, own_test=sources.test is not None, in_order=settings.split == "time", groups=groups
    )
    (train, validation, test), moved = without_seen(indices, passages.row_hashes, sources.seen_earlier, groups)

    earlier = cast(SentenceEncoding, sources.origin.encoding) if sources.origin else None
    encoding = stored or _fit(tokens, places[train], needs.context, settings.vocabulary, earlier)
    whole = encoding.encode(tokens)
    sources_hashes = [fingerprint([*tokens.contents(), needs.context])]
    separate = {}
    for name, source in {"validation": sources.validation, "test": sources.test}.items():
        if source is not None:
            given = read_tokens(source)
            sources_hashes.append(fingerprint([*given.contents(), needs.context]))
            hashes = Passages(given, _with_context(given, needs.context)).row_hashes
            separate[name] = replace(encoding.encode(given), identity=sources_hashes[-1]), hashes
    seen = SeenRows.of(passages.row_hashes, passages.match_probability, train, validation)
    data = Dataset(
        train=take(whole, train),
        validation=held_out(whole, validation, sources_hashes[0]),
        test=held_out(whole, test, sources_hashes[0]),
        encoding=encoding,
        rows=len(places),
        fingerprint=fingerprint(sources_hashes),
        notes=(*_describe(tokens, whole, encoding), *moved),
        split="time" if settings.split == "time" else "group",
        seen=seen.including(sources.seen_earlier),
    )
    return with_separate(data, separate, settings, passages.row_hashes[test])


def _with_context(tokens: Tokens, context: int) -> Array:
    """The places of the words that have this many before them on their line."""
    places = np.flatnonzero(tokens.positions >= context)
    if not len(places):
        raise InputError(f"No line of the text has more than {context} words, so none has a word with a full context.")
    return places


def _fit(tokens: Tokens, train: Array, context: int, size: int, earlier: SentenceEncoding | None) -> SentenceEncoding:
    """`train` holds the places of the training split's words. A run that starts from another keeps its vocabulary."""
    openings = train[tokens.positions[train] == context, None] + np.arange(-context, 0)
    if not len(openings):  # The text is one long line, whose start was held out.
        openings = train[:1, None] + np.arange(-context, 0)
    counts = np.bincount(tokens.codes[np.append(train, openings)], minlength=len(tokens.names))
    # The words that occur once teach the model how likely a new word is, unless the text is tiny.
    least = 2 if np.count_nonzero(counts > 1) >= _FEWEST_WORDS else 1
    common = (tokens.names[code] for code in np.argsort(-counts, kind="stable") if counts[code] >= least)
    vocabulary = earlier.vocabulary if earlier else [*[word for word in common if word != UNKNOWN][:size], UNKNOWN]
    rare = len({tokens.names[code] for code in np.flatnonzero(counts)} - set(vocabulary)) + 1

    encoding = SentenceEncoding(vocabulary, rare, np.zeros_like(openings), np.zeros(len(vocabulary)))
    numbers = encoding.numbers(tokens)
    ended = np.bincount(numbers[train], tokens.is_last[train], len(vocabulary))
    occurred = np.bincount(numbers[train], minlength=len(vocabulary))
    openings = numbers[openings]
    is_known = (openings != encoding.unknown).all(1)
    openings = openings[is_known] if is_known.any() else openings
    some = np.random.default_rng(0).permutation(len(openings))[:_MOST_OPENINGS]
    return replace(encoding, openings=openings[some], endings=ended / occurred.clip(1))


def _describe(tokens: Tokens, whole: Split, encoding: SentenceEncoding) -> list[str]:
    notes = [
        *tokens.notes,
        f"{len(tokens.codes):,} words and marks on {np.count_nonzero(tokens.is_last):,} lines, "
        f"{len(tokens.names):,} of them different. {len(whole):,} have {encoding.context} before them on their line.",
    ]
    if share := float(np.mean(whole.y == encoding.unknown)):
        note = (
            f"The vocabulary is {encoding.unknown:,} words. The others, {share:.1%} of the text, are all read as "
            f"{UNKNOWN}: they are too rare, or beyond data.vocabulary."
        )
        notes.append(Caveat(note) if share > 0.25 else note)
    return notes
