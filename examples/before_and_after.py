"""Calibrates two models of scikit-learn's handwritten digits, and draws them before and after.

    python examples/before_and_after.py [FIGURE.png] [REPORT.html]

Needs the extra ``plot``. The data, by E. Alpaydin (UCI repository), comes with scikit-learn.
"""

import argparse

from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import KFold, cross_val_predict, train_test_split
from sklearn.naive_bayes import GaussianNB

import fastcal

MODELS = {
    "Naive Bayes": GaussianNB(var_smoothing=0.05),
    "Random forest": RandomForestClassifier(random_state=0),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("figure", nargs="?", default="before_and_after.png")
    parser.add_argument("report", nargs="?", help="also saves the last model's report")
    arguments = parser.parse_args()

    X, y = load_digits(return_X_y=True)
    X_train, X_test, y_train, y_test = train_test_split(X, y, train_size=0.2, random_state=0)
    # Each test row is calibrated by a fit on the other half, so "after" is held out too.
    calibrator = fastcal.calibrators.Auto(random_state=0)
    halves = KFold(2, shuffle=True, random_state=0)
    figure = Figure(figsize=(9, 4.8), layout="constrained")
    for ax, (name, model) in zip(figure.subplots(1, 2), MODELS.items(), strict=True):
        before = model.fit(X_train, y_train).predict_proba(X_test)
        after = cross_val_predict(calibrator, before, y_test, cv=halves, method="predict_proba")
        stages = {"Before": before, "After": after}
        fastcal.plots.reliability_diagram(stages, y_test, ax=ax, smooth=True)
        ax.set_title(f"{name}, on {len(y_test):,} held-out digits")
        for stage, probs in stages.items():
            report = fastcal.report(probs, y_test, method=None)
            print(f"{name}, {stage.lower()}: {report.verdict}")
    figure.savefig(arguments.figure, dpi=110)
    print(f"Wrote {arguments.figure}")
    if arguments.report:
        fastcal.report(before, y_test, title=f"{name} on digits").save(arguments.report)
        print(f"Wrote {arguments.report}")


if __name__ == "__main__":
    main()
