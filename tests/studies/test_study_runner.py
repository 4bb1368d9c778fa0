"""Resuming, bad input, the splits and the statistics."""

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from sklearn.datasets import load_wine
from studies import recipe, runner
from studies.command import main
from studies.networks import NETWORKS, Task
from studies.scores import all_scores
from studies.summaries.calibrators import leaders
from studies.summaries.ranks import critical_difference, draw_diagrams, ranks
from studies.tables import make_split, read_table, softening_scaler, split_rows
from studies.tabular import PAPER_EPOCHS

import fastcal


def test_a_second_run_does_only_what_the_first_left(tmp_path):
    calls = []

    def job(name):
        def work():
            calls.append(name)
            yield {"name": name}
            if calls == ["a", "b"]:
                raise RuntimeError("the first try fails halfway")

        return runner.Job(f"study/{name}", work)

    jobs = [job(name) for name in "abc"]
    assert runner.run(jobs, tmp_path, workers=1) == ["study/b"]
    with pytest.raises(ValueError, match="1 of 3 runs are missing"):
        runner.results(jobs, tmp_path)
    assert runner.run(jobs, tmp_path, workers=1) == []
    assert calls == ["a", "b", "c", "b"]
    assert list(runner.results(jobs, tmp_path).name) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("study", "folder", "message"),
    [("calm", "absent", "--data must be a folder"), ("predictions", "", r"must hold .npz files")],
)
def test_a_wrong_folder_is_named(tmp_path, capsys, study, folder, message):
    with pytest.raises(SystemExit):
        main([study, "--data", str(tmp_path / folder), "--runs", str(tmp_path)])
    assert message in capsys.readouterr().err


def test_options_choose_part_of_a_study(tmp_path, capsys):
    options = ["--data", str(tmp_path), "--runs", str(tmp_path), "--rows", "500", "--no-augment"]
    part = ["--datasets", "sst2", "--networks", "ald", "--epochs", "3"]
    assert main(["finetuned_short", *options, *part]) == 1  # The folder holds no sentences.
    assert "[1/1] finetuned/sst2_3epochs_1splits_500rows_batch512" in capsys.readouterr().out
    assert main(["tabular", *options[:4], "--networks", "ald", "--workers", "1"]) == 1
    assert "[5/5] tabular/adult_100epochs_5splits/ald" in capsys.readouterr().out
    with pytest.raises(SystemExit):
        main(["calm", *options])
    assert "--rows applies only to finetuned" in capsys.readouterr().err


def test_a_missing_table_gives_no_page(tmp_path, capsys):
    folders = ["--data", str(tmp_path), "--runs", str(tmp_path)]
    assert main(["corruptions", *folders, "--workers", "1"]) == 1
    assert "wdbc.data" in capsys.readouterr().out
    assert not list(tmp_path.rglob("*.md"))


def test_held_out_rows_reach_neither_training_nor_the_scaler():
    inputs, labels = load_wine(return_X_y=True)
    train, validation, test = split_rows(labels, seed=3)
    assert sorted([*train, *validation, *test]) == list(range(178))
    assert [len(train), len(validation), len(test)] == [124, 18, 36]
    changed = inputs.copy()
    changed[[*validation, *test]] = 1e6
    assert make_split(changed, labels, 3).train.inputs.equal(
        make_split(inputs, labels, 3).train.inputs
    )


def test_a_rows_own_label_plays_no_part_in_its_validation_score():
    scores, labels = torch.randn(40, 2).double(), torch.arange(40) % 2
    before = recipe.out_of_fold("platt", scores, labels, folds=2)
    labels[0] = 1
    after = recipe.out_of_fold("platt", scores, labels, folds=2)
    assert before[0].equal(after[0])
    assert not before.equal(after)


@pytest.mark.parametrize(("methods", "published"), [(7, 1.34), (12, 2.48)])
def test_critical_differences_are_the_papers(methods, published):
    assert critical_difference(methods, blocks=45) == pytest.approx(published, abs=0.005)


def test_the_floored_nll_bounds_what_one_row_costs():
    probs = torch.tensor([[1e-40, 1], [0.5, 0.5], [0.25, 0.75], [0.8, 0.2]], dtype=torch.float64)
    scores = all_scores(probs, torch.tensor([0, 1, 1, 0]))
    assert scores["floored_nll"] == pytest.approx(-np.log([1e-6, 0.5, 0.75, 0.8]).mean())
    assert scores["nll"] == pytest.approx(-np.log([1e-40, 0.5, 0.75, 0.8]).mean())


def test_ranks_know_which_way_is_better():
    scores = {"method": list("abc"), "accuracy": [0.9, 0.8, 0.8], "nll": [0.1, 0.3, 0.2]}
    rows = pd.DataFrame(scores).assign(dataset="d", split=0)
    assert ranks(rows, "abc", ["accuracy", "nll"]).to_numpy().tolist() == [[1, 2.75, 2.25]]


def test_diagrams_rank_the_methods(tmp_path, monkeypatch):
    drawn = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: drawn.extend(figure.axes))
    rows = pd.DataFrame({"method": list("bac") * 8, "split": np.arange(24) // 3, "dataset": "d"})
    rows["ece"] = rows["nll"] = [0.2, 0.1, 0.3] * 8
    draw_diagrams(tmp_path / "ranks.png", rows, [list("abc")], ["ece"])
    assert {text.get_text().strip() for text in drawn[0].texts} >= {"a (1.0)", "(3.0) c"}
    assert "Friedman p = 0.0003" in drawn[0].get_title()  # exp(-8), from chi-squared 16


def test_the_wide_network_is_that_of_tabular_classifier():
    inputs, labels = load_wine(return_X_y=True)
    fitted = fastcal.TabularClassifier("ald", max_epochs=1, validation_fraction=0).fit(
        inputs, labels
    )
    ours = Task("wine", 1, wide=True).build(NETWORKS["ald"], 13, 3)
    for part in ("backbone", "head.hidden", "head.output"):
        assert str(ours.get_submodule(part)) == str(fitted.model_.get_submodule(part))
    assert ours.head.extra_repr() == fitted.model_.head.extra_repr()
    assert ours.head.output.bias.abs().max() < 1  # It has the paper's start,
    features = 100 * torch.randn(50, 128)
    assert torch.equal(ours.eval().log_probs_from(features), ours.head(features))  # and no floor.
    scaled = softening_scaler().fit(inputs).transform(3 * inputs)
    np.testing.assert_allclose(scaled, fitted.scaler_.transform(3 * inputs))


def test_leaders_are_the_best_two_and_their_equals():
    trials = np.arange(10.0)
    errors = pd.DataFrame({"a": trials, "b": trials + 20, "c": trials + 21, "d": trials + 40})
    assert leaders(errors) == ["a", "b", "c"]


def test_the_real_tables_have_the_papers_columns(data_folder):
    shapes = [read_table(data_folder, name)[0].shape for name in PAPER_EPOCHS]
    assert shapes == [(569, 30), (299, 23), (12330, 28), (13611, 16), (30162, 104)]
