"""Columns are found where only one reading makes sense, and otherwise the flag is named."""

import json
import re

import numpy as np
import pytest
from command_line import (
    CHANCE,
    GUESSES,
    HAPPENED,
    LABELS,
    LOGITS,
    NAMES,
    PETS,
    PROBS,
    assert_reads,
    choices,
    per_class,
    read,
    refusal,
    write,
)
from scipy.special import expit, logit, softmax

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

ROWS = np.arange(120)
NOISE = np.random.default_rng(1).random((120, 3))
WIDE = np.random.default_rng(2).random((120, 60))
OTHER = softmax(LOGITS / 2, axis=1)
NUMBERED = per_class("p{}", range(3))
LISTS = [str(row) for row in PROBS.tolist()]
SPAM = np.where(HAPPENED, "spam", "ham")
HITS = (GUESSES == LABELS).astype(int)
TOP = PROBS.max(1)
BINARY_GUESS, BINARY_TOP = (CHANCE > 0.5).astype(int), np.maximum(CHANCE, 1 - CHANCE)
BESIDE = {"id": ROWS, "fold": ROWS % 3, "loss": NOISE[:, 0], "predicted": np.array(PETS)[GUESSES]}

MULTICLASS = {
    "bare names": BESIDE | {"animal": NAMES, **per_class("{}")},
    "brackets": BESIDE | {"truth": NAMES, **per_class("P({})")},
    "tidymodels": {".pred_class": BESIDE["predicted"], "pet": NAMES, **per_class(".pred_{}")},
    "summaries": {"y": LABELS, **per_class("prob_{}", range(3)), "prob_max": TOP, "conf": TOP},
    "bare numbers": {"": ROWS, **per_class("{}", range(3)), "target": LABELS},
    "features": {"y": LABELS, **per_class("x{}", range(3), NOISE), **NUMBERED},
    "any names": {"y": LABELS, "age": NOISE[:, 0], **per_class("{}", "abc")},
    "after many features": {**per_class("x{}", range(60), WIDE), "y": LABELS}
    | per_class("{}", "abc"),
    "reversed": {"y": LABELS, **dict(reversed(NUMBERED.items()))},
    "from 1": {"y": LABELS + 1, **NUMBERED},
    "columns from 1": {"y": LABELS, **per_class("p{}", [1, 2, 3])},
    "lists from 1": {"y": LABELS + 1, "probs": LISTS},
    "floats": {"y": LABELS.astype(float), **NUMBERED},
    "number and name": {"label": LABELS, "label_text": NAMES, "probs": LISTS},
    "the model's label": {"label": GUESSES, "target": LABELS, **NUMBERED},
    "true label": {"label": GUESSES, "true_label": LABELS, "category": ROWS % 2, **NUMBERED},
    "one-hot list": {"labels": [str(row) for row in np.eye(3)[LABELS].tolist()], "probs": LISTS},
    "one-hot columns": per_class("true_{}", PETS[::-1], np.eye(3)[2 - LABELS]) | per_class("p_{}"),
    "Spark": {"label": LABELS, "rawPrediction": [str(r) for r in LOGITS.tolist()], "prob": LISTS},
    "Hugging Face's numbers": {"y": [f"LABEL_{label}" for label in LABELS], **NUMBERED},
    "a quiz's letters": {"target": np.array([*"ABC"])[LABELS], "probs": LISTS},
    "embedding": {"y": LABELS, "embedding": [str(row) for row in NOISE.tolist()], "out": LISTS},
    "missing words": {
        "y": np.array(["NA", "None", "nan"])[LABELS],
        **per_class("{}", ["NA", "None", "nan"]),
    },
    "case matters": {"y": np.array(["a", "A", "b"])[LABELS], **per_class("p_{}", "aAb")},
    "codes": {"y": np.array(["10", "007", "3"])[LABELS], **per_class("p_{}", ["10", "007", "3"])},
    "grades": {"y": np.array(["A+", "A", "A-"])[LABELS], **per_class("p_{}", ["A+", "A", "A-"])},
    "score words": {
        "y": np.array(["max", "risk", "id"])[LABELS],
        **per_class("{}", ["max", "risk", "id"]),
    },
}

