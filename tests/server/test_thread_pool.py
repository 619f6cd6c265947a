import asyncio
import threading

import pytest

from hropedb import UnavailableError
from hropedb_server.background.thread_pool import ThreadPool

PATIENCE_SECONDS = 60


def in_pool(work, **options):
    async def main():
        pool = ThreadPool("jobs", **options)
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                return await work(pool)
        finally:
            pool.close()

    return asyncio.run(main())


@pytest.mark.parametrize("batched", [False, True])
def test_a_stuck_job_holds_up_no_other_before_it_or_behind(batched):
    async def work(pool):
        freed = threading.Event()
        try:
            before, *stuck = [pool.run(str, 1), pool.run(freed.wait), pool.run(freed.wait)]
            assert await asyncio.gather(before, pool.run(str, 2)) == ["1", "2"]
            assert await pool.run(str, 3) == "3"
        finally:
            freed.set()
        return await asyncio.gather(*stuck)

    assert in_pool(work, threads=3, queue_length=5, batched=batched) == [True, True]


@pytest.mark.parametrize("batched", [False, True])
def test_every_job_of_a_crowd_gets_its_own_result_or_error(batched):
    async def caller(pool, start):
        for number in range(start, start + 200):
            assert await pool.run(str, number) == str(number)
            await asyncio.sleep(0)
        with pytest.raises(ValueError, match=f"'x{start}'"):
            await pool.run(int, f"x{start}")
        return start

    async def work(pool):
        return await asyncio.gather(*(caller(pool, start) for start in range(20)))

    assert in_pool(work, threads=4, queue_length=16, batched=batched) == list(range(20))


def test_a_full_pool_refuses_all_but_admitted_work():
    async def work(pool):
        jobs = [pool.run(str, 1), pool.run(str, 2)]
        with pytest.raises(UnavailableError, match="too many jobs are waiting"):
            pool.run(str, 3)
        return await asyncio.gather(*jobs, pool.run_admitted(str, 4))

    assert in_pool(work, threads=1, queue_length=1) == ["1", "2", "4"]
