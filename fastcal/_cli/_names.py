"""What a column's name suggests, when two spellings mean one class, and how names are shown."""

import functools
import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from fractions import Fraction

LOG_PROBABILITY = {"logprob", "logprobs", "logp", "loglikelihood", "loglikelihoods", "resps"}
LOGIT = LOG_PROBABILITY | {"logit", "logits", "logodds"}
CONFIDENCE = {"confidence", "confidences", "conf", "certainty"}
SURELY_SCORE = LOGIT | CONFIDENCE | {"p", "pr", "prob", "probs", "proba", "probas", "probability"}
SURELY_SCORE |= {"probabilities", "softmax", "posterior", "phat", "risk", "chance", "likelihood"}
PREDICTED = {"pred", "preds", "predicted", "predict", "prediction", "predictions", "ypred", "hat"}
PREDICTED |= {"yhat", "guess", "argmax", "scored"}
OUTPUT = PREDICTED | {"estimate", "forecast", "output", "outputs", "fitted"}
SCORE = SURELY_SCORE | OUTPUT | {"score", "scores", "pyx"}
TRUTH = {"true", "truth", "ytrue", "groundtruth", "gt", "gold", "actual", "observed", "obs"}
OUTCOME = TRUTH | {"label", "labels", "y", "target", "targets", "outcome", "outcomes"}
LABEL = OUTCOME | {"class", "classes", "category", "result", "answer", "reference", "expected"}
NEUTRAL = {"ground", "id", "ids", "idx", "index", "name", "text", "value", "test", "val", "valid"}
CORRECT = {"correct", "correctness", "iscorrect", "hit", "right"}
SUMMARY = {"max", "min", "mean", "sum", "total", "top", "entropy", "margin", "std", "true"}
IDENTIFIER = {"id", "ids", "guid", "uuid", "idx", "index", "row", "rownames", "unnamed", "fold"}
PERCENT = {"%", "pct", "percent", "percentage"}
COUNT = {"count", "counts", "n", "freq", "frequency", "cnt", "nobs", "nrows", "_freq_"}
KNOWN = SCORE | LABEL | CORRECT
MISSING = {"", "na", "n/a", "nan", "null", "none", "?", "-", "#n/a", "<na>"}
UNLABELLED = MISSING | {"0.5", "0,5", "-100"}
_YES = {1, "true", "t", "yes", "y", "positive", "pos", "correct", "wahr", "vrai", "ja", "oui"}
_NO = {0, -1, "false", "f", "no", "n", "negative", "neg", "incorrect", "wrong", "falsch", "faux"}
SIDES = dict.fromkeys(_YES, 1) | dict.fromkeys(_NO | {"nein", "non"}, 0) | {"right": 1}
_PIECE = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+|.", re.DOTALL)
_LOG = re.compile(r"log[\W_]*(odds|p)(?:r|robs?|roba\w*)?(?![a-z])", re.IGNORECASE)


@functools.lru_cache(maxsize=1 << 16)
def spelling(value: str) -> str:
    """Drop outer spaces, and the apostrophe that keeps a spreadsheet from seeing a formula."""
    return re.sub("^'(?=[-+=@])", "", unicodedata.normalize("NFC", value).strip().strip("\0\ufeff"))


@functools.lru_cache(maxsize=1 << 16)
def key(name: str) -> Hashable:
    """Return a value that is equal for "Big cat" and "big_cat", and for "1" and "1.0"."""
    name = re.sub(r"^LABEL_(?=\d+$)", "", name)  # Hugging Face numbers its classes so.
    text = " ".join(unicodedata.normalize("NFKC", spelling(name)).casefold().split())
    if len(text) < 100 and re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d\d?)?", text):
        number = Fraction(text.replace(",", "."))
        return int(number) if number.denominator == 1 else number
    # Between digits a separator counts: 1-2 is not 12.
    return re.sub(r"(?<=[^\W\d_])[\s_.-]+(?=[^\W_])|(?<=\d)[\s_.-]+(?=[^\W\d_])", "", text)