BINARY = {
    "plain": {"y_true": HAPPENED, "y_pred": CHANCE},
    "any names": {"rained": HAPPENED == 1, "model_a": CHANCE, "day": ROWS},
    "yes and no": {"label": np.where(HAPPENED, "Yes", "no"), "y_prob": CHANCE},
    "signs": {"label": 2 * HAPPENED - 1, "score": CHANCE},
    "named class": {"label": SPAM, "P(spam)": CHANCE},
    "bare class": {"label": SPAM, "spam": CHANCE},
    "class 0": {"label": 1 - HAPPENED, "prob_0": CHANCE},
    "class 1 of 1 and 2": {"label": 2 - HAPPENED, "prob_1": CHANCE},
    "by predictions": {"label": SPAM, "pred": np.where(CHANCE > 0.3, "spam", "ham"), "p": CHANCE},
    "called confidence": {"label": HAPPENED, "pred": BINARY_GUESS, "confidence": CHANCE},
    "Azure ML": {"spam": SPAM, "Scored Labels": np.where(BINARY_GUESS, "spam", "ham"), "p": CHANCE},
    "a count that is a feature": {"y": HAPPENED, "count": 1 + ROWS % 7, "prob": CHANCE},
    "percent in the name": {"outcome": HAPPENED, "chance (%)": 100 * CHANCE},
    "log-probability": {"outcome": HAPPENED, "log_prob": np.log(CHANCE)},
    "other scores": {"y": HAPPENED, "math_score": 9 + ROWS, "art_score": ROWS, "prob": CHANCE},
    "shares beside a probability": {
        "y": HAPPENED,
        **per_class("share_{}", "abc", OTHER[::-1]),
        "prob": CHANCE,
    },
    "a feature with a label's word": {"target_group": ROWS % 2, "label": HAPPENED, "prob": CHANCE},
    "a constant": {"repeat": 0 * ROWS, "rained": HAPPENED, "prob": CHANCE},
    "a date": {
        "forecast_date": [f"2031-03-0{1 + row % 4}" for row in ROWS],
        "outcome": HAPPENED,
        "prob": CHANCE,
    },
    "both sides": {
        "prob2": 1 - CHANCE,
        "prob2_outcome": 1 - HAPPENED,
        "prob1": CHANCE,
        "prob1_outcome": HAPPENED,
    },
}

TOP_LABEL = {
    "numbers": ({"true_label": LABELS, "pred_label": GUESSES, "confidence": TOP}, TOP, HITS),
    "labels from 1": ({"true": LABELS + 1, "pred": GUESSES, "confidence": TOP}, TOP, HITS),
    "names": (
        {"actual": np.char.upper(NAMES), "predicted": BESIDE["predicted"], "p": TOP},
        TOP,
        HITS,
    ),
    "pipeline": ({"label": GUESSES, "score": TOP, "true_label": LABELS}, TOP, HITS),
    "a language model's answer": ({"answer": GUESSES, "gold": LABELS, "conf": TOP}, TOP, HITS),
    "hits": ({"confidence": TOP, "is_correct": HITS == 1}, TOP, HITS),
    "two classes": (
        {"y": HAPPENED, "pred": BINARY_GUESS, "prob": BINARY_TOP},
        BINARY_TOP,
        BINARY_GUESS == HAPPENED,
    ),
}

