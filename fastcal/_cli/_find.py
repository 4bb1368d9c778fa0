"""Finds the columns that no flag names, and asks wherever more than one reading fits."""

from argparse import Namespace
from collections import defaultdict

import numpy as np

from fastcal._cli import _names
from fastcal._cli._names import Question, listing, option
from fastcal._cli._scores import Scores
from fastcal._cli._table import Array, Column, Table, in_class_order

Columns = list[Column]


def _runs(columns: Columns) -> list[Columns]:
    """Return the runs of neighbours that add up to 1 or to 100, whatever their names."""
    columns = [c for c in columns if c.has_fractions and np.nanmin(c.sample) >= 0]
    totals = np.cumsum([0, *(np.nanmean(c.sample.clip(0, 1e3)) for c in columns)])
    ends = [(i, abs(totals - t - n).argmin()) for i, t in enumerate(totals[:50]) for n in (1, 100)]
    return [columns[i:end] for i, end in ends if end > i + 1 and Scores(columns[i:end]).are_shares]


def _families(columns: Columns, classes: list[str], are_logits: bool) -> list[Columns]:
    """Return the sets that share a prefix and a suffix, and are named as scores or as classes."""
    keys, sure, possible = set(map(_names.key, classes)), [], []
    members: dict[tuple[str, str], dict[Column, str]] = defaultdict(dict)
    for column in columns:
        for affixes, middle in _names.splits(column.name).items():
            is_alike = (any(affixes) or middle.isdecimal()) and not column.words & _names.SUMMARY
            if is_alike or _names.key(middle) in keys:
                members[affixes][column] = middle
    for affixes, family in members.items():
        shared, middles = _names.words(" ".join(affixes)), list(family.values())
        is_named = len(keys & {*map(_names.key, middles)}) >= max(2, len(keys) / 2)
        if not shared & _names.SCORE:  # The features x0 and x1 are not named after labels 0 and 1.
            is_named &= shared <= {"class"} or not _names.whole_numbers(classes)
            sure += [[*family]] if is_named and any(c.has_fractions for c in family) else []
        elif is_named or (middles[1:] and Scores([*family]).are_shares):
            sure.append([*family])
        # Two columns of logits may be two models', unless they are for no and yes.
        elif len(family) > 2 or {*_names.indices(middles, "01")} == {0, 1}:
            possible += [[*family]] if shared & _names.LOGIT or are_logits else []
    return sure + [f for f in possible if all(set(f).isdisjoint(other) for other in sure)]


def _agree(first: Scores, second: Scores) -> bool:
    """Whether they say the same, as logits, their probabilities and the largest of those do."""
    a, b = first.probabilities[:100], second.probabilities[:100]
    if first.is_lone or second.is_lone:
        a, b = abs(a.max(1) - 0.5), abs(b.max(1) - 0.5)
    return a.shape == b.shape and np.allclose(a, b, rtol=0, atol=6e-3)