def whole_numbers(names: Sequence[str]) -> list[int]:
    """Return the names as numbers, or nothing unless all of them are whole numbers."""
    numbers = [number for number in map(key, names) if isinstance(number, int)]
    return numbers if len(numbers) == len(names) else []


def are_positions(names: Sequence[str]) -> bool:
    """Whether the names only number the classes in order, from 0 or from 1."""
    return whole_numbers(names) in ([*range(len(names))], [*range(1, len(names) + 1)])


def is_renaming(first: Iterable[Hashable], second: Iterable[Hashable]) -> bool:
    """Whether two columns split the rows in the same way, whatever they call the parts."""
    return len(set(zip(first, second, strict=False))) == len(set(first)) == len(set(second)) > 1


def indices(names: Sequence[str], classes: Sequence[str]) -> list[int | None]:
    """Return each name's index among the classes. Case counts only where the classes need it."""
    exact = {spelling(name): index for index, name in enumerate(classes)}
    counts, sides = Counter(map(key, classes)), [SIDES.get(key(name)) for name in classes]
    loose = {key(name): index for index, name in enumerate(classes) if counts[key(name)] == 1}
    for name in set(names) if sides in ([0, 1], [1, 0]) else ():
        if key(name) in SIDES and not whole_numbers([name, *classes]):  # Yes is 1, but -1 is not 0.
            loose.setdefault(key(name), sides.index(SIDES[key(name)]))
    return [exact.get(spelling(name), loose.get(key(name))) for name in names]


@functools.lru_cache(maxsize=1 << 16)
def words(name: str) -> frozenset[str]:
    name = _LOG.sub(lambda match: f" log{match[1].lower()} ", name)
    return frozenset(p.casefold() for p in _PIECE.findall(name) if p.isalnum() or p == "%")


@functools.lru_cache(maxsize=1 << 12)
def splits(name: str) -> dict[tuple[str, str], str]:
    """Return, by prefix and suffix, each part of a name that may be a class: the cat of P(cat)."""
    cuts = [0, *(piece.end() for piece in _PIECE.finditer(name))]
    spans = [(start, end) for start in cuts[:11] for end in cuts[-11:] if start < end]
    spans = [(a, b) for a, b in spans if name[a] not in " _.:" and name[b - 1] not in " _:"]
    return {(name[:a].casefold(), name[b:].casefold()): name[a:b] for a, b in spans}


def namings(columns: Sequence[str]) -> list[list[str]]:
    """Return the lists of classes that these columns could be named after, the shortest first."""
    possible = splits(columns[0]) if len(columns) > 1 else {}
    shared = [affixes for affixes in possible if all(affixes in splits(c) for c in columns)]
    found = [[splits(name)[affixes] for name in columns] for affixes in shared]
    return sorted((n for n in found if len(set(n)) == len(n)), key=lambda names: len(names[0]))


def class_in_name(column: str, classes: Sequence[str]) -> str | None:
    """Return the class that a lone column is named after: p_cat names one, but y_prob does not."""
    around = SCORE | PERCENT | {"class", "label", "of", "y", "is", "calibrated"}
    middles = [m for affixes, m in splits(column).items() if words(" ".join(affixes)) <= around]
    middles = [m for m in middles if m in classes or not words(m) <= SCORE | {"y"}]
    found = {classes[index] for index in indices(middles, classes) if index is not None}
    return found.pop() if len(found) == 1 else None


class Question(ValueError):
    """The file can be read in several ways. Each choice is the flags that pick one of them."""

    def __init__(self, doubt: str, choices: Iterable[str]) -> None:
        self.choices = list(choices)
        super().__init__(f"{doubt}. Choose a command:" if self.choices else doubt)


def option(flag: str, *values: str) -> str:
    """Return a flag as it would be typed, with commas between several values."""
    is_list = flag in ("--scores", "--label", "--classes")
    value = ",".join(f'"{v}"' if is_list and "," in v else v for v in values)
    return f"{flag}{'=' if value.startswith('-') else ' '}{shlex.quote(value)}"
