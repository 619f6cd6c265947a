import gzip
import json

import pytest

from hropedb import InvalidInputError, LimitError
from hropedb.workload import Chunk, read_chunks, read_requests, require_chunks

RECORDS = [{"id": "q1", "chunks": ["7", "é", "c"]}, {"id": "2", "chunks": ["c"]}]
REQUEST_FILES = {
    "json lines": '{"id": "q1", "chunks": [7, "é", "c", "7"]}\n{"ID": 2.0, "Chunks": ["c"]}\n',
    "json": json.dumps(RECORDS, indent=1, ensure_ascii=False),
    "json on one line": json.dumps(RECORDS),
    "wrapped": json.dumps({"name": "log", "requests": RECORDS}, indent=2),
    "map of lists": '{"q1": [7, "é", "c"],\n"2": ["c"]}',
    "map of scores": '{"q1": {"c": -1, "7": 10, "é": 9.5}, "2": {"c": 1}}',
    "hit objects": '{"qid": "q1", "docs": [{"id": "c", "rank": 3}, {"id": 7, "rank": 1}, '
    '{"id": "é", "rank": 2}]}\n{"qid": 2, "docs": [{"doc_id": "c"}]}',
    "json hits": '{"qid": "q1", "docid": 7}\n{"qid": 2, "docid": "c"}\n'
    '{"qid": "q1", "docid": "é"}\n{"qid": "q1", "docid": "c"}',
    "trec": "q1 Q0 c 10 1.0 run\n2\tQ0\tc\t1\t5\trun\nq1  Q0 7 1 3.0 run\nq1 Q0 é 2 2.0 run\n",
    "trec by score": "q1 0 c 0 1 r\nq1 0 7 0 3e1 r\nq1 0 é 0 4 r\n2 0 c 0 1 r\n",
    "csv": 'Query, Chunk, Rank\nq1, c, 10\n"q1","7",1\n,,\n2,c,1\nq1,é,9\n',
    "semicolons": "sep=;\nMy run\nSCORE;Query ID;doc_id\n9,5;q1;é\n10,25;q1;7\n1;2;c\n-1;q1;c\n",
    "tsv": "query-id\tcorpus-id\tscore\nq1\t7\t2\nq1\té\t2\n"
    "query-id\tcorpus-id\tscore\nq1\tc\t1\n2\tc\t1",
    "row numbers": 'id,query,chunk,score\n1,q1,c,9\n2,q1,7,"1,200.5"\n3,q1,é,10\n4,2,c,1',
    "comments": "# exported\n// today\n" + json.dumps(RECORDS, indent=1),
    "bare ranks": "q1\tc\t3\nq1\t7\t1\nq1\té\t2\n2\tc\t1\n",
    "bare scores": "q1,c,0.1\nq1,7,3\nq1,é,0.25\n2,c,1\n",
}
CHUNK_FILES = {
    "json lines": '{"id": 1, "text": "Thé\\nend", "tokens": 1200}\n{"id": "b", "tokens": 2.0}',
    "beir": '{"_id": "1", "title": "Thé", "text": "end", "tokens": 1200}\n'
    '{"_id": "b", "title": "", "tokens": 2, "metadata": {}}',
    "map": '{"1": {"text": "Thé\\nend", "tokens": 1200},\n "b": 2}',
    "wrapped": '{"chunks": [\n{"id": 1, "text": "Thé\\nend", "tokens": 1200},\n'
    '{"id": "b", "tokens": 2}]}',
    "csv": 'ID;Text;Tokens\n1;"Thé\nend";1.200\nb;;2\n',
}
SAVED_AS = {
    "plain": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "gzip": lambda text: gzip.compress(text.encode("utf-8-sig")),
}
RESPACED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: ("\n \n" + text.replace("\n", "\n\n") + "\n\n").encode(),
}


@pytest.mark.parametrize("how", SAVED_AS | RESPACED)
@pytest.mark.parametrize("form", REQUEST_FILES)
def test_every_form_of_requests_reads_the_same(saved, form, how):
    path = saved((SAVED_AS | RESPACED)[how](REQUEST_FILES[form]))
    assert [{"id": r.id, "chunks": list(r.chunks)} for r in read_requests(path)] == RECORDS
    assert [request.chunks for request in read_requests(path, k=2)] == [("7", "é"), ("c",)]


@pytest.mark.parametrize("how", SAVED_AS)
@pytest.mark.parametrize("form", CHUNK_FILES)
def test_every_form_of_chunks_reads_the_same(saved, form, how):
    path = saved(SAVED_AS[how](CHUNK_FILES[form]))
    assert read_chunks(path) == {"1": Chunk("1", "Thé\nend", 1200), "b": Chunk("b", None, 2)}
    assert list(read_chunks(path, wanted={"b"})) == ["b"]