def find_scores(fields: Columns, classes: list[str], options: Namespace) -> Columns:
    """Find the scores among the fields, whose names may carry those of the classes."""
    of_classes = _names.PREDICTED | _names.LABEL  # pred_label and prob1_outcome hold classes.
    whole = {c for c in fields if c.words <= of_classes or "outcome" in c.words}
    numeric = [c for c in fields if c.is_numeric and (c.has_fractions or c not in whole)]
    is_lone = options.positive or options.predicted or options.correct
    flat = [column for column in numeric if not (column.is_list or is_lone)]
    named, runs = _families(flat, classes, bool(options.from_logits)), _runs(flat)
    unnamed = [*runs]
    for column in numeric:
        says_so = column.words & _names.SURELY_SCORE
        is_named = column.words & _names.SCORE or _names.class_in_name(column.name, classes)
        fits = says_so or Scores([column]).are_shares or options.from_logits or options.percent
        if column.has_fractions and is_named and (fits or column.is_list):
            named.append([column])
        elif says_so or "forecast" in column.words or (column.has_fractions and (is_named or fits)):
            unnamed.append([column])
    for run in runs:  # A named part, or a summary, vouches for a run.
        parts = (n for n in named if set(n) < set(run) or _agree(Scores(n), Scores(run)))
        named += [run] if any(parts) else []
    sets = list(map(set, named or unnamed))
    found = [Scores(in_class_order(s)) for s in named or unnamed if not any({*s} < o for o in sets)]
    if not all(scores.is_lone for scores in found):  # A lone rival needs two classes.
        summaries = _names.CONFIDENCE | _names.SUMMARY
        found = [s for s in found if not s.is_lone or not (classes[2:] or s.words & summaries)]
    found.sort(key=lambda scores: (scores.is_lone, not scores.words & _names.LOGIT))
    found = [s for i, s in enumerate(found) if not any(_agree(s, o) for o in found[:i][:30])]
    for column in (c for c in fields if c.words & _names.SURELY_SCORE and not c.is_numeric):
        is_sibling = found and found[0].words & column.words
        if not found or (is_sibling and _names.class_in_name(column.name, classes)):
            column.numbers()  # It belongs with the scores, and this says what is wrong with it.
    if not found:
        advice = "Pass --scores COL,COL,..., with --from-logits if they are logits"
        raise ValueError(f"no scores are among {listing([c.name for c in fields], 15)}. {advice}")
    first, choices = found[0], [scores.names for scores in found]
    # No sum shows whether unnamed columns beside scores that do not add up are further classes.
    if not first.words if first.columns[1:] else len(found) > 1:
        unknown = [c for c in flat if c.has_fractions and not c.words & (_names.KNOWN | {"loss"})]
        every = [c.name for c in flat if c in unknown or any(c in s.columns for s in found)]
        if len(every) > len(first.names) and (first.is_lone or not first.are_shares):
            choices.append(every)
    if len(choices) > 1:
        flags = (option("--scores", *names) for names in choices)
        raise Question("more than one set of columns could be the scores", flags)
    return list(first.columns)


def _is_same_split(first: Array, second: Array) -> bool:
    return len(set(zip(first, second, strict=False))) == len(set(first)) == len(set(second)) > 1


def _class_above(scores: Scores, column: Column) -> str | None:
    """Return the value that the column has exactly where a lone score is high, if any."""
    for name in column.counts if scores.is_lone and len(column.counts) == 2 else ():
        chosen = column.keys[column.sampled] == _names.key(name)
        if 0 < chosen.mean() < 1 and scores.sample[chosen].min() > scores.sample[~chosen].max():
            return name
    return None


def _only(columns: Columns, flag: str) -> Column:
    """Return the one reading. A class's number and its name are one, but won and lost are two."""
    first, *rivals = sorted(columns, key=lambda column: not column.is_numeric)
    for rival in rivals:
        is_renamed = first.is_worded != rival.is_worded and _is_same_split(first.keys, rival.keys)
        if not (is_renamed or (first.keys == rival.keys).all()):
            choices = (option(flag, column.name) for column in columns)
            raise Question(f"more than one column fits {flag}", choices)
    return first


def _could_label(column: Column, count: int) -> bool:
    """Whether its name or its values allow it. Most rows decide, so that a slip is reported."""
    rows = [n for name, n in column.counts.items() if name.lower() not in _names.UNLABELLED]
    fits = sum(rows[:count]) >= 0.9 * sum(rows) and (len(rows) >= count or column.is_numeric)
    fits &= not column.words & _names.IDENTIFIER and len(rows) < len(column.cells)
    return len(column.counts) > 1 and bool(fits or column.words & _names.LABEL)


def _label(scores: Scores, others: Columns, count: int) -> Column:
    plain, top = [c for c in others if c.is_plain_label], scores.probabilities.argmax(1)
    worded = [column for column in others if column.is_worded]
    spelled = [c for c in worded if any(c.share_among(names) > 0.5 for names in scores.namings)]
    spelled += [c for c in worded if _names.class_in_name(scores.names[0], [*c.counts])]
    pool = [c for c in others if c in plain + spelled or _could_label(c, count)]
    echoes = [c for c in pool if _is_same_split(c.keys[c.sampled], top) or _class_above(scores, c)]
    # Many tools call their own predictions "label", and LIBSVM calls them "labels".
    sure = [c for c in pool if c not in echoes or (c in plain and c.words - {"label", "labels"})]
    if not (found := [c for c in sure if c in plain + spelled] or pool):
        raise ValueError("no column of labels was found. Pass --label COL, or --labels-file FILE")
    label = _only(found := [c for c in found if c in plain and c in spelled] or found, "--label")
    label = next((column for column in found if column in spelled), label)
    is_libsvm = (label.name, label.rows.name) == ("labels", "line")
    if label in echoes and (label not in plain or is_libsvm):
        doubt = f"{label.name!r} equals the model's prediction in every row. Add the true labels"
        raise Question(f"{doubt}, unless it is never wrong", [option("--label", label.name)])
    return label


