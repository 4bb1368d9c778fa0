"""Judges a model's probabilities, repairs them, and ships the repair.

    python examples/quickstart.py [FOLDER]

It writes a picture, a report and the calibrator into FOLDER, by default ``build/quickstart``, and
needs the extras ``plot`` and ``onnx``. The handwritten digits, by E. Alpaydin (UCI repository),
come with scikit-learn.
"""

import argparse
from pathlib import Path

from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier

import fastcal


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    # A third of the images train the model, a third calibrate it, and a third test the result.
    X, y = load_digits(return_X_y=True)
    model = RandomForestClassifier(random_state=0).fit(X[::3], y[::3])
    scores, labels = model.predict_proba(X[1::3]), y[1::3]
    before, test_labels = model.predict_proba(X[2::3]), y[2::3]

    print("1. Judge a random forest on handwritten digits\n")
    report = fastcal.report(scores, labels, title="A random forest on digits")
    print(report.verdict)
    report.save(folder / "report.html")

    print(f"\n2. Repair it, and score {len(test_labels)} other images\n")
    calibrator = fastcal.calibrate(scores, labels, random_state=0)
    stages = {"Before": before, "After": calibrator.predict_proba(before)}
    print(f"{'':<8} {'accuracy':>8} {'NLL':>6} {'Brier':>6} {'ECE':>6}")
    for name, probs in stages.items():
        found = fastcal.metrics.evaluate(probs, test_labels)
        print(f"{name:<8}", "{accuracy:8.3f} {nll:6.3f} {brier:6.3f} {ece:6.3f}".format(**found))
    figure = Figure(figsize=(9, 4.6), layout="constrained")
    for ax, (name, probs) in zip(figure.subplots(1, 2), stages.items(), strict=True):
        fastcal.plots.reliability_diagram(probs, test_labels, ax=ax, smooth=True)
        ax.set_title(name)
    figure.savefig(folder / "quickstart.png", dpi=100)

    print("\n3. Ship the repair\n")
    calibrator.save(folder / "digits.fastcal")  # for fastcal.load and `fastcal apply`
    calibrator.to_onnx(folder / "digits.onnx")  # for any ONNX runtime, without torch
    print(f"Wrote report.html, quickstart.png, digits.fastcal and digits.onnx in {folder}")

    info = fastcal.build_info()
    backend = f"native ({info['isa']})" if info["native"] else f"reference ({info['error']})"
    print(f"\nbackend: {backend}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, default=Path("build/quickstart"))
    main(parser.parse_args().folder)
