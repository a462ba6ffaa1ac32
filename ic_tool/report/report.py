"""What a command returns: the record, with the ways to show it."""

from ic_tool.report.conclusion import conclusion
from ic_tool.report.json_format import to_json
from ic_tool.report.record import Record


class Report(Record):
    @property
    def conclusion(self) -> str:
        """The verdict, in one sentence."""
        return conclusion(self)

    def to_json(self) -> str:
        return to_json(self)

    def __str__(self) -> str:
        return "\n".join([self.conclusion, *(f"Doubt: {each}" for each in self.warnings)])

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        from ic_tool.report.html_format import to_notebook

        return to_notebook(self)