def _find_roles(scores: Scores, labels: Columns, others: Columns, options: Namespace) -> None:
    """Find the labels, and whether a lone score is the confidence of a predicted class."""
    name, is_open = scores.names[0], scores.is_lone and not options.positive
    asked = options.confidence or options.predicted
    is_high = scores.probabilities[:, 1].min() >= 0.5
    guesses = [c for c in others if c.words & _names.OUTPUT and not c.words & _names.TRUTH]
    has_truth = any(c.is_plain_label and c.words & _names.TRUTH for c in labels + others)
    if is_open and has_truth and not guesses:  # Beside true_label, a bare label is the model's.
        guesses = [c for c in others if c.words in ({"label"}, {"class"})]
    others = [column for column in others if column not in guesses]
    hits = [c for c in labels or others if c.words & _names.CORRECT and c.share_among("01") > 0.5]
    rivals = [column for column in labels or others if column not in hits]
    is_alone = not any(len(c.counts) == 2 or (guesses and c.is_plain_label) for c in rivals)
    if is_open and hits and (is_alone or ((asked or is_high) and not guesses)):
        options.correct = _only(hits, "--correct").name
        options.label = [options.correct]
        return
    counts = [len(c.counts) for c in guesses if is_open and c.words & _names.PREDICTED]
    options.label_is_guess = not labels and not any(column.is_plain_label for column in others)
    label = labels[0] if labels else _label(scores, others, max([scores.class_count, *counts]))
    options.label = [column.name for column in labels or [label]]
    is_fixed = not asked and _names.class_in_name(name, [*label.counts])
    if is_fixed or options.predicted or not is_open:
        return
    guesses = [c for c in guesses if c.share_among([*label.counts]) > 0.4]
    options.likelier = next(filter(None, (_class_above(scores, c) for c in guesses)), None)
    signs = [is_high, scores.words & _names.CONFIDENCE]
    has_many = any(min(len(label.counts), len(c.counts)) > 2 for c in guesses)
    is_top = all(signs) if options.likelier else any(signs) or has_many
    if guesses and (asked or is_top):
        options.predicted = _only(guesses, "--predicted").name
    elif not guesses and (asked or (is_high and len(scores.sample) >= 10)):
        top = option("--confidence", name)
        choices = [f"{top} --label COL --predicted COL", f"{top} --correct COL"]
        choices += [] if asked else [f"{option('--scores', name)} {option('--label', label.name)}"]
        raise Question(f"{name!r} may be the predicted class's probability", choices)


def fill_in_columns(table: Table, options: Namespace, taken: Columns) -> None:
    """Set the flags that are missing. The columns that are ``taken`` already have a role."""
    labels, columns = table.select(options.label), table.select(options.scores)
    fields = [column for column in table.fields if column not in taken + labels + columns]
    others = [c for c in fields if c.is_plain_label or not (c.has_fractions or c.is_list)]
    # A forecast may have its own outcome, as prob1 has prob1_outcome and p_cat has true_cat.
    stems = {c: c.words - _names.KNOWN - {"calibrated", "is"} for c in table.fields}
    own = {stems[c]: c for c in others + labels if stems[c] and c.share_among("01") > 0.75}
    if not columns:
        parts = {_names.key(m) for c in fields for m in _names.splits(c.name).values()}
        sources = labels or [c for c in others if c.is_plain_label or c.is_worded]
        values = [[*column.counts] for column in sources if column.counts and not column.is_list]
        hints = max(values, key=lambda v: np.mean([_names.key(n) in parts for n in v]), default=[])
        mine = [c for c in fields if c.has_fractions and [own.get(stems[c])] == labels]
        columns = find_scores(mine or fields, table.classes or hints, options)
        if len(columns) == 2 and all(c.words < own.get(stems[c], c).words for c in columns):
            columns = [min(columns, key=lambda column: column.name)]  # One side of a match will do.
    outcomes = [own[stems[c]] for c in columns if own.get(stems[c], c) not in columns]
    if len(outcomes) == len(columns) and (outcomes[1:] or outcomes[0].words & _names.OUTCOME):
        labels = labels or outcomes
    options.scores = [column.name for column in columns]
    if not options.correct:
        others = [column for column in others if column not in columns]
        _find_roles(Scores(columns, table.classes), labels, others, options)
