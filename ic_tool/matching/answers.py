"""One decision a prompt, among its answers."""

from ic_tool.core.features import Features
from ic_tool.core.head import Head
from ic_tool.core.predictions import Predictions
from ic_tool.matching.rows import RowMatcher


class AnswerMatcher(RowMatcher):
    @property
    def own_head(self) -> Head:
        return self.capturer.backend.with_head(self.capturer.backend.head)[0]

    def predictions(self, features: Features, head: Head) -> Predictions:
        """The rows that a language model gets only stand in for a fitted head, so all is judged by those."""
        return super().predictions(features, self.capturer.backend.with_head(head)[0])
