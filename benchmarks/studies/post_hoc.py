"""The ALD paper's post-hoc methods, each fitted on a trained network's validation rows."""

from collections.abc import Iterator

from torch import Tensor

from fastcal import calibrators, metrics
from fastcal.nn import Classifier
from studies.scores import BINS
from studies.tables import Part


def post_hoc(
    model: Classifier, validation: Part, test_features: Tensor, seed: int, last_layer: bool = True
) -> Iterator[tuple[str, Tensor]]:
    """Each method's name and test probabilities. ``validation`` holds the backbone's features."""
    head = model.head
    on_scores = {
        "temperature": calibrators.TemperatureScaling(from_logits=True),
        "histogram": calibrators.HistogramBinning(bins=BINS, from_logits=True),
        "auto": calibrators.Auto(from_logits=True, random_state=seed),
    }
    methods = {name: (method, head) for name, method in on_scores.items()}
    for rule in ("best", "mean"):
        adapter = calibrators.ICALDHeadAdapter(family=head.family, anchor=rule, random_state=seed)
        methods[f"adapter@{rule}"] = adapter, head.raw
    if head.family == "softmax" and last_layer:
        layer, hidden = head.output.blocks[0], head.hidden(validation.inputs)

        def nll(tilt: calibrators.TiltAndAverage) -> float:
            probs = tilt.fit(hidden, validation.labels).predict_proba(hidden)
            return metrics.nll(probs, validation.labels)

        # As a published baseline it gets no guard on accuracy, which fastcal's search has.
        tilts = (calibrators.TiltAndAverage(layer, angle=a, random_state=seed) for a in range(91))
        methods |= {
            "dirichlet": (calibrators.DirichletCalibration(from_logits=True), head),
            "tilt": (min(tilts, key=nll), head.hidden),
            "clipping": (calibrators.FeatureClipping(layer, grid="fixed"), head.hidden),
        }
    for name, (method, read) in methods.items():
        method.fit(read(validation.inputs), validation.labels)
        yield name, method.predict_proba(read(test_features))
