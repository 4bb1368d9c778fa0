"""What the name of a column suggests, and when two spellings mean one class."""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


LOG_PROBABILITY = _set("logprob logprobs logp loglikelihood loglikelihoods resps")
LOGIT = LOG_PROBABILITY | _set("logit logits logodds")
PROBABILITY = _set("p pr prob probs proba probas probability probabilities softmax posterior phat")
PROBABILITY |= _set("risk chance likelihood pyx")
CONFIDENCE = _set("confidence confidences conf certainty")
PREDICTED = _set("pred preds predicted predict prediction predictions ypred hat yhat guess argmax")
PREDICTED |= {"scored"}
OUTPUT = PREDICTED | _set("estimate forecast output outputs")
SCORE = LOGIT | PROBABILITY | CONFIDENCE | OUTPUT | _set("score scores")
SURELY_SCORE = LOGIT | PROBABILITY | CONFIDENCE
TRUTH = _set("true truth ytrue groundtruth gt gold actual observed obs")
OUTCOME = TRUTH | _set("label labels y target targets outcome outcomes")
LABEL = OUTCOME | _set("class classes category result answer reference expected")
# These may stand beside a word for the labels without changing what it says.
NEUTRAL = _set("ground id ids idx index name text value test val valid validation dev")
CORRECT = _set("correct correctness iscorrect hit right")
SUMMARY = _set("max min mean sum total top entropy margin std true")
IDENTIFIER = _set("id ids guid uuid idx index row rownames unnamed fold")
PERCENT = _set("% pct percent percentage")
KNOWN = SCORE | LABEL | CORRECT
MISSING = _set("na n/a nan null none ? - #n/a <na>") | {""}
UNLABELLED = MISSING | _set("0.5 0,5 -100")

_YES = {1, *_set("true t yes y positive pos correct right wahr vrai ja oui")}
_NO = {0, -1, *_set("false f no n negative neg incorrect wrong falsch faux nein non")}
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?")
# Between digits a separator counts: 1-2 is not 12.
_SEPARATOR = re.compile(r"(?<=[^\W\d_])[\s_.-]+(?=[^\W_])|(?<=\d)[\s_.-]+(?=[^\W\d_])")
_PIECE = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+|.", re.DOTALL)
_LOG = re.compile(r"log[\W_]*(odds|p)(?:r|robs?|roba\w*)?(?![a-z])", re.IGNORECASE)
_MOST_AFFIX_PIECES = 10


def spelling(value: str) -> str:
    """Drop outer spaces, and the apostrophe that keeps a spreadsheet from seeing a formula."""
    text = unicodedata.normalize("NFC", value).strip().strip("\0\ufeff")
    return text[1:] if re.match("'[-+=@]", text) else text


@functools.lru_cache(maxsize=1 << 16)
def key(name: str) -> Hashable:
    """Return a value that is equal for "Big cat" and "big_cat", and for "1" and "1.0"."""
    text = " ".join(unicodedata.normalize("NFKC", spelling(name)).casefold().split())
    if re.fullmatch(r"[-+]?\d{1,100}", text):
        return int(text)
    if _NUMBER.fullmatch(text):
        number = float(text.replace(",", "."))
        return int(number) if number.is_integer() else number
    return _SEPARATOR.sub("", text)


def whole_numbers(names: Iterable[str]) -> list[int]:
    """Return the names as numbers, or nothing unless all of them are whole numbers."""
    keys = [key(name) for name in names]
    numbers = [number for number in keys if isinstance(number, int)]
    return numbers if len(numbers) == len(keys) else []


def counts_from(names: Sequence[str]) -> int | None:
    """Return 0 or 1 if the names only number the classes from there, in order."""
    numbers = whole_numbers(names)
    return next((n for n in (0, 1) if names and numbers == [*range(n, n + len(names))]), None)


def polarity(name: str) -> bool | None:
    """Return whether a name says yes or no, if it says either."""
    return True if key(name) in _YES else False if key(name) in _NO else None


def indices(names: Sequence[str], classes: Sequence[str]) -> list[int | None]:
    """Return each name's index among the classes. Case counts only where the classes need it."""
    exact = {spelling(name): index for index, name in enumerate(classes)}
    counts = Counter(map(key, classes))
    loose = {key(name): index for index, name in enumerate(classes) if counts[key(name)] == 1}
    sides = [polarity(name) for name in classes]
    if sides in ([False, True], [True, False]):
        for name in names:  # Yes may stand for 1, but -1 may not stand for 0.
            if polarity(name) is not None and not whole_numbers([name, *classes]):
                loose.setdefault(key(name), sides.index(polarity(name)))
    return [exact.get(spelling(name), loose.get(key(name))) for name in names]


@functools.lru_cache(maxsize=1 << 16)
def words(name: str) -> frozenset[str]:
    pieces = _PIECE.findall(_LOG.sub(lambda match: f" log{match[1].lower()} ", name))
    return frozenset(piece.casefold() for piece in pieces if piece.isalnum() or piece == "%")


@functools.lru_cache(maxsize=1 << 12)
def splits(name: str) -> dict[tuple[str, str], str]:
    """Return, by prefix and suffix, each part of a name that may be a class: the cat of P(cat)."""
    pieces, found = _PIECE.findall(name), {}
    for start in range(min(len(pieces), _MOST_AFFIX_PIECES + 1)):
        for end in range(max(start + 1, len(pieces) - _MOST_AFFIX_PIECES), len(pieces) + 1):
            middle = "".join(pieces[start:end])
            if middle[0] not in " _.:" and middle[-1] not in " _:":
                found["".join(pieces[:start]).casefold(), "".join(pieces[end:]).casefold()] = middle
    return found


def namings(columns: Sequence[str]) -> list[list[str]]:
    """Return the lists of classes that these columns could be named after, the shortest first."""
    first = splits(columns[0]) if len(columns) > 1 else {}
    shared = [a for a in first if all(a in splits(name) for name in columns)]
    found = [[splits(name)[affixes] for name in columns] for affixes in shared]
    return sorted((n for n in found if len(set(n)) == len(n)), key=lambda names: len(names[0]))


def class_in_name(column: str, classes: Sequence[str]) -> str | None:
    """Return the class that a lone column is named after, as p_cat is."""
    middles = [
        middle
        for affixes, middle in splits(column).items()
        if words(" ".join(affixes)) <= SCORE | PERCENT | _set("class label of y is calibrated")
        and (middle in classes or not words(middle) <= SCORE | {"y"})  # y_prob does not say yes.
    ]
    found = {classes[index] for index in indices(middles, classes) if index is not None}
    return found.pop() if len(found) == 1 else None


def is_plain_label(column: str) -> bool:
    """Whether a name says that its column holds the labels, and says nothing else."""
    return bool(words(column) & OUTCOME) and words(column) <= LABEL | NEUTRAL


def is_predicted(column: str, by: frozenset[str] = PREDICTED) -> bool:
    return bool(words(column) & by) and not words(column) & (TRUTH | CORRECT)