# The columns, and the flags on offer. The first gives PROBS or CHANCE.
DOUBTFUL = {
    "two models": (
        {"y": NAMES, **per_class("p_{}_a"), **per_class("p_{}_b", values=OTHER)},
        ["--scores 'p_cat_a,p_big dog_a,p_bird_a'", "--scores 'p_cat_b,p_big dog_b,p_bird_b'"],
    ),
    "two forecasts": (
        {"y": HAPPENED, "prob_a": CHANCE, "prob_b": OTHER[:, 0]},
        ["--scores prob_a", "--scores prob_b", "--scores prob_a,prob_b"],
    ),
    "two labels": (
        {"label": LABELS, "target": ROWS % 3, **NUMBERED},
        ["--label label", "--label target"],
    ),
    "a label that may be the model's": (
        {"species": LABELS, "label": GUESSES, **NUMBERED},
        ["--label species", "--label label"],
    ),
    "an outcome that is the model's": (
        {"rained": HAPPENED, "outcome": CHANCE > 0.3, "prob": CHANCE},
        ["--label rained", "--label outcome"],
    ),
    "a constant label": (
        {"rained": HAPPENED, "label": 0 * ROWS, "prob": CHANCE},
        ["--label rained", "--label label"],
    ),
    "the same scores, sorted": (
        {"y": LABELS, "top_probs": [str(row) for row in np.sort(PROBS).tolist()], "probs": LISTS},
        ["--scores probs", "--scores top_probs"],
    ),
    "unnamed labels": ({"a": LABELS, "b": ROWS % 3, **NUMBERED}, ["--label a", "--label b"]),
    "a feature with a label's word": (
        {"bought": HAPPENED, "target_group": ROWS % 2, "prob": CHANCE},
        ["--label bought", "--label target_group"],
    ),
    "a feature called class": (
        {"survived": HAPPENED, "class": 1 + ROWS % 2, "prob": CHANCE},
        ["--label survived", "--label class"],
    ),
    "a forecast and its calibrated copy": (
        {"calibrated_prob1": CHANCE}
        | BINARY["both sides"]
        | {"prob1": OTHER[:, 0], "prob2": 1 - OTHER[:, 0]},
        ["--scores calibrated_prob1", "--scores prob1,prob2"],
    ),
    "a feature called target": (
        {"target": ROWS % 2, "clicked": HAPPENED, "prob": CHANCE},
        ["--label clicked --scores prob", "--label target --scores prob"],
    ),
    "a feature with a score's word": (
        {"label": HAPPENED, "p_value": NOISE[:, 0], "xgb": CHANCE},
        ["--label label --scores xgb", "--label label --scores p_value"],
    ),
    "a probability beside a confidence": (
        {"y": HAPPENED, "confidence": BINARY_TOP, "prob": CHANCE},
        ["--scores prob", "--scores confidence", "--scores confidence,prob"],
    ),
    "which class": ({"label": SPAM, "prob": CHANCE}, ["--positive spam", "--positive ham"]),
    "1 and 2": ({"label": HAPPENED + 1, "prob": CHANCE}, ["--positive 2", "--positive 1"]),
    "a score that falls with the label": (
        {"label": 1 - HAPPENED, "prob": CHANCE},
        ["--positive 0", "--positive 1"],
    ),
    "misnamed logits": ({"label": LABELS, "logits": LISTS}, ["--no-from-logits", "--from-logits"]),
    "small percentages": ({"y": HAPPENED, "risk_pct": CHANCE}, ["--no-percent", "--percent"]),
}

# The columns, what the message must hold, and the flags that then give PROBS or CHANCE.
INCOMPLETE = {
    "names for lists": (
        {"label": NAMES, "probs": LISTS},
        "--classes",
        "--classes 'cat,big dog,bird'",
    ),
    "percentages": ({"label": HAPPENED, "prob": 100 * CHANCE}, "--percent", "--percent"),
    "order by position": (
        {"y": LABELS, **dict(reversed(per_class("p_{}").items()))},
        "another order",
        "--scores 'p_cat,p_big dog,p_bird'",
    ),
}


@pytest.mark.parametrize("layout", MULTICLASS)
def test_a_score_for_each_class(layout):
    assert not assert_reads(write(MULTICLASS[layout])).is_top_label


@pytest.mark.parametrize("layout", BINARY)
def test_a_lone_probability(layout):
    assert not assert_reads(write(BINARY[layout]), CHANCE, HAPPENED).is_top_label


@pytest.mark.parametrize("layout", TOP_LABEL)
def test_top_label_only(layout):
    columns, confidence, hits = TOP_LABEL[layout]
    assert assert_reads(write(columns), confidence, hits).is_top_label


def assert_reads_the_usual(flags):
    expected = (PROBS, LABELS) if read("in.csv", flags).values.ndim == 2 else (CHANCE, HAPPENED)
    assert_reads("in.csv", *expected, flags)


@pytest.mark.parametrize("case", DOUBTFUL)
def test_doubt_offers_a_command_for_each_reading(case):
    columns, offered = DOUBTFUL[case]
    assert sorted(choices(f"report {write(columns)}")) == sorted(offered)
    assert_reads_the_usual(offered[0])


