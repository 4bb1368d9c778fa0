"""Writes a calibrator's module as an ONNX graph. Importing this package needs the extra ``onnx``.

``torch.onnx`` is not used, since a step function needs every digit of float64. It has no
``searchsorted``, and it takes ``log1p(x)`` as ``log(1 + x)``.
"""

try:
    import onnx
except ModuleNotFoundError as error:
    if error.name != "onnx":
        raise
    raise ModuleNotFoundError(
        "Exporting to ONNX needs onnx. Install fastcal with its extra 'onnx': "
        'pip install ".[onnx]" in its source folder',
        name="onnx",
    ) from None

from fastcal.calibrators.export._model import to_model
