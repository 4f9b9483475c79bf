from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlmc_stream.apps import tables
from mlmc_stream.core.errors import InputError

COLUMNS = ("Unit ID", "MW")


def read(folder, text, columns=COLUMNS):
    path = folder / "table.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return tables.read_table(path, columns)


@pytest.mark.parametrize(
    "text",
    [
        "Unit ID,MW\na,1234.5\nb,-0.25\n",
        "Unit ID;MW\na;1234,5\nb;-0,25",
        "Unit ID;MW\na;1.234,5\nb;−0,25",
        "Unit ID\tMW\na\t1 234.5\nb\t-.25",
        'Unit ID,MW\na,"1234,5"\nb,"-0,25"',
        '"Unit ID","MW"\n"a","1,234.5"\n"b","-2.5E-1"',
        "\ufeffUnit ID,MW\r\na,1234.5\nb,-0.25\r",
        " unit_id , mw \n a , 1234.5 \n b , -0.25 ",
        "sep=;\nOutput, by unit;;\n;;\nUnit ID;MW;;\n\na;1234,5;;\n;;;\nb;-0,25;;\n;;;\n",
        'Note,MW,Unit ID\n"two\nlines, one cell",1234.5,a\n5" pipe,-0.25,b\n',
    ],
)
def test_saved_forms_read_alike(tmp_path, text):
    table = read(tmp_path, text)
    assert table.labels("Unit ID") == ["a", "b"]
    assert table.numbers("MW").tolist() == [1234.5, -0.25]
    assert table.matrix(["MW"]).tolist() == [[1234.5], [-0.25]]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    values=st.lists(st.floats(-1e12, 1e12), max_size=6),
    style=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", ",,"]),
    quoted=st.booleans(),
)
def test_numbers_survive_any_dialect(tmp_path_factory, values, style, quoted):
    delimiter, mark = style
    values = [*values, 0.5]
    quote = '"' if quoted or delimiter == mark else ""
    rows = [f"u{delimiter}{quote}{repr(x).replace('.', mark)}{quote}" for x in values]
    table = read(tmp_path_factory.mktemp("t"), "\n".join([delimiter.join(COLUMNS), *rows]))
    assert table.numbers("MW").tolist() == table.matrix(["MW"])[:, 0].tolist() == values


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header row"),
        ("Unit ID,kW\na,1", "row 1: there is no column 'MW'"),
        ("Unit ID,MW,mw\na,1,2", "more than one column 'MW'"),
        ("Title\nUnit ID,MW\n\na,1\nb,ten", "row 5: 'MW' is 'ten', but it must be a number"),
        ("Unit ID,MW\na,", "row 2: 'MW' is empty"),
        ("Unit ID,MW\na,nan", "row 2: 'MW' is 'nan'"),
        ("Unit ID,MW\na,1e999", "row 2: 'MW' is '1e999'"),
        ("Unit ID,MW,Fuel\na,1,gas\nb,2", "row 3: the header has 3 cells, but this row has 2"),
        ("Unit ID,MW\na,1,5", "row 2: .* this row has 3"),
        ("Unit ID;MW\na;1,234", "row 2: 'MW' is '1,234', which could be 1.234 or 1234"),
        ("Unit ID;MW\na;1.234", "could be 1.234 or 1234"),
        ("Unit ID;MW\na;1,5\nb;2.5", "row 3: 'MW' is '2.5', but it must be a number with a"),
        ('Unit ID,MW\n"a,1\nb,2', "row 2: a quotation mark is never closed"),
        ("Unit ID,MW\na,1".encode("utf-16"), "not UTF-8"),
        pytest.param("Unit ID,MW\n" + "a" * 200_000, "row 2: a row may have at most", id="long"),
    ],
)
def test_damage_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=f"table.csv.*{message}"):
        read(tmp_path, text).matrix(["MW"])


def test_missing_and_oversized_files_are_refused(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="no file"):
        tables.read_table(tmp_path / "absent.csv", COLUMNS)
    monkeypatch.setattr(tables.lines, "MAX_BYTES", 5)
    with pytest.raises(InputError, match="larger than the limit"):
        read(tmp_path, "Unit ID,MW\na,1")


def test_a_default_fills_blanks_and_missing_columns(tmp_path):
    table = read(tmp_path, "Unit ID,MW\n101.0,NA\n102,\n103,4")
    assert table.numbers("MW", default=7).tolist() == [7, 7, 4]
    assert table.numbers("Ramp", default=1).tolist() == [1, 1, 1]
    assert table.labels("Unit ID") == ["101", "102", "103"]


@pytest.mark.parametrize(
    "cells",
    [
        ("2020-07-12T14:00", "2020-07-13 00:00:00"),
        ("2020/07/12 14:00", "2020/7/13"),
        ("12.07.2020 14:00", "13.07.2020"),
        ("Sun 12/07/2020 14:00", "Mon 13/07/2020"),
        ("7/12/20 2:00 PM", "7/13/20 12:00 AM"),
        ("12 Jul 2020 14:00", "13-Jul-20"),
    ],
)
def test_date_spellings(tmp_path, cells):
    table = read(tmp_path, "\n".join(["time", *cells]), ["time"])
    assert table.times("time") == [datetime(2020, 7, 12, 14), datetime(2020, 7, 13)]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("01/02/2020", "day and month"),
        ("14:00", "be like"),
        ("44025", "be like"),
        ("now", "be like"),
    ],
)
def test_unclear_dates_are_refused(tmp_path, cell, message):
    with pytest.raises(InputError, match=f"row 2: 'time' is '{cell}'.*{message}"):
        read(tmp_path, f"time\n{cell}", ["time"]).times("time")
