"""The ALD paper's post-hoc methods, each fitted on a trained network's validation rows."""

from collections.abc import Iterator

from torch import Tensor

from fastcal import calibrators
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
        # By the ECE of a few dozen rows, it would tilt until the accuracy is that of chance.
        tilt = calibrators.TiltAndAverage(head.output.blocks[0], criterion="nll", random_state=seed)
        methods |= {
            "dirichlet": (calibrators.DirichletCalibration(from_logits=True), head),
            "tilt": (tilt, head.hidden),
            "clipping": (calibrators.FeatureClipping(head.output.blocks[0]), head.hidden),
        }
    for name, (method, read) in methods.items():
        method.fit(read(validation.inputs), validation.labels)
        yield name, method.predict_proba(read(test_features))
