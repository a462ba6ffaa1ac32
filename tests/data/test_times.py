"""--time: each spelling gives the order of the times that it was written from, or is refused by its ambiguity."""

from datetime import datetime, timedelta, timezone
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from pyarrow import parquet
from torch.nn import functional as F

from ic_tool.core.errors import InputError
from ic_tool.data.times import time_order
from tests.command import save_identity
from tests.reference import draw_labels

pd = pytest.importorskip("pandas")

DAYS, MONTHS = pd.date_range("2022-12-01", periods=120), pd.date_range("2018-02-01", periods=60, freq="MS")
SCATTERED = DAYS[np.sort(np.random.default_rng(0).choice(120, 60, replace=False))]
QUARTERS, WEEKS = pd.period_range("2009Q3", periods=60, freq="Q"), pd.date_range("2022-06-06", periods=60, freq="7D")
START = datetime(2023, 10, 28, 23, tzinfo=timezone.utc)
INSTANTS = [START + timedelta(minutes=5 * step) for step in range(60)]  # Europe's clocks go back among these


def in_zones(spell, hours=(2, -5, 1)):
    return [
        spell(each.astimezone(timezone(timedelta(hours=hours[at % len(hours)])))) for at, each in enumerate(INSTANTS)
    ]


def in_berlin(each):
    return (
        f"{each + timedelta(hours=2):%F %R} CEST" if each < INSTANTS[24] else f"{each + timedelta(hours=1):%F %R} CET"
    )


IN_ORDER = {
    "23/03/01, each day": DAYS.strftime("%y/%m/%d"),
    "01/03/23, each day": DAYS.strftime("%d/%m/%y"),
    "01.03.23, each working day": pd.bdate_range("2022-12-01", periods=60).strftime("%d.%m.%y"),
    "23-03-01, each month": MONTHS.strftime("%y-%m-%d"),
    "01/03/2023, each month": MONTHS.strftime("%d/%m/%Y"),
    "3/1/23 9:05 AM": [f"{each.month}/{each.day}/{each:%y} 9:05 AM" for each in SCATTERED],
    "01 03 2023": SCATTERED.strftime("%d %m %Y"),
    "01-Mar-23": SCATTERED.strftime("%d-%b-%y"),
    "20230301": SCATTERED.strftime("%Y%m%d"),
    "202303": MONTHS.strftime("%Y%m"),
    "2023.3": [f"{each.year}.{each.month}" for each in MONTHS],
    "2023.03": MONTHS.strftime("%Y.%m"),
    "2023.25": [str(2000 + step / 4) for step in range(60)],
    "3.202": [str(float(f"{each:%m.%Y}")) for each in MONTHS],
    "2023Q1": QUARTERS.astype(str),
    "Q1 2023": QUARTERS.strftime("Q%q %Y"),
    "1Q23": QUARTERS.strftime("%qQ%y"),
    "2023M03": MONTHS.strftime("%YM%m"),
    "2023-W05": WEEKS.strftime("%G-W%V"),
    "Mar-23": MONTHS.strftime("%b-%y"),
    "23-Mar": MONTHS.strftime("%y-%b"),
    "Mar-99": pd.date_range("1997-01-01", periods=60, freq="MS").strftime("%b-%y"),
    "March 2023": MONTHS.strftime("%B %Y"),
    "12,5": [f"{step * 1.5}".replace(".", ",") for step in range(60)],
    "a spreadsheet's day numbers": [str(42736 + step) for step in range(160)],
    "seconds": [str(int(each.timestamp())) for each in INSTANTS],
    "offsets": in_zones(datetime.isoformat),
    "GMT+2": in_zones(lambda each: f"{each:%F %R} GMT{each.utcoffset() // timedelta(hours=1):+}"),
    "JavaScript's": in_zones(lambda each: f"{each:%a %b %d %Y %T GMT%z} (Some Standard Time)"),
    "e-mail's": in_zones(lambda each: f"{each:%a, %d %b %Y %T %z}"),
    "Java's": in_zones(lambda each: f"{each.isoformat()}[Etc/Some_Place]"),
    "CET and CEST": [*map(in_berlin, INSTANTS)],
    "one name": in_zones(lambda each: f"{each:%F %R} IST", (5,)),
}
UNCLEAR = {
    "23/03/01": (SCATTERED.strftime("%y/%m/%d"), "could have the day or the year first"),
    "01/03/23": (SCATTERED.strftime("%d/%m/%y"), "could have the day or the year first"),
    "230301 12:00": (SCATTERED.strftime("%y%m%d 12:00"), "could have the day or the year first"),
    "010323": (DAYS.strftime("%d%m%y"), "does not start with its year"),
    "10323": (DAYS.strftime("%d%m%y").astype(int), "does not start with its year"),
    "030123": (DAYS.strftime("%m%d%y"), "does not start with its year"),
    "032023": (MONTHS.strftime("%m%Y"), "does not start with its year"),
    "0323": (MONTHS.strftime("%m%y"), "does not start with its year"),
    "010320231200": (DAYS.strftime("%d%m%Y1200"), "does not start with its year"),
    "2023.1 for two months": ([float(f"{each.year}.{each.month}") for each in MONTHS], "or with a fraction"),
    "Mar-23": (DAYS.strftime("%b-%d"), "a month of a year, or a day of a month"),
    "two names": ([f"{each:%F %R} {('IST', 'CST')[at % 2]}" for at, each in enumerate(INSTANTS)], "as an offset"),
    "31/02/2023": (["31/02/2023", *DAYS[1:].strftime("%d/%m/%Y")], "is no day of the calendar"),
}


