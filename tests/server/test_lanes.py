import asyncio
import threading

import pytest

from hropedb import UnavailableError
from hropedb_server.http.lanes import Lane

PATIENCE_SECONDS = 60


def in_lane(work, **options):
    async def main():
        lane = Lane("jobs", **options)
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                return await work(lane)
        finally:
            lane.close()

    return asyncio.run(main())


@pytest.mark.parametrize("brief", [False, True])
def test_a_stuck_job_holds_up_no_other_before_it_or_behind(brief):
    async def work(lane):
        freed = threading.Event()
        try:
            before, *stuck = [lane.run(str, 1), lane.run(freed.wait), lane.run(freed.wait)]
            assert await asyncio.gather(before, lane.run(str, 2)) == ["1", "2"]
            assert await lane.run(str, 3) == "3"
        finally:
            freed.set()
        return await asyncio.gather(*stuck)

    assert in_lane(work, threads=3, queue_length=5, brief=brief) == [True, True]


@pytest.mark.parametrize("brief", [False, True])
def test_every_job_of_a_crowd_gets_its_own_result_or_error(brief):
    async def caller(lane, start):
        for number in range(start, start + 200):
            assert await lane.run(str, number) == str(number)
            await asyncio.sleep(0)
        with pytest.raises(ValueError, match=f"'x{start}'"):
            await lane.run(int, f"x{start}")
        return start

    async def work(lane):
        return await asyncio.gather(*(caller(lane, start) for start in range(20)))

    assert in_lane(work, threads=4, queue_length=16, brief=brief) == list(range(20))


def test_a_full_lane_refuses_all_but_those_who_insist():
    async def work(lane):
        jobs = [lane.run(str, 1), lane.run(str, 2)]
        with pytest.raises(UnavailableError, match="too many jobs are waiting"):
            lane.run(str, 3)
        return await asyncio.gather(*jobs, lane.insist(str, 4))

    assert in_lane(work, threads=1, queue_length=1) == ["1", "2", "4"]
