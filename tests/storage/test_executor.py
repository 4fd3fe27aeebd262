import os
from types import SimpleNamespace

import pytest

from bopkit.storage import executor
from bopkit.storage.executor import Executor


@pytest.mark.parametrize(
    ("count", "renders", "in_this_process"),
    [(6, False, 6), (20, True, 20), pytest.param(20, False, 3, marks=pytest.mark.slow)],
)
def test_workers_start_only_for_what_repays_them(count, renders, in_this_process, monkeypatch):
    process_ids = []
    monkeypatch.setattr(executor, "time", SimpleNamespace(monotonic=lambda: 0.1 * len(process_ids)))
    with Executor(2) as two:
        for process_id in two.map("", lambda _: os.getpid(), range(count), renders=renders):
            process_ids.append(process_id)
    assert len(process_ids) == count
    assert process_ids.count(os.getpid()) == in_this_process
