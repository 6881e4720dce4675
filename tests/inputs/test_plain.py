import gzip
import inspect

import numpy as np
import pandas as pd
import pytest

import wattbook as wb
from wattbook.inputs import delimited, reading

CLEAN = "submit,duration,cores\n0,3600,0.5\n1500.25,90,2\n"
VALUES = [[0, 3600, 0.5], [1500.25, 90, 2]]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " "),
        CLEAN.replace(",", " , ").rstrip(),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("\n", ",\n\n,,,\n  \n"),
        CLEAN.replace("cores", "cores,"),
        "Jobs of May,,\nexported by me\n\n" + CLEAN.upper(),
        "sep=;\nSubmit (s);Duration;Cores\n0;3.600;0,5\n1.500,25;90;2\n",
        'cores,note,submit,duration\n0.5,"a,\nb",0,"3,600"\n2,,"1,500.25",90\n',
        "submit,duration,cores\n00:00:00,1:00:00,0.5\n00:25:00.25,0-00:01:30,2\n# the end\n",
        "submit,duration,cores\n0,3600,0.5\nsubmit,duration,cores\n1500.25,90,2\n",
    ],
)
def test_files_as_people_save_them(write, text):
    assert wb.read_workload(write(text))[["submit", "duration", "cores"]].to_numpy().tolist() == VALUES


@pytest.mark.parametrize(
    ("first", "second", "options"),
    [
        ("2024-03-05 14:00:00", "2024-03-13T00:00", {}),
        ("2024-03-05T15:00:00+01:00", "2024-03-13T00:00:00Z", {}),
        ("05/03/2024 14:00", "13/03/2024", {}),
        ("3/5/24 2:00 PM", "3/13/24 12:00 AM", {}),
        ("05.03.2024 15:00", "13.03.2024 01:00", {"timezone": "Europe/Berlin"}),
        ("5-Mar-2024 14:00", "13-Mar-2024 00:00", {}),
        ("2024/03/05 14:00", "2024/03/13 00:00", {}),
    ],
)
def test_dates_become_unix_time(write, first, second, options):
    tasks = wb.read_workload(write(f"submit,duration,cores\n{first},1,1\n{second},1,1\n"), **options)
    assert list(tasks.submit) == [1709647200, 1710288000]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("submit,duration,cores\n", "no tasks"),
        ("submit,runtime,cores\n1,2,3\n", "no column named duration"),
        (CLEAN + "\n  \n3,x,1\n", "line 6: duration 'x' is not a number"),
        (CLEAN + "3,,1\n", "line 4: duration is empty"),
        (CLEAN + "3,-2,1\n", "line 4: duration is -2"),
        (CLEAN + "inf,2,1\n", "line 4: submit is inf"),
        (CLEAN + "3,2", "line 4: 2 cells"),
        (CLEAN + "3,12:30,1\n", "line 4: duration '12:30' is not seconds or HH:MM:SS"),
        ("submit;duration;cores\n0;1.500;1\n", "line 2: .*fraction or thousands"),
        ("submit;duration;cores\n0;1.5;1,5\n", "line 2: duration '1.5' is not a number with a decimal comma"),
        ("submit,duration,cores\n01/02/2024,1,1\n", "line 2: .*day or month first"),
        ("submit,duration,cores,Cores\n1,2,3,4\n", "two columns"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_bad_files_name_the_place_and_cause(write, text, message):
    with pytest.raises(wb.InputError, match=f"jobs.csv.*{message}"):
        wb.read_workload(write(text))


def test_a_truncated_archive_is_refused(write):
    packed = gzip.compress((CLEAN + "".join(f"{i},1,1\n" for i in range(99_999))).encode())
    with pytest.raises(wb.InputError, match="cannot be read"):
        wb.read_workload(write(packed[:-500], "jobs.csv.gz"))


def test_other_names_through_a_mapping(write):
    tasks = wb.read_workload(
        write("Queued At,duration,cores,NCPUS\n1,2,3,4\n"), columns={"submit": "Queued At", "cores": "ncpus"}
    )
    assert tasks.to_numpy().tolist() == [[1, 2, 4]]


@pytest.mark.parametrize("option", ["max_instances", "colums"])
def test_an_option_that_the_format_lacks_is_refused_by_name(write, option):
    with pytest.raises(wb.InputError, match=f"plain format has no option {option}; it has columns, decimal"):
        wb.read_workload(write(CLEAN), **{option: 1})


@pytest.mark.parametrize("format", reading.FORMATS)
def test_read_workload_names_every_option_of_a_format(format):
    options = list(inspect.signature(reading._reader(format).read).parameters)[2:]
    assert set(options) <= set(inspect.signature(wb.read_workload).parameters)


def test_window_and_sample_account_for_every_row_in_any_container(tmp_path, monkeypatch):
    table = pd.DataFrame({"submit": np.arange(9000), "duration": 3600, "cores": 2, "user": "u"})
    table.to_csv(tmp_path / "a.csv.gz", index=False)
    table.to_parquet(tmp_path / "a.parquet")
    whole = wb.read_workload(tmp_path / "a.csv.gz", start=1000, end=5000, sample=0.25, seed=3)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 4096)
    pd.testing.assert_frame_equal(
        whole, wb.read_workload(tmp_path / "a.csv.gz", start=1000, end=5000, sample=0.25, seed=3)
    )
    assert 900 < len(whole) < 1100
    assert wb.left_out(whole).sum().tolist() == [9000 - len(whole), 2 * (9000 - len(whole))]
    assert list(wb.read_workload(tmp_path / "a.parquet", start=1000, end=5000).submit) == list(
        range(1000, 5000)
    )


def test_day_numbers_are_not_taken_for_seconds(tmp_path):
    file, rows = tmp_path / "jobs.csv", ",duration,cores\n45302.5,600,1\n45303.25,60,2\n"
    file.write_text("submit" + rows)
    with pytest.raises(wb.InputError, match=r"line 2: submit '45302.5' could be seconds or a spreadsheet"):
        wb.read_workload(file)
    file.write_text("submit_s" + rows)
    assert list(wb.read_workload(file).submit) == [45302.5, 45303.25]


@pytest.mark.parametrize("cell", ["1\xa0800,5", "1 800,500", "1'800.5"])
def test_a_grouped_number_alone_settles_the_decimal_mark(write, cell):
    assert list(wb.read_workload(write(f"submit;duration;cores\n0;{cell};1\n")).duration) == [1800.5]


@pytest.mark.parametrize(
    "last",
    [
        "9,1.234,1,7,ann",
        '9, 1e3 ,"2",nan," bob "',
        "9,+5,1,,ann",
        "9,00:01:30,1,7,ann",
        '9,"1,234.5",1,7,ann',
        "9,0x10,1,7,ann",
        "9,-1,1,7,ann",
        "9,inf,1,7,ann",
        "9,5,1",
        '9,5,1,7,"' + "9,5,1,7,ann\n" * 6 + '"',
        "\n9,5,1,7,ann",
        "submit,duration,cores,memory,user",
    ],
)
def test_reading_a_tidy_file_at_once_changes_nothing(last, write, monkeypatch):
    def read():
        try:
            tasks = wb.read_workload(file, sample=0.8)
        except wb.InputError as error:
            return str(error)
        return tasks.to_csv(), list(tasks.dtypes), tasks.attrs

    file = write("a title\nsubmit,duration,cores,memory,user\n" + "0.5,3,1,2,ann\n" * 30 + last)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 128)
    at_once = read()
    monkeypatch.setattr(delimited, "AT_ONCE_BYTES", 0)
    assert at_once == read()