@pytest.mark.parametrize("case", INCOMPLETE)
def test_an_error_names_the_flag(case):
    columns, message, flags = INCOMPLETE[case]
    assert message in refusal(f"report {write(columns)}")
    assert_reads_the_usual(flags)


@pytest.mark.parametrize("name", ["flagged", "labels", "Scored Labels"])
def test_the_models_own_prediction_is_not_the_truth(name):
    assert "label" in refusal(f"report {write({name: CHANCE > 0.3, 'prob': CHANCE})}")
    assert "label" in refusal(f"report {write({name: GUESSES, **NUMBERED})}")
    assert_reads("in.csv", PROBS, GUESSES, f"--label '{name}'")
    assert_reads(write({"y_true": GUESSES, **NUMBERED}), PROBS, GUESSES)


def test_no_other_column_matters_once_the_columns_are_named():
    others = {"pred": ["?"] * 120, "correct": HITS, "confidence": TOP, "y_true": ROWS, "p": ROWS}
    write(others | {"won": HAPPENED, "model": CHANCE, "a": LABELS, "b": GUESSES, "c": TOP})
    assert not assert_reads("in.csv", CHANCE, HAPPENED, "--label won --scores model").is_top_label
    assert_reads("in.csv", TOP, HITS, "--label a --predicted b --confidence c")
    assert_reads("in.csv", TOP, HITS, "--correct correct --confidence c")


@pytest.mark.parametrize(("no", "yes"), [("FALSE", "TRUE"), ("no", "Yes"), ("0.0", "1.0"), "NY"])
def test_each_layout_takes_any_spelling_of_yes_and_no(no, yes):
    def spelled(values):
        return np.where(values, yes, no)

    assert_reads(write({"y": spelled(HAPPENED), "p": CHANCE}), CHANCE, HAPPENED)
    both = np.column_stack([1 - CHANCE, CHANCE])
    assert_reads(write({"y": spelled(HAPPENED), **per_class("p{}", "01", both)}), both, HAPPENED)
    assert_reads(write({"confidence": TOP, "correct": spelled(HITS)}), TOP, HITS)
    assert_reads(write(per_class("true_{}", values=spelled(np.eye(3)[LABELS])) | per_class("p_{}")))
    guessed = {"y": spelled(HAPPENED), "pred": BINARY_GUESS, "confidence": BINARY_TOP}
    assert_reads(write(guessed), BINARY_TOP, BINARY_GUESS == HAPPENED)


def test_one_class_against_the_rest():
    write({"pet": NAMES, "prob": CHANCE})
    notes = assert_reads("in.csv", CHANCE, HAPPENED, "--label pet --positive cat").notes
    assert "'cat' against the rest" in notes[-1]
    write({"label": ["", *NAMES[1:]], "prob": CHANCE})
    assert "line 2: 'label' has no value" in refusal("report in.csv --positive cat")


def test_logits_are_never_guessed_from_values():
    write({"y": NAMES, **per_class("{}", values=LOGITS)})
    assert "--from-logits" in refusal("report in.csv")
    assert_reads("in.csv", LOGITS, flags="--from-logits", from_logits=True)
    both = {"y": NAMES, **per_class("prob_{}"), **per_class("logit_{}", values=LOGITS)}
    logits, _ = sorted(choices(f"report {write(both)}"))
    assert_reads("in.csv", LOGITS, flags=logits, from_logits=True)
    assert_reads(write({"y": HAPPENED, "logit": logit(CHANCE)}), logit(CHANCE), HAPPENED, "", True)


def test_numbered_columns_sorted_as_text():
    probs = np.random.default_rng(0).dirichlet(np.ones(12), 120)
    columns = dict(sorted(per_class("p{}", range(12), probs).items()))
    assert_reads(write(columns | {"y": probs.argmax(1)}), probs, probs.argmax(1))


@pytest.mark.parametrize("pattern", ["{}", "p_{}"])
def test_a_class_that_no_label_names_keeps_its_column(pattern):
    seen = LABELS < 2
    write({"label": NAMES[seen], **per_class(pattern, values=PROBS[seen])})
    assert assert_reads("in.csv", PROBS[seen], LABELS[seen]).classes == PETS


