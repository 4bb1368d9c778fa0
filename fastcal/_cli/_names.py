"""What the name of a column suggests, and when two spellings mean one class."""

import functools
import itertools
import re
import shlex
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

LOG_PROBABILITY = {"logprob", "logprobs", "logp"}
LOGIT = LOG_PROBABILITY | {"logit", "logits", "logodds"}
PROBABILITY = {"p", "pr", "prob", "probs", "proba", "probas", "probability", "probabilities"}
PROBABILITY |= {"softmax", "posterior", "phat", "risk", "chance", "likelihood", "pyx"}
CONFIDENCE = {"confidence", "confidences", "conf", "certainty"}
PREDICTED = {"pred", "preds", "predicted", "predict", "prediction", "predictions", "ypred"}
PREDICTED |= {"hat", "yhat", "guess", "argmax", "estimate", "forecast", "output", "outputs"}
SCORE = LOGIT | PROBABILITY | CONFIDENCE | PREDICTED | {"score", "scores"}
TRUTH = {"true", "truth", "ytrue", "groundtruth", "gt", "gold", "actual", "observed", "obs"}
OUTCOME = TRUTH | {"label", "labels", "y", "target", "targets", "outcome", "outcomes"}
LABEL = OUTCOME | {"class", "classes", "category", "result", "answer", "reference", "expected"}
CORRECT = {"correct", "correctness", "iscorrect", "hit", "right"}
SUMMARY = {"max", "min", "mean", "sum", "total", "top", "entropy", "margin", "std", "true"}
IDENTIFIER = {"id", "ids", "guid", "uuid", "idx", "index", "row", "rownames", "unnamed", "fold"}
PERCENT = {"%", "pct", "percent", "percentage"}
KNOWN = SCORE | LABEL | CORRECT
MISSING = {"", "na", "n/a", "nan", "null", "none", "?", "-", "#n/a", "<na>"}

_YES = {1, "true", "t", "yes", "y", "positive", "pos", "correct", "wahr", "vrai", "ja", "oui"}
_NO = {0, -1, "false", "f", "no", "n", "negative", "neg", "incorrect", "falsch", "faux", "nein"}
_NO |= {"non", "wrong"}
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?")
# Between digits a separator counts: 1-2 is not 12.
_SEPARATOR = re.compile(r"(?<=[^\W\d_])[\s_.-]+(?=[^\W_])|(?<=\d)[\s_.-]+(?=[^\W\d_])")
_PIECE = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+|.", re.DOTALL)
_MOST_AFFIX_PIECES = 10


def spelling(value: object) -> str:
    """Without outer spaces, or the apostrophe that keeps a spreadsheet from seeing a formula."""
    text = unicodedata.normalize("NFC", str(value)).strip().strip("\0")
    return text[1:] if re.match("'[-+=@]", text) else text


@functools.lru_cache(maxsize=1 << 16)
def key(name: str) -> Hashable:
    """Equal for "Big cat" and "big_cat", and for "1" and "1.0"."""
    text = " ".join(unicodedata.normalize("NFKC", spelling(name)).casefold().split())
    if re.fullmatch(r"[-+]?\d{1,100}", text):
        return int(text)
    if _NUMBER.fullmatch(text):
        number = float(text.replace(",", "."))
        return int(number) if number.is_integer() else number
    return _SEPARATOR.sub("", text)


def whole_numbers(names: Iterable[str]) -> list[int] | None:
    keys = [key(name) for name in names]
    numbers = [number for number in keys if isinstance(number, int)]
    return numbers if len(numbers) == len(keys) else None


def counts_from(names: Iterable[str], count: int) -> int | None:
    """0 or 1, if the names just number ``count`` classes in order from there."""
    numbers = whole_numbers(names)
    return next((first for first in (0, 1) if numbers == list(range(first, first + count))), None)


def polarity(name: str) -> bool | None:
    """Whether a name says yes or no, if it says either."""
    return True if key(name) in _YES else False if key(name) in _NO else None


def places(names: Sequence[str], classes: Sequence[str]) -> list[int | None]:
    """Each name's place among the classes. Case and spacing count only where classes need them."""
    exact = {spelling(name): place for place, name in enumerate(classes)}
    loose = defaultdict(list)
    for place, name in enumerate(classes):
        loose[key(name)].append(place)
    unique = {name: found[0] for name, found in loose.items() if len(found) == 1}
    if len(classes) == 2 and {polarity(name) for name in classes} == {True, False}:
        sides = [polarity(name) for name in classes]
        is_numbered = whole_numbers(classes) is not None
        for name in names:
            side = polarity(name)
            if side is not None and not (is_numbered and isinstance(key(name), int)):
                unique.setdefault(key(name), sides.index(side))
    return [exact.get(spelling(name), unique.get(key(name))) for name in names]


@functools.lru_cache(maxsize=1 << 16)
def words(name: str) -> frozenset[str]:
    found = [piece.casefold() for piece in _PIECE.findall(name) if piece.isalnum() or piece == "%"]
    for first, second in itertools.pairwise(tuple(found)):
        if first == "log" and (second in PROBABILITY or second == "odds"):
            found.append("logodds" if second == "odds" else "logprob")
    return frozenset(found)


def without(name: str, dropped: set[str]) -> Hashable:
    """The key of what is left of a name."""
    return key(
        "".join(p for p in _PIECE.findall(name) if p.casefold() not in dropped).strip(" _.-")
    )


@functools.lru_cache(maxsize=1 << 12)
def splits(name: str) -> dict[tuple[str, str], str]:
    """By prefix and suffix, each part of a name that could be a class: the cat of P(cat)."""
    pieces = _PIECE.findall(spelling(name))
    found = {}
    for start in range(min(len(pieces), _MOST_AFFIX_PIECES + 1)):
        for end in range(max(start + 1, len(pieces) - _MOST_AFFIX_PIECES), len(pieces) + 1):
            middle = "".join(pieces[start:end])
            if middle[0] not in " _.:" and middle[-1] not in " _:":
                found["".join(pieces[:start]).casefold(), "".join(pieces[end:]).casefold()] = middle
    return found


def shared_affixes(columns: Sequence[str]) -> list[tuple[str, str]]:
    return [a for a in splits(columns[0]) if all(a in splits(name) for name in columns[1:])]


def namings(columns: Sequence[str]) -> list[list[str]]:
    """The lists of classes that these columns could be named after, the shortest first."""
    found = [[splits(name)[affixes] for name in columns] for affixes in shared_affixes(columns)]
    found = [names for names in found if len(set(names)) == len(names)]
    return sorted(found, key=lambda names: len(names[0]))


def listing(names: Sequence[object], most: int = 6) -> str:
    shown = [repr(name if len(name) <= 40 else name[:37] + "...") for name in map(str, names)]
    if len(shown) > most:
        return f"{', '.join(shown[: most - 2])}, ..., {shown[-1]} ({len(shown):,} in all)"
    return ", ".join(shown)


def check_decoded(names: Iterable[str]) -> None:
    """Bytes that are not UTF-8 may pass through untouched, but cannot name anything."""
    for name in names:
        if re.search("[\udc80-\udcff]", name):
            raise ValueError(
                f"{name.encode(errors='surrogateescape')[:60]!r} is not UTF-8. Name the file's "
                "encoding: --encoding cp1252 is that of Windows in Western languages"
            )


def option(flag: str, value: str) -> str:
    """As it would be typed."""
    return f"{flag}{'=' if value.startswith('-') else ' '}{shlex.quote(value)}"
