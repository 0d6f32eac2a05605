"""Dates, clocks and counts: read in the one way that fits, or not at all."""

import numpy as np
import pandas as pd
import pytest
from support import read_file as read

import envs_context as envs


def table(times, name="date"):
    return f"{name};sales\n" + "".join(f"{time};{k}\n" for k, time in enumerate(times))


FORMS = {"%y-%m-%d": "year", "%y/%m/%d": "year", "%d.%m.%y": "day", "%d-%b-%y": "day"}
FORMS |= {"%m/%d/%y": "month", "%d/%m/%Y": "day", "%-m/%-d/%Y": "month", "%Y %b %d": "year"}


@pytest.mark.parametrize("form, order", FORMS.items())
def test_dates_are_read_right_or_asked_about_and_the_flag_settles_it(form, order):
    rng, asked = np.random.default_rng(list(form.encode())), 0
    for _ in range(25):
        start = pd.Timestamp("1999-01-01") + pd.Timedelta(days=int(rng.integers(9000)))
        freq, count = rng.choice(["D", "7D", "MS"]), rng.choice([3, 20, 60])
        dates = pd.date_range(end=start, periods=count, freq=freq)
        text = table(dates.strftime(form)[:: rng.choice([1, -1])])
        assert read(text, date_order=f"{order}-first").values.index.equals(dates)
        try:
            assert read(text).values.index.equals(dates)
        except envs.RunError as error:
            assert f"--date-order {order}-first" in str(error)
            assert count < 60 or freq == "MS"
            asked += 1
    assert asked < 20


def test_twenty_days_with_two_digit_years_are_never_nineteen_years():
    text = table(f"24-01-{day:02}" for day in range(1, 21))
    with pytest.raises(envs.RunError, match="--date-order day-first or --date-order year-first"):
        read(text)
    assert "20 days from 2024-01-01" in read(text, date_order="year-first").summary


def test_impossible_date_does_not_turn_the_day_into_the_year():
    with pytest.raises(envs.RunError, match="'30/02/24' is not a day-first date"):
        read(table(["27/01/24", "28/01/24", "14/02/24", "30/02/24", "01/03/24"]))


@pytest.mark.parametrize(
    "times, name, unit, summary",
    [
        ([45413, 45420, 45427], "date", None, "3 weeks from 2024-05-01"),
        (["45413,4", "45413,9", "45414,1"], "Order date", None, "2 days from 2024-05-01"),
        ([45413, 45420], "week", "spreadsheet-days", "2 weeks from 2024-05-01"),
        ([45413, 45415], "period", "periods", "3 periods from 45413"),
        ([1714564800, 1714651200], "timestamp", "seconds", "2 days from 2024-05-01"),
        (["2024-01-15", "2024-02-15", "2024-04-15"], "date", None, "4 months from 2024-01-15"),
    ],
)
def test_demand_by_other_counts_of_time(times, name, unit, summary):
    assert summary in read(table(times, name), time_unit=unit).summary


@pytest.mark.parametrize(
    "times, name, unit, seconds",
    [
        (["00:59", "01:00", "01:01"], "time", "mm:ss", 2),
        (["08:59", "09:00", "09:01"], "time", "hh:mm", 120),
        (["59:59", "60:00", "60:01"], "time", None, 2),
        (["59:59", "1:00:00", "1:00:01"], "time", None, 2),
        (["00:00,0", "00:00,1", "00:00,2"], "time", None, 0.2),
        (["8:00:00.5", "8:00:01", "8:00:01.5"], "time", None, 1),
        (["11:59:59 AM", "12:00:00 PM", "12:00:01 PM"], "time", None, 2),
        (["45413.2500000000", "45413.2500115741", "45413.2500231481"], "timestamp", None, 2),
        (["0.25000000", "0.25001157", "0.25002315"], "time", "spreadsheet-days", 2),
        ([0, 50, 100], "time_ms", None, 0.1),
        ([0, 1, 2], "Time (min)", "minutes", 120),
        ([1714564800000, 1714564800050], "timestamp", "ms", 0.05),
    ],
)
def test_speed_log_lasts_as_long_as_it_did_and_any_doubt_is_named(times, name, unit, seconds):
    index = read(table(times, name), kind="speed", time_unit=unit).values.index
    second = pd.Timedelta(seconds=1) if isinstance(index, pd.DatetimeIndex) else 1
    assert (index[-1] - index[0]) / second == pytest.approx(seconds) and len(index) == len(times)
    if unit:
        with pytest.raises(envs.RunError, match=f"--time-unit.*{unit}"):
            read(table(times, name), kind="speed")


@pytest.mark.parametrize("times", [[45413, 45420], [202451, 202452, 202501]])
def test_large_period_numbers_are_asked_about(times):
    with pytest.raises(envs.RunError, match="--time-unit periods"):
        read(table(times, "week"))