def test_a_bare_logit_that_no_label_names_is_not_dropped():
    seen = LABELS < 2
    write({"label": NAMES[seen], **per_class("{}", values=LOGITS[seen])})
    assert "--scores 'cat,big dog,bird'" in choices("report in.csv --from-logits")


@pytest.mark.parametrize(("unseen", "first"), [(0, 0), (2, 1)])
def test_labels_1_and_2_of_three_classes(unseen, first):
    seen = unseen != LABELS
    write({"y": LABELS[seen] + first, "probs": np.array(LISTS)[seen]})
    assert_reads("in.csv", PROBS[seen], LABELS[seen])
    write({"y": LABELS[seen] + first, "probs": np.array(LISTS)[::-1][seen]})
    assert "--first-label" in refusal("report in.csv")
    assert_reads("in.csv", PROBS[::-1][seen], LABELS[seen], f"--first-label {first}")


def test_an_unrelated_column_is_not_taken_for_the_labels():
    assert "--label sex" in refusal(f"report {write({'prob': CHANCE, 'sex': ROWS % 2})}")


def test_a_file_without_labels_is_said_to_have_none():
    write({**per_class("{}"), "site": np.array(["north", "south"])[ROWS % 2]})
    assert "no column of labels" in refusal("report in.csv")


def test_unnamed_scores_that_do_not_add_up():
    write({"y": LABELS, **per_class("{}", "abc", LOGITS)})
    assert "--scores COL,COL,..., with --from-logits" in refusal("report in.csv")
    assert "--scores a,b,c" in choices("report in.csv --from-logits")
    write({"y": LABELS, **per_class("{}", "abc", expit(LOGITS))})
    assert "--scores a,b,c" in choices("report in.csv")
    assert re.search("add up to .*by its sum", refusal("report in.csv --scores a,b,c"))


def test_coarse_probabilities_are_not_called_logits():
    message = refusal(f"report {write({'y': NAMES, **per_class('{}', values=PROBS.round(1))})}")
    assert "rounded to one decimal" in message
    assert "logits" not in message


def test_draws():
    outcome = np.where(ROWS % 40 == 5, 0.5, HAPPENED)
    write({"p1": CHANCE, "p1_outcome": outcome, "p2": 1 - CHANCE, "p2_outcome": 1 - outcome})
    assert re.search("line 7.*3 rows.*draw.*--skip-label 0.5", refusal("report in.csv"))
    kept = outcome != 0.5
    data = assert_reads("in.csv", CHANCE[kept], HAPPENED[kept], "--skip-label 0.5")
    assert "Left out 3 rows labelled '0.5'" in data.notes
    for flags in ("--label p2_outcome", "--scores p2"):
        assert_reads("in.csv", 1 - CHANCE[kept], 1 - HAPPENED[kept], f"{flags} --skip-label 0.5")


def test_unlabelled_rows():
    unlabelled = ROWS % 10 == 0
    chance = np.where(unlabelled, "", CHANCE.astype(str))
    write({"y": np.where(unlabelled, -100, HAPPENED), "p": chance})
    assert assert_reads("in.csv", CHANCE[~unlabelled], HAPPENED[~unlabelled]).left_out == 12
    write({"y": np.where(unlabelled, -1, HAPPENED), "p": CHANCE})
    assert "--skip-label" in refusal("report in.csv")
    write({"y": np.where(unlabelled, -1, LABELS), "pred": GUESSES, "confidence": TOP})
    assert "--skip-label=-1" in refusal("report in.csv")


def test_a_lone_score_that_may_be_a_confidence():
    write({"label": HAPPENED, "score": BINARY_TOP})
    assert "--confidence score" in refusal("report in.csv")
    write({"label": NAMES, "predicted": BESIDE["predicted"], "p_cat": CHANCE})
    assert "a lone score is for two classes" in refusal("report in.csv")


