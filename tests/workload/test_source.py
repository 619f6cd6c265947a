import bz2
import gzip
import json
import lzma
import tracemalloc

import pytest
import zstandard

from hropedb import InvalidInputError
from hropedb.workload.json_records import json_records
from hropedb.workload.source import Source

PACKINGS = {
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zstd": zstandard.compress,
}


def records(path, **options):
    def is_record(value):
        return isinstance(value, dict) and "n" in value

    def holds_records(_, value):
        return isinstance(value, list) and all(map(is_record, value[:1]))

    return json_records(Source(path), is_record, holds_records, **options)


@pytest.mark.parametrize("packing", PACKINGS)
def test_compressed_files_may_be_joined_but_not_cut(saved, packing):
    pack = PACKINGS[packing]
    assert list(Source(saved(pack(b"a\n") + pack("é\n".encode())))) == ["a\n", "é\n"]
    with pytest.raises(InvalidInputError, match="damaged or cut short"):
        list(Source(saved(pack(b"line\n" * 100)[:-6])))


@pytest.mark.parametrize("tables", [False, True])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("before", [0, 3, 20_000])
def test_a_stray_byte_in_utf8_is_refused_by_its_line(saved, before, ending, tables):
    content = f"1,plain{ending}".encode() * before + b"2,caf\xe9\n" + "3,Zürich\n".encode()
    with pytest.raises(InvalidInputError, match=f"file:{before + 1}: .*not UTF-8.*--encoding"):
        list(Source(saved(content), tables=tables))


def test_only_a_table_may_be_windows_1252_unasked(saved):
    path = saved(b"1,plain\n" * 140_000 + "2,Thé €\n".encode("cp1252"))
    with pytest.warns(UserWarning, match="read as Windows-1252"):
        assert list(Source(path, tables=True))[-1] == "2,Thé €\n"
    path = saved('["Thé €"]'.encode("cp1252"))
    with pytest.raises(InvalidInputError, match=r"file:1: .*--encoding"):
        list(Source(path, tables=True))
    assert list(Source(path, "cp1252")) == ['["Thé €"]']


@pytest.mark.parametrize(
    "layout",
    [
        lambda values: "\n".join(map(json.dumps, values)),
        json.dumps,
        lambda values: json.dumps({"count": 1.5, "data": values, "more": None}, indent=1),
    ],
    ids=["lines", "one line", "wrapped"],
)
@pytest.mark.slow
def test_a_long_file_is_never_held_whole(saved, layout):
    values = [{"n": n, "text": "é" * 8000, "x": [True, -1.5e-7]} for n in range(1500)]
    path = saved(layout(values))
    tracemalloc.start()
    try:
        pairs = zip(records(path), values, strict=True)
        assert all(record.value == value for record, value in pairs)
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 2
    finally:
        tracemalloc.stop()


def test_lines_are_counted_across_blocks_and_bad_ones_can_be_skipped(saved):
    lines = [json.dumps({"n": n, "text": "x" * 300}) for n in range(1, 3001)]
    lines[0], lines[1999], lines[2999] = "not JSON", '{"n": 2000, "text": ', '{"n": 3000, "te'
    skipped = []
    found = list(records(saved("\r\n".join(lines)), skip=skipped.append))
    assert [record.line for record in found] == [record.value["n"] for record in found]
    assert (len(found), len(skipped)) == (2997, 3)
