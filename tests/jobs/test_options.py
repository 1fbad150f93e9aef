import pytest

from landtrace.errors import InputError
from landtrace.jobs.options import Options, SharedOptions, check_outline_options


@pytest.mark.parametrize(
    ("memory", "megabytes"),
    [("800MB", 800), ("1.5 g", 1500), ("1GiB", 1073.74), ("600", 600), (600, 600), (2e9, 2000)],
)
def test_memory_is_read_as_people_write_it(memory, megabytes):
    assert Options(memory=memory).memory_mb == pytest.approx(megabytes, abs=0.01)


@pytest.mark.parametrize(
    "option",
    [{"memory": "lots"}, {"memory": "1MB"}, {"threads": 0}, {"device": "tpu"}, {"numerics": "4"}],
)
def test_a_bad_value_is_refused_by_the_name_of_its_option(option):
    with pytest.raises(InputError, match=f"--{next(iter(option))}"):
        Options(**option)


@pytest.mark.parametrize("values", [(0, 1), (50, 1), (float("nan"), 1), (0.5, -1)])
def test_bad_outline_options_are_refused(values):
    with pytest.raises(InputError):
        check_outline_options(*values)


def test_a_report_gets_what_was_given_and_no_address():
    assert Options(nodata=0, scheduler="tcp://127.0.0.1:1", quiet=True).given == {"nodata": 0}


def test_the_keywords_are_the_fields():
    assert SharedOptions.__annotations__ == Options.__annotations__
