"""The first paper's two tables, each divided 75 to 25 as it divides them."""

from pathlib import Path

import numpy as np

from ic_tool.core.errors import InputError
from ic_tool.core.files import write_file

VOYAGES = 13_958
PORTS = 214  # with five ship types and three numbers, the 436 inputs that the paper's parameter count implies
KNOTS = {"bulk": 12.0, "container": 19.0, "general": 13.0, "tanker": 14.0, "vehicle": 17.0}
EARTH_RADIUS = 3440  # nautical miles


def write_housing(source: Path, folder: Path) -> None:
    if not source.is_file():
        raise InputError(f"{source}: no such file. Copy datasets/housing/housing.csv of ageron/handson-ml2 there.")
    header, *lines = source.read_text().splitlines()
    _divide(header, lines, folder, "housing")


def write_shipment(folder: Path) -> None:
    """Days at sea are distance over speed, with a wait at each port and 10 % noise."""
    random = np.random.default_rng(0)
    places = random.normal(size=(PORTS, 3))
    places /= np.linalg.norm(places, axis=1, keepdims=True)
    waits = random.gamma(2.0, 0.5, PORTS)

    origins, destinations = (random.permutation(np.arange(VOYAGES) % PORTS) for _ in range(2))
    distances = EARTH_RADIUS * np.arccos((places[origins] * places[destinations]).sum(axis=1).clip(-1, 1))
    types = random.choice(list(KNOTS), VOYAGES)
    draughts, efficiencies = random.uniform(6, 16, VOYAGES), random.uniform(0.7, 1.0, VOYAGES)
    knots = np.array([KNOTS[each] for each in types]) * efficiencies * (1.2 - 0.02 * draughts)
    days = (distances / knots / 24 + waits[origins] + waits[destinations]) * random.lognormal(0, 0.1, VOYAGES)

    rows = zip(distances, draughts, efficiencies, types, origins, destinations, days, strict=True)
    lines = ["{:.0f},{:.1f},{:.2f},{},port{:03},port{:03},{:.2f}".format(*row) for row in rows]
    _divide("distance,draught,efficiency,ship_type,origin,destination,days", lines, folder, "shipment")


def _divide(header: str, lines: list[str], folder: Path, name: str) -> None:
    order = np.random.default_rng(0).permutation(len(lines))
    for split, positions in zip(("train", "test"), np.split(order, [len(lines) * 3 // 4]), strict=True):
        text = "\n".join([header, *(lines[position] for position in positions)]) + "\n"
        write_file(folder / f"{name}-{split}.csv", text.encode())
