from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from cosodkit_models.threads import map_ahead


@pytest.fixture
def four_cores():
    before = torch.get_num_threads()
    torch.set_num_threads(4)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize(("threads", "share"), [(1, 4), (2, 2), (8, 1)])
def test_workers_divide_the_cores_and_other_threads_keep_them_all(four_cores, threads, share):
    assert set(map_ahead(lambda _: torch.get_num_threads(), range(20), threads)) == {share}
    with ThreadPoolExecutor(1) as later:
        assert later.submit(torch.get_num_threads).result() == torch.get_num_threads() == 4
