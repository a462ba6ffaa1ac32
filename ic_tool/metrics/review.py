"""What a reviewer looks at: the confusions, each class's recall, the worst rows, and what abstaining would buy."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Confusions:
    """Of one result. Counts are weighted as the figures are."""

    cells: tuple[tuple[int, int, float], ...]  # the actual class, the decided one, and their count, where there is any
    recalls: tuple[float, ...]  # of each class or label
    answered: tuple[float, ...]  # shares, the surest decisions first
    errors: tuple[float, ...]  # among those


@dataclass(frozen=True)
class Mistake:
    place: str
    key: str  # the row's id, where the data has one
    loss: float
    actual: str
    predicted: str
    text: str = ""
    picture: bytes = b""  # PNG


@dataclass(frozen=True)
class Review:
    classes: tuple[str, ...]
    counts: tuple[float, ...]  # of each class
    results: tuple[Confusions, ...]  # the reference's if there is another, and the last one's; none for a regression
    worst: tuple[Mistake, ...]
