"""`hropedb explain` on a gigabyte of agent log, and on a tenth of it.

    python -m bench.explain [MEGABYTES]

The log is every request of the real transcripts, over and over, with each copy's messages made
distinct. It is explained as it is, and with a clock in the system prompt, which makes every request
miss. Times are the CPU time of the whole process, beside that of only parsing the same file.
"""

import json
import os
import subprocess
import sys
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from bench import corpus
from bench.rows import data

PARSE = "import json, sys\nfor line in open(sys.argv[1]): json.loads(line)"
MOST_SECONDS, MOST_BYTES = 60, 10**9


def lines(has_clock):
    conversations = corpus.transcripts(data("transcripts/tau-airline-gpt4o.jsonl.gz"))
    seconds = count(1_800_000_000)
    for copy in count():
        for conversation in conversations:
            system, *turns = conversation["messages"]
            rules, history = json.dumps(system["content"])[1:], ""
            for turn in turns:
                if turn["role"] == "assistant":
                    now = next(seconds)
                    clock = f"The time is {now}.\\n" * has_clock
                    messages = f'[{{"role": "system", "content": "{clock}{rules}}}{history}]'
                    yield f'{{"time": {now}, "body": {{"model": "m", "messages": {messages}}}}}\n'
                own = {"content": f"{turn['content']} ({copy})"} if turn["content"] else {}
                history += ", " + json.dumps(turn | own)


def write(path, size, has_clock):
    with path.open("w") as file:
        for line in lines(has_clock):
            if (size := size - file.write(line)) <= 0:
                return


def measured(*arguments):
    """A Python process's output, CPU seconds and peak bytes of memory."""
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return output, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


def main(megabytes=1000):
    print("| Log | Requests | CPU | Parsing alone | Peak memory | Causes |")
    print("| --- | ---: | ---: | ---: | ---: | --- |")
    with TemporaryDirectory() as scratch:
        log = Path(scratch) / "log.jsonl"
        for has_clock in (False, True):
            for size in (megabytes // 10, megabytes):
                write(log, size * 10**6, has_clock)
                output, seconds, peak = measured("-m", "hropedb", "explain", log, "--json")
                report, parsing = json.loads(output), measured("-c", PARSE, log)[1]
                causes = [cause["cause"] for cause in report["causes"]]
                assert ("volatile_text" in causes) == has_clock
                missed = " **missed**" * (seconds > MOST_SECONDS or peak > MOST_BYTES)
                print(
                    f"| {size:,} MB{', with a clock' * has_clock} | {report['requests']:,} "
                    f"| {seconds:.1f} s{missed} | {parsing:.1f} s | {peak / 1e6:,.0f} MB "
                    f"| {', '.join(causes) or 'none'} |",
                    flush=True,
                )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
