from itertools import islice

import pyarrow as pa
import pytest

from landtrace.compare.identity import fresh_ids
from landtrace.errors import InputError


@pytest.mark.parametrize(
    ("kind", "taken", "expected"),
    [
        (pa.int64(), {3, 2**60}, [2**60 + 1, 2**60 + 2, 2**60 + 3]),
        (pa.int32(), {-5}, [1, 2, 3]),
        (pa.int16(), {1, 3, 32766}, [32767, 2, 4]),
        (pa.float64(), {1.0, 2.5}, [3, 4, 5]),
        (pa.string(), {"way/7", "new-2"}, ["new-1", "new-3", "new-4"]),
    ],
)
def test_new_ids_fit_the_type_and_collide_with_none(kind, taken, expected):
    highest = 0 if kind == pa.string() else max(taken)
    assert list(islice(fresh_ids(kind, highest, taken.__contains__), 3)) == expected


def test_a_type_with_no_values_left_is_refused():
    with pytest.raises(InputError, match="no values left"):
        next(fresh_ids(pa.int8(), 127, lambda _: True))
