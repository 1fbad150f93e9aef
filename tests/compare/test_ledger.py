from contextlib import closing

from landtrace.compare.ledger import Ledger
from landtrace.compare.roofs import Differences


def steps_to_read(path, count):
    with closing(Ledger(path)) as ledger:
        ledger.enter(range(1, count + 1))
        ledger.amend(Differences(merges=[(row, row + 1) for row in range(0, count, 2)]))
        steps = []
        ledger._database.set_progress_handler(lambda: steps.append(1), 100)
        assert ledger.read(0, count)[2]["partners"][:2].to_pylist() == ["2", "1"]
    return len(steps)


def test_ten_times_the_rows_are_ten_times_the_work(tmp_path):
    assert steps_to_read(tmp_path / "b", 1000) < 12 * steps_to_read(tmp_path / "a", 100)
