"""The reader of users' files, from the bytes to the clean series."""

import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import python
from support import read_file as read

import envs_context as envs
from rs_tools.traces import sheet

DATES = ["%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y"]
DATES += ["%-m/%-d/%y", "%d-%b-%y", "%B %-d, %Y", "%A, %d %B %Y", "%a %d/%m/%Y", "%d-%m-%Y %H:%M"]
DATES += ["%Y-%m-%dT%H:%M:%S+02:00", "%-m/%-d/%Y %-I:%M %p"]
MARKS = [(".", ""), (",", ""), (".", ","), (",", "."), (",", "\xa0"), (".", "'")]


def resaved(dates, values, rng):
    """A long file of the series, in one of the many ways that people and spreadsheets save one."""

    def pick(options):
        return options[rng.integers(len(options))]

    form, (mark, group), rows = pick(DATES), pick(MARKS), []
    for date, value in zip(dates.tolist(), values, strict=True):
        for part in pick([[value], [value / 4, 3 * value / 4]]):
            number = f"{part:,.2f}".translate(str.maketrans({".": mark, ",": group}))
            rows.append([date.strftime(form), pick(["Brötchen", " BRÖTCHEN "]), number])
        rows += pick(
            [[], [], [[]], [["", "", ""]], [[date.strftime(form), 'Pie, "big"; hot', "7"]]]
        )
    titles = pick([[], [["Sales"], []], [["Sales", "", ""], ["Shop 2; week 3, draft", "", ""]]])
    footer = pick([[], [[], ["Source: the till"]], [["Total", "", "99"]]])
    table = [*titles, ["Date", "Product", pick(["sales", " SALES "])], *rows[:: pick([1, -1])]]
    text = io.StringIO()
    dialect = {"delimiter": pick(",;\t|"), "lineterminator": pick(["\n", "\r\n", "\r"])}
    csv.writer(text, quoting=pick([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), **dialect).writerows(
        table + footer
    )
    return text.getvalue().encode(pick(["utf-8", "utf-8-sig", "cp1252", "utf-16"]))


@pytest.mark.parametrize("name", envs.shipped_demand())
def test_shipped_series_read_the_same_however_they_are_saved(name):
    dates, values = envs.shipped_demand()[name]
    dates, values, rng = dates[:120], 13 * values[:120], np.random.default_rng(list(name.encode()))
    for _ in range(8):
        trace = read(resaved(dates, values, rng), where=("product=brötchen",))
        assert np.array_equal(trace.values.index, dates) and np.array_equal(trace.values, values)


@pytest.mark.parametrize(
    "text, options, values",
    [
        ("sales\n1,5\n2,25\n", {}, [1.5, 2.25]),
        ("sales\n1\n\n3\n\n\n", {}, [1, np.nan, 3]),
        ("sep=;\nweek (1, 2, 3);sales\n1;4;\n1;5;\n", {}, [4, 5]),
        ("a,sales\nx,1.234\ny,987\n", {}, [1.234, 987]),
        ("temp;sales\n0,5;1.234\n3;987\n", {}, [1234, 987]),
        ("count;sales\n65556;223.270\n3;96.042\n", {}, [223.27, 96.042]),
        ('a,sales\nx,"1,234"\ny,987\n', {"decimal": "point"}, [1234, 987]),
        ('a,sales\nx,"1,234"\ny,987\n', {"decimal": "comma"}, [1.234, 987]),
        ("date,sales\n45294,1\n45292,2\n", {}, [2, np.nan, 1]),
        ("item,sales\nMarzipan 100,1\nDecaf 250,2\n", {}, [1, 2]),
        ("time,sales\nday,kg\n1,10\n2,12\n", {}, [10, 12]),
        ("date,sales\n2024-05-01,10\n2024-05-01,-2\n2024-05-02,7\n", {}, [8, 7]),
        ("shop,sales\na,1\nb,2\nTotal,3\n", {}, [1, 2]),
        ("day,sales\n3,1\n1,2\n1,2\n", {"time_column": "Day"}, [4, np.nan, 1]),
        ("date,sales\nsoon,1\nlater,2\n", {"time_column": "none"}, [1, 2]),
        ("d,sales\n01/02/2024,1\n02/02/2024,2\n", {"date_order": "day-first"}, [1, 2]),
        ("d,sales\n01/01/2024,1\n03/01/2024,2\n", {"date_order": "month-first"}, [1, np.nan, 2]),
        ("Title\nMonth,sales\nOct 2024,3\nSep 2024,2\nJul 2024,1\n", {}, [1, np.nan, 2, 3]),
        ("d,sales\n2024-01-31,1\n2024-02-29,2\n", {}, [1, 2]),
        ("d,sales\n2024-01-02,1\n2024-01-09,2\n2024-01-23,3\n", {}, [1, 2, np.nan, 3]),
    ],
)
def test_small_files_give_their_values(text, options, values):
    np.testing.assert_array_equal(read(text, **options).values, values)


GAPPY = "date,sales\n" + "".join(
    f"2024-01-{d:02},{'' if d == 9 else d}\n" for d in range(1, 13) if d != 11
)


def test_blanks_and_missing_days_are_reported_and_stay_unknown():
    trace = read(GAPPY)
    assert "12 days from 2024-01-01 to 2024-01-12; total 58." in trace.summary
    assert "Blank fields: 1, from row 10. Missing days: 1, from 2024-01-11." in trace.summary
    assert trace.csv().endswith("2024-01-09,\n2024-01-10,10\n2024-01-11,\n2024-01-12,12\n")


@pytest.mark.parametrize("gaps, filled", [("zero", [0, 10, 0, 12]), ("repeat", [2, 10, 4, 12])])
def test_gaps_are_filled_only_when_asked(gaps, filled):
    trace = read(GAPPY, gaps=gaps)
    assert trace.values.tolist()[-4:] == filled and f"--gaps {gaps}: 2" in trace.summary


@pytest.mark.parametrize(
    "text, times",
    [
        ("v\n1\n2\n3\n", ["0", "1", "2"]),
        ("Time (s);v\n0,2;3\n0,1;2\n0;1\n", ["0", "0.1", "0.2"]),
        ("time,v\n10:00:00,1\n10:00:01,2\n10:00:02,3\n", ["36000", "36001", "36002"]),
        (
            "at,v\n31/01/2024 23:59:59,1\n01/02/2024 00:00:00,2\n01/02/2024 00:00:01,3\n",
            ["2024-01-31T23:59:59.000", "2024-02-01T00:00:00.000", "2024-02-01T00:00:01.000"],
        ),
    ],
)
def test_a_speed_log_keeps_every_row_with_its_time(text, times):
    rows = read(text, "v", "speed").csv().split()
    assert rows == ["time,value", *(f"{time},{v}" for v, time in enumerate(times, 1))]


def speed_log(*stretches):
    """Stretches of one row a second, each as (first second, rows, speed)."""
    start = pd.Timestamp("2024-05-01 08:00")
    rows = ((first + k, speed) for first, count, speed in stretches for k in range(count))
    return "at,v\n" + "".join(f"{start + pd.Timedelta(seconds=t)},{v}\n" for t, v in rows)


def test_dropout_is_counted_in_seconds_and_each_is_filled():
    log = read(speed_log((0, 10, 30), (20, 10, 30)), "v", "speed", gaps="zero")
    assert "Missing seconds: 10, from 2024-05-01 08:00:10." in log.summary
    assert log.values.tolist() == [30] * 10 + [0] * 10 + [30] * 10


def test_long_break_ends_a_trip_and_no_episode_spans_it():
    log = read(speed_log((0, 60, 10), (3600, 60, 20)), "v", "speed", gaps="zero")
    assert "Missing seconds: 0. Trips: 2; the first break is 59 minutes" in log.summary
    Path("trips.csv").write_text(log.csv())
    env, seen = envs.make_env("Hopper-acc", {"series": "trips.csv"}), set()
    task = env.unwrapped
    task.robot.step = lambda _: (np.zeros(11), 0, False, False, {"x_velocity": 0})
    for seed in range(30):
        speeds = {x.observation[-1].round(6) for x in envs.play(env, lambda _: np.zeros(3), seed)}
        assert len(speeds) == 1
        seen |= speeds
    assert seen == {1, 2}


LONG = "date,product,sales\n" + "".join(
    f"2024-01-{day:02},{product},{day}\n"
    for day in range(1, 21)
    for product, days in {"Bread": range(21), "Buns": range(6), "Pie": (8, 15)}.items()
    if day in days
)


@pytest.mark.parametrize(
    "product, values",
    [("Buns", [1, 2, 3, 4, 5] + [0] * 15), ("Pie", [8, 0, 0, 0, 0, 0, 0, 15, 0, 0, 0, 0, 0])],
)
def test_product_runs_from_its_launch_to_the_files_end_in_the_files_periods(product, values):
    series = read(LONG, where=(f"product={product}",), gaps="zero")
    assert series.values.tolist() == values and f"days: {values.count(0)}," in series.summary


TILL = "Till 2\nDate,Time,Item\n" + "".join(
    f"2024-05-0{day},09:10:00,{item}\n"
    for day, items in {1: "RRT", 2: "T", 4: "RRR", 5: "T"}.items()
    for item in items
)


def test_count_is_a_days_rows_and_a_day_without_any_is_a_gap():
    counts = read(TILL, None, count=True, where=("Item=R",)).values
    np.testing.assert_array_equal(counts, [2, 0, np.nan, 3, 0])
    assert read(TILL, None, count=True, gaps="zero").values.tolist() == [3, 1, 0, 3, 1]
    for column, count in (("Item", True), (None, False)):
        with pytest.raises(envs.RunError, match="either --column or --count"):
            read(TILL, column, count=count)


@pytest.mark.parametrize(
    "name, saved, given",
    [("Pâté", "cp1252", None), ("Żytni", "cp1250", "cp1250"), ("食パン", "shift_jis", "shift_jis")],
)
def test_short_file_with_accents_in_an_old_encoding(name, saved, given):
    text = f"item;sales\n{name};1\n{name};2\n".encode(saved)
    assert read(text, where=(f"item={name}",), encoding=given).values.tolist() == [1, 2]
    with pytest.raises(envs.RunError, match="not in --encoding nonsense"):
        read(text, encoding="nonsense")
    if given == "cp1250":  # which is also valid as cp1252
        with pytest.raises(envs.RunError, match="--encoding"):
            read(text, where=(f"item={name}",))


def test_repeated_time_in_a_speed_log_is_refused():
    with pytest.raises(envs.RunError, match=r"row 3.*repeats a time"):
        read("secs,v\n0,1\n0,2\n", "v", "speed")


@pytest.mark.parametrize("text", [GAPPY, "a,sales\nx,1.234\ny,\nz,1e-7\n"])
def test_a_clean_file_reads_as_itself(text):
    clean = read(text).csv()
    assert read(clean, "value").csv() == clean


@pytest.mark.parametrize(
    "text, cause",
    [
        ("d,sales\n01/02/2024,1\n02/02/2024,2\n", r"row 2.*'01/02/2024'.*--date-order day-first"),
        ("d,sales\n13/01/2024,1\n14/01/2024,1\n01/15/2024,2\n", r"row 4.*not a day-first date"),
        ("d,sales\n2024-02-28,1\n2024-02-30,2\n", r"row 3.*'2024-02-30' is not a date"),
        ("d,sales\nJan 5,1\nJan 6,2\n", r"row 2.*'Jan 5' is not a date"),
        ("Day,sales\n6,1\n7,2\n1,2\n", r"row 4.*'1' is not a date.*--time-column none"),
        ("Datum;sales\n2. Okt 2024;1\n1. Okt 2024;2\n", r"row 2.*'2. Okt 2024' is not a date"),
        ("d,sales\n2024-01-01,1\n,2\n2024-01-03,1\n", r"row 3.*no time"),
        (
            "a,b,sales\n2024-01-01,2024-01-03,1\n2024-01-02,2024-01-04,1\n",
            "'a' and 'b'.*--time-column",
        ),
        ("id;sales\n10001;1.234\n10002;987\n", r"row 2.*'1.234'.*--decimal point"),
        ('a,sales\nx,987\ny,"1,234"\n', r"row 3.*'1,234'.*--decimal"),
        ("a;sales\nx;1,5\ny;2,5\nz;3.5\n", r"row 4.*'3.5'.*decimal comma"),
        ("Title\n\na,sales\nx,1\n\ny,12 kg\n", r"row 6.*'12 kg' is not a number"),
        ("a,sales\nx,1\ny,-3\n", r"row 3.*'-3' is negative"),
        ("d,sales\n2024-05-01,1\n2024-05-02,-2\n", r"2024-05-02 is negative \(-2\) after refunds"),
        ("Product,W0,W1,W2\nsales,4,6,5\nreturns,1,0,2\n", "lies on its side"),
        ("a,sales\nx,1\ny,inf\n", r"row 3.*'inf'"),
        ("a,sales\nx,1\ny,1e999\n", r"row 3.*limit"),
        ("a,sales\nx,1\ny,1,234\n", r"row 3, 'y,1,234', has 3 fields"),
        ("a,sales,note\nx,1,\ny,1,234,\n", r"row 3.*has 4 fields"),
        ('a,sales\nx,1\n"y,2\nz,3\n', r"row 3.*quote"),
        ("a,sales\nx,1\n", "too short"),
        ("d,sales\n2024-01-02,1\n2024-01-02,1\n", "too short"),
        ("a,sale\nx,1\n", "no column 'sales'; row 1 has 'a', 'sale'"),
        ("Sales,sales\n1,2\n", "2 columns named"),
        ("a,sales\n", "no rows"),
        ("", "empty"),
        (b"PK\x03\x04\x14\x00\x00\x00\x81\x8d", "save it as CSV"),
    ],
)
def test_a_fault_is_named_with_its_row_and_field(text, cause):
    with pytest.raises(envs.RunError, match="^in.csv: .*" + cause):
        read(text)


def test_filter_that_matches_nothing_lists_what_there_is():
    with pytest.raises(envs.RunError, match="'pie' in column 'a', which has 'x', 'y'"):
        read("a,sales\nx,1\ny,2\n", where=("a=pie",))


def test_a_file_past_the_size_limit_is_refused(monkeypatch):
    monkeypatch.setattr(sheet, "MAX_BYTES", 20)
    with pytest.raises(envs.RunError, match="limit"):
        read(GAPPY)


def test_command_writes_the_clean_series_and_overwrites_nothing():
    Path("in.csv").write_text("Datum;Menge\n14.01.2024;2,5\n13.01.2024;1\n")
    words = ["-m", "rs_tools.traces", "in.csv", "--column", "menge", "--out"]
    assert "2 days from 2024-01-13" in python(*words, "clean.csv")
    assert pd.read_csv("clean.csv").values.tolist() == [["2024-01-13", 1], ["2024-01-14", 2.5]]
    assert python(*words, "in.csv", status=1) == "error: in.csv exists already\n"
