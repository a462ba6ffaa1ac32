"""The terms that a report uses, for a reader who is new to them."""

from ic_tool.report.record import Record

_METHODS = {
    "BatchNorm": "BatchNorm means that the network's normalisation statistics were estimated afresh.",
    "IC-O": "IC-O (Inference Calibration of the output layer) refits the last layer's weights.",
    "IC-A": "IC-A (affine Inference Calibration) refits a scale and an offset for each of the last layer's inputs.",
    "vector": "Vector scaling gives each class's score a scale and an offset.",
    "matrix": "Matrix scaling remixes the classes' scores.",
    "linear": "A linear correction multiplies each prediction by one number, and adds another.",
    "T": "T is a temperature, which softens or sharpens the confidence and keeps the predicted class.",
    "prior": "A prior moves the last layer's bias to the classes' shares in production.",
    "conformal offset": "A conformal offset widens or narrows the intervals until they hold their stated coverage.",
}
_OVERLAP = "mIoU and Dice measure how far the predicted classes overlap the labelled ones, and count each class alike."
_BOXES = (
    "A box is a match if it covers an object of its class at IoU 0.5. AP is COCO's average precision, and recall "
    "counts "
    "every object but crowds."
)
_ECE = "ECE, the expected calibration error, is the mean gap between a model's confidence and how often it is right."
_POSITIVE_ECE = "ECE, the expected calibration error, is the mean gap between the probability of a yes and its rate."


def glossary(report: Record) -> str:
    used = report.calibration.chosen.split(" + ") if report.calibration else []
    metrics = report.reference.metrics
    terms = [_POSITIVE_ECE if "base_rate" in metrics else _ECE] * ("ece" in metrics)
    terms += [_BOXES if report.has_boxes else _OVERLAP] * bool(report.positions)
    return " ".join([*terms, *(text for name, text in _METHODS.items() if name in used)])