def test_questions_empty_requests_and_missing_ids(saved):
    path = saved('{"chunks": [], "question": "Why\u2028not?"}\n["a"]\n[]\n["a"]')
    assert [request[:3] for request in read_requests(path)] == [
        ("0", (), "Why\u2028not?"),
        ("1", ("a",), ""),
        ("2", (), ""),
        ("3", ("a",), ""),
    ]
    path = saved('qid,query,chunk,rank\n007,"a, b",x,1\n8,none,,\n')
    assert [r[:3] for r in read_requests(path)] == [("007", ("x",), "a, b"), ("8", (), "none")]


@pytest.mark.parametrize("content", ["", "\n\n", "[]", "query,chunk,rank\n"])
def test_an_empty_log(saved, content):
    assert read_requests(saved(content)) == []


def test_windows_1252_is_read_with_a_warning(saved):
    with pytest.warns(UserWarning, match="file: not UTF-8"):
        assert read_chunks(saved("id,text\na,Thé €\n".encode("cp1252")))["a"].text == "Thé €"


def test_weights_are_estimated_only_without_a_count():
    chunks = [Chunk("a", "x" * 41, None), Chunk("a", "x" * 41, 0), Chunk("a", "", None)]
    assert [chunk.weight for chunk in chunks] == [11, 0, 0]


@pytest.mark.parametrize(
    ("reader", "content", "message"),
    [
        (read_requests, '["a"]\n\n{"chunks": ["a"\n["b"]', "3: malformed JSON"),
        (read_requests, '{"chunks": ["a"]\n{"chunks": []}\n', "1: malformed JSON"),
        (read_requests, '[\n {"chunks": []},\n {"chunks": [a]}\n]', "3: malformed JSON"),
        (read_requests, '[\n {"chunks": []},\n {"id": 1}\n]', '3: a request needs "chunks"'),
        (read_requests, '{"chunks": []}\n{"found": ["a"]}', '2: a request needs "chunks"'),
        (read_requests, '{"chunks": []}\n{}', '2: a request needs "chunks"'),
        (read_requests, '{"chunks": "a b"}', "1: a request needs"),
        (read_requests, '["a"]\nnull', "2: a request needs"),
        (read_requests, '{"chunks": ["a", null]}', "1: a chunk id is missing"),
        (read_requests, '{"chunks": [true]}', "1: a chunk id must be"),
        pytest.param(read_requests, "[" * 100_000, "1: the JSON is nested", id="deep"),
        (read_requests, "query,chunk,rank\nq,a,1\nq,b,first", "3: the rank must be a number"),
        (read_requests, "query,chunk,score\nq,a,\nq,b,1", "2: the rank or score is missing"),
        (read_requests, "query,chunk,score\nq,a,nan", "2: the score must be a number"),
        (read_requests, "query,chunk,score\nq,a,0,5", "2: expected 3 columns, and found 4"),
        (read_requests, 'query,chunk\n"q,a\nq,b\n', "2: malformed quoting"),
        (read_requests, "q Q0 a 1 1 r\nq Q0 b\n", "2: expected 5 columns"),
        (read_requests, "q,a,17\nq,b,12\n", "1: expected JSON, a TREC run, or a header"),
        (read_requests, b"PK\x03\x04\x14\x00\x06\x00", "1: this is not a text file"),
        (read_requests, gzip.compress(b'["a"]\n', mtime=0)[:-6], r"\d: the file is damaged"),
        (read_chunks, '{"id": "a", "text": "x"}\n{"id": "b"}', "2: chunk 'b' needs"),
        (read_chunks, '{"id": "a", "tokens": -1}', "1: tokens must be a whole number"),
        (read_chunks, '{"text": "x"}', "1: the chunk's id is missing"),
        (read_chunks, "id,text\na,x\na,x\na,y", "4: chunk 'a' came before"),
        (read_chunks, "name,size\na,1", "1: expected JSON, or a header"),
    ],
)
def test_a_malformed_line_is_named(saved, reader, content, message):
    with pytest.raises(InvalidInputError, match=f"file:{message}"):
        reader(saved(content))


@pytest.mark.parametrize(
    "content", ['["a"]\n\n["a", "z"]', '[\n["a"],\n["z"]]', "query,chunk,rank\nq,a,2\nq,z,1"]
)
def test_an_unknown_chunk_is_named_with_its_line(saved, content):
    with pytest.raises(InvalidInputError, match="file:3: chunk 'z' is not in the corpus"):
        require_chunks(read_requests(saved(content)), {"a"}, "the corpus")


def test_too_many_chunks_are_refused_unless_k_cuts_them(saved):
    path = saved(json.dumps(list(range(1025))))
    with pytest.raises(LimitError, match="file:1: the limit chunks_per_request"):
        read_requests(path)
    assert read_requests(path, k=2)[0].chunks == ("0", "1")