def save(times, name="rows.csv"):
    """Shuffled. Gives the loss of the later half."""
    torch.manual_seed(0)
    logits = 2 * torch.randn(len(times), 2)
    labels, order = draw_labels(logits), np.random.default_rng(1).permutation(len(times))
    table = pa.table({"a": logits[:, 0].numpy(), "b": logits[:, 1].numpy(), "label": labels.numpy(), "t": times})
    if name.endswith(".csv"):
        table.take(order).to_pandas().to_csv(name, index=False)
    else:
        parquet.write_table(table.take(order), name)
    return pytest.approx(F.cross_entropy(logits[len(times) // 2 :], labels[len(times) // 2 :]).item(), rel=1e-5)


def calibrate(ictool, data="rows.csv"):
    model = Path("model.pt") if Path("model.pt").exists() else save_identity("model.pt", 2)
    return ictool(
        "calibrate", model, "--data", data, "--time", "t", "--mode", "T", "--accept", "unseen,worse", "--json"
    )


def reported_loss(outcome):
    return outcome.json["results"][0]["metrics"]["nll"]


@pytest.mark.parametrize("spelling", IN_ORDER)
def test_a_spelling_gives_the_order_of_its_times(ictool, spelling):
    later = save(times := list(IN_ORDER[spelling]))

    assert reported_loss(calibrate(ictool)) == later
    assert time_order("t", [np.array(times[::-1], dtype=object)], str).tolist() == [*range(len(times))][::-1]


@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet"])
@pytest.mark.parametrize("spelling", UNCLEAR)
def test_an_unclear_order_is_named_and_iso_dates_settle_it(ictool, spelling, name):
    times, cause = UNCLEAR[spelling]
    save(list(times), name)
    assert cause in calibrate(ictool, name).refusal

    later = save(list(DAYS[: len(times)].strftime("%Y-%m-%d")), name)
    assert reported_loss(calibrate(ictool, name)) == later


@pytest.mark.parametrize(
    "times",
    [
        pa.array(INSTANTS, pa.timestamp("ms", "Europe/Berlin")),
        pa.array(DAYS.date),
        pa.array([each - START for each in INSTANTS]),
        pa.array(pd.Series(QUARTERS)),
        pa.array([float(f"{each:%m.%Y}") for each in MONTHS]),
    ],
    ids=lambda times: str(times.type)[:20],
)
def test_arrows_times_give_their_order(ictool, times):
    later = save(times, "rows.parquet")
    assert reported_loss(calibrate(ictool, "rows.parquet")) == later


def test_a_time_with_a_zone_is_not_compared_with_one_that_has_none(ictool):
    save(pa.array(INSTANTS), "validation.parquet")
    save([f"{each + timedelta(days=1):%F %R}" for each in INSTANTS], "test.csv")
    Path("spec.yaml").write_text("validation: validation.parquet\ntest: test.csv")
    assert "cannot be compared" in calibrate(ictool, "spec.yaml").refusal

    save([f"{each + timedelta(days=1):%F %R}+01:00" for each in INSTANTS], "test.csv")
    assert calibrate(ictool, "spec.yaml").json["rows"] == 60


def test_random_dates_in_any_order_of_parts_are_never_misordered():
    chance, read = np.random.default_rng(0), 0
    spellings = [
        gap.join(parts)
        for gap in ("/", "-", ".", "")
        for year in ("%y", "%Y")
        for parts in (("%d", "%m", year), ("%m", "%d", year), (year, "%m", "%d"))
    ]
    for _ in range(2000):
        span = chance.choice([10, 60, 400, 4000])
        steps = np.unique(chance.integers(span, size=chance.choice([3, 8, 40, 300]))) + chance.integers(12_000)
        days = pd.Timestamp("1990-01-01") + pd.to_timedelta(steps, unit="D")
        try:
            order = time_order(
                "t", [np.array(days.strftime(spelling := str(chance.choice(spellings))), dtype=object)], str
            )
        except InputError:
            assert not spelling.startswith("%Y")
        else:
            assert order.tolist() == [*range(len(days))], (spelling, days)
            read += 1
    assert read > 1000