def test_a_reading_that_the_scores_contradict_gets_a_warning():
    with pytest.warns(UserWarning, match="may be the other's"):
        read(write({"label": 1 - HAPPENED, "prob": CHANCE}), "--positive 1")
    with pytest.warns(UserWarning, match="another order"):
        read(write({"label": NAMES, "probs": LISTS}), "--classes 'big dog,bird,cat'")
    with pytest.warns(UserWarning, match="'cta'"):
        read(write({"y": ["cta", *NAMES[1:]], "pred": BESIDE["predicted"], "confidence": TOP}))


@pytest.mark.parametrize("seed", range(10))
def test_the_order_of_named_columns_does_not_matter(seed):
    columns = [*(BESIDE | {"truth": NAMES, **per_class("{}")}).items()]
    order = np.random.default_rng(seed).permutation(len(columns))
    data = read(write(dict(columns[place] for place in order)))
    assert [data.classes[index] for index in data.indices] == NAMES.tolist()
    np.testing.assert_array_equal(data.values, PROBS[:, [PETS.index(c) for c in data.classes]])


def test_a_pipelines_label_and_score_are_not_the_truth():
    rounded = CHANCE.round(1)  # Both predictions then occur at 0.5.
    assert "prediction" in refusal(f"report {write({'Label': BINARY_GUESS, 'Score': rounded})}")
    write({"default": HAPPENED, "Label": BINARY_GUESS, "Score": rounded})
    assert choices("report in.csv") == ["--label default", "--label Label"]


@pytest.mark.parametrize("flags", ["", "--scores score"])
def test_a_confidence_that_is_sometimes_low_is_not_one_classs_probability(flags):
    guessed = CHANCE > 0.3
    confidence = np.where(guessed, CHANCE, 1 - CHANCE)
    write({"label": HAPPENED, "pred": guessed.astype(int), "score": confidence})
    first, *others = choices(f"report in.csv {flags}")
    assert others == ["--label label --positive 0", "--label label --positive 1"]
    assert assert_reads("in.csv", confidence, guessed == HAPPENED, f"{flags} {first}").is_top_label


def test_a_doubtful_order_offers_the_one_that_fits():
    write({"label": np.array([2, 0, 1])[LABELS], "probability": LISTS})  # Spark sorts by frequency.
    assert choices("report in.csv") == ["--classes 2,0,1", "--classes 0,1,2"]
    assert_reads("in.csv", flags="--classes 2,0,1")
    write({"y": HAPPENED[:16], "p_spam": CHANCE[:16], "p_ham": 1 - CHANCE[:16]})
    assert choices("report in.csv") == ["--classes 1,0", "--classes 0,1"]


def test_scores_sorted_by_rank_are_not_classes():
    ranked = {"y": LABELS.tolist(), "top_probs": (-np.sort(-PROBS)).tolist()}
    assert "sorted" in refusal(f"report {write(json.dumps(ranked))}")
    assert_reads(write(json.dumps(ranked | {"top_indices": np.argsort(-PROBS).tolist()})))


def test_counts_and_clusters_have_no_other_role():
    write({"rained": HAPPENED, "days": 1 + ROWS % 2, "site": ROWS % 2, "prob": CHANCE})
    extras = assert_reads("in.csv", CHANCE, HAPPENED, "--counts days --clusters site").extras
    assert extras["counts"].tolist() == [1, 2] * 60
    assert extras["clusters"].tolist() == ["0", "1"] * 60
    assert "one role" in refusal("report in.csv --label rained --counts rained --scores prob")
    write({"y": HAPPENED, "site": ["a", ""] * 60, "prob": CHANCE})
    assert "line 3" in refusal("report in.csv --clusters site")
    write({"y": HAPPENED, "n": [1, 2.5, -1] * 40, "prob": CHANCE})
    assert "line 3" in refusal("report in.csv --counts n")
    assert "line 4" in refusal("report in.csv --weight n")


@pytest.mark.parametrize("name", ["n", "Count", "Freq"])
def test_a_tally_is_not_read_as_single_rows(name):
    write({"y": HAPPENED, "prob": CHANCE.round(1), name: 1 + ROWS % 7})
    assert choices("report in.csv") == [f"--counts {name}", "--no-counts"]
    assert not read("in.csv", "--no-counts").extras
    assert f"--counts {name}" in read("in.csv", "--label y --scores prob").notes[0]
