"""The lines of a report, and their predictions on the same rows."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from ic_tool.core.features import Features
from ic_tool.core.predictions import Predictions
from ic_tool.data.rows import Rows
from ic_tool.fit.mixture import growing_mixtures
from ic_tool.pipeline.context import Context
from ic_tool.pipeline.measure import Entry
from ic_tool.pipeline.positions.stream import Member, Mixture, stream
from ic_tool.pipeline.predictor import Predictor


class Scored:
    """Some rows, with the features that each model has given for them."""

    def __init__(self, context: Context, rows: Rows, description: str) -> None:
        self._context, self.rows, self._description = context, rows, description
        self._features: dict[int, Features] = {}

    def knows(self, predictor: Predictor, features: Features) -> None:
        self._features[id(predictor.capturer)] = features

    def features(self, predictor: Predictor) -> Features:
        if id(predictor.capturer) not in self._features:
            self.knows(predictor, predictor.features(self.rows, self._description))
        return self._features[id(predictor.capturer)]

    def entries(self, variants: Sequence[Mixture]) -> list[Entry]:
        """A final head is rounded as it will be stored."""
        if not variants[0].members[0].predictor.labelling.position_axes:
            return [Entry(each.name, each.role, self._mixed(each)) for each in variants]
        members = {member for each in variants for member in each.members}
        stored = {
            each: replace(each, head=each.head and each.predictor.backend.with_head(each.head)[0]) for each in members
        }
        as_stored = [replace(each, members=[stored[member] for member in each.members]) for each in variants]
        return stream(self._context, self.rows, as_stored)

    def _mixed(self, variant: Mixture) -> Predictions:
        def own(member: Member) -> Predictions:
            features = self.features(member.predictor)
            if member.head and variant.role != "stage":
                return member.predictor.predictions_as_stored(self.rows, features, member.head)
            return member.predictor.predictions(self.rows, features, member.head)

        return replace(deque(growing_mixtures([*map(own, variant.members)]), maxlen=1)[0], threshold=variant.threshold)
