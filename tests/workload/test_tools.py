"""Files as retrieval tools write them, and tables that have more than one reading."""
# ruff: noqa: E501

import csv
import io
import json
import random
import sys

import numpy
import pandas
import pytest

from hropedb import InvalidInputError, UnavailableError
from hropedb.workload import ReadOptions, read_chunks, read_corpus, read_log, read_requests

TEXTS = {"7": "Tides follow the moon.", "8": 'Wind makes "waves", they say.'}
RUN = {"q1": ["7", "8"], "q2": ["8", "7"]}
HITS = [(q, id, rank, 9.5 - rank) for q, ids in RUN.items() for rank, id in enumerate(ids, 1)]


def lines(make):
    return "".join(json.dumps(make(q, ids)) + "\n" for q, ids in RUN.items())


def table(header, row, hits=HITS):
    return header + "".join(row.format(q=q, id=id, r=r, s=s) + "\n" for q, id, r, s in hits)


def frame(**columns):
    return pandas.DataFrame({name: [*map(make, RUN.values())] for name, make in columns.items()})


def texts(ids):
    return [TEXTS[id] for id in ids]


def hits(ids, make):
    return [make(id, 9.5 - rank) for rank, id in enumerate(ids)]


REQUESTS = [{"id": q, "chunks": ids} for q, ids in RUN.items()]
RANX = pandas.DataFrame(
    [(q, id, s) for q, id, _, s in HITS[::-1]][::-1], columns=["q_id", "doc_id", "score"]
)
BY_ID = {
    "Pyserini, TREC": table("", "{q} Q0 {id} {r} {s} Anserini"),
    "TREC from a data frame": table("", "{q} Q0 {id} {r}.0 {s} x"),
    "MS MARCO": table("", "{q}\t{id}\t{r}"),
    "MS MARCO from a data frame": table("", "{q}\t{id}\t{r}.0"),
    "ColBERT": table("", "{q}\t{id}\t{r}\t{s}"),
    "KILT": lines(lambda q, ids: {"id": q, "input": "?", "output": [{"provenance": [{"wikipedia_id": id} for id in ids]}]}),
    "PyTerrier": table(",qid,docid,docno,rank,score,query\n", "0,{q},{id}00,{id},{r},{s},why {q}"),
    "ranx": RANX.to_csv(index=False),
    "pandas, by columns": RANX.to_json(),
    "pandas, split": RANX.to_json(orient="split"),
    "pandas, table": RANX.to_json(orient="table"),
    "BEIR": json.dumps({q: {ids[1]: 1.5, ids[0]: 2.5} for q, ids in RUN.items()}),
    "distance": table("query,doc_id,distance\n", "{q},{id},0.{r}", [HITS[i] for i in (1, 0, 3, 2)]),
    "a named score": table("query,doc_id,bm25_score\n", "{q},{id},{s}", [HITS[i] for i in (1, 0, 3, 2)]),
    "a chunk and its document": table("qid,doc_id,chunk_id,rank\n", "{q},A.pdf,{id},{r}"),
    "numbered rows": table("id,question,doc_id,rank\n", "{q}{r},{q},{id},{r}"),
    "a title of header words": table("Top chunk per query\nquery,chunk\n", "{q},{id}"),
    "hits": lines(lambda q, ids: {"query": q, "hits": hits(ids, lambda id, s: {"docid": id, "score": s})}),
    "pairs": json.dumps({q: hits(ids, lambda id, s: [id, s]) for q, ids in RUN.items()}),
    "RankLLM, reranked": lines(lambda q, ids: {"query": {"qid": q, "text": "?"}, "candidates": hits(ids, lambda id, s: {"docid": id, "score": -s})}),
    "data": json.dumps({"object": "list", "data": REQUESTS}),
    "results": json.dumps({"results": REQUESTS}, indent=2),
    "any wrapper, nested": json.dumps({"id": "export", "data": {"log": REQUESTS}}),
    "a wrapped map": json.dumps({"results": RUN}),
    "pages": lines(lambda q, ids: {"data": [{"id": q, "chunks": ids}]}),
    "a Python list in a cell": frame(doc_ids=list).to_csv(),
    "a NumPy list in a cell": frame(doc_ids=numpy.array).to_csv(),
    "NumPy numbers in a cell": frame(doc_ids=lambda ids: numpy.array(ids, int)).to_csv(),
    "a JSON list in a cell": frame(query=len, doc_id=json.dumps).to_csv(sep="\t"),
    "a PostgreSQL array": frame(chunk_ids=lambda ids: "{" + ",".join(ids) + "}").to_csv(),
    **{f"a{mark}b": frame(chunks=mark.join).to_csv() for mark in (";", "|", ", ", " ")},
}  # fmt: skip
WITH_TEXT = {
    "RAGAS": lines(lambda q, ids: {"user_input": q, "retrieved_contexts": texts(ids), "reference_contexts": ["No."]}),
    "RAGAS with ids": lines(lambda q, ids: {"user_input": q, "retrieved_contexts": texts(ids), "retrieved_context_ids": ids}),
    "RAGAS, CSV": frame(user_input=len, retrieved_contexts=texts).to_csv(index=False),
    "older RAGAS, by columns": json.dumps({"question": [*RUN], "contexts": [*map(texts, RUN.values())]}),
    "older RAGAS, NumPy": frame(question=len, contexts=lambda ids: numpy.array(texts(ids))).to_csv(),
    "DeepEval": lines(lambda q, ids: {"input": q, "retrieval_context": texts(ids), "context": ["No."]}),
    "DPR": json.dumps([{"question": q, "ctxs": hits(ids, lambda id, s: {"id": id, "title": "", "text": TEXTS[id], "score": str(s)})} for q, ids in RUN.items()], indent=4),
    "Pyserini, DPR": json.dumps({q: {"question": "?", "contexts": hits(ids, lambda id, s: {"docid": id, "score": str(s), "text": TEXTS[id]})} for q, ids in RUN.items()}),
    "RankLLM": lines(lambda q, ids: {"query": {"qid": q, "text": "?"}, "candidates": hits(ids, lambda id, s: {"docid": id, "score": s, "doc": {"segment": TEXTS[id]}})}),
    "Elasticsearch": json.dumps({"took": 1, "responses": [{"hits": {"total": {"value": 2}, "hits": hits(ids, lambda id, s: {"_id": id, "_score": s, "_source": {"id": 0, "body": TEXTS[id]}})}} for ids in RUN.values()]}),
    "LangChain": lines(lambda q, ids: {"input": q, "context": [{"id": None, "page_content": TEXTS[id], "metadata": {"source": "a.pdf"}} for id in ids]}),
    "LlamaIndex": lines(lambda q, ids: {"query": q, "source_nodes": hits(ids, lambda id, s: {"node": {"id_": id, "text": TEXTS[id]}, "score": s})}),
    "Chroma": lines(lambda q, ids: {"ids": [ids], "documents": [texts(ids)], "distances": [[0.1, 0.2]]}),
    "Qdrant": lines(lambda q, ids: {"query": q, "points": hits(ids, lambda id, s: {"id": id, "score": s, "payload": {"text": TEXTS[id]}})}),
    "MS MARCO, top1000": "".join(f"{q}\t{id}\twhich passage for this query\t{TEXTS[id]}\n" for q, id, *_ in HITS),
    "MS MARCO, questions": lines(lambda q, ids: {"query_id": q, "passages": {"passage_text": texts(ids), "is_selected": [0, 1]}}),
    "documents that are texts": lines(lambda q, ids: {"query": q, "documents": texts(ids)}),
    "ids that start again in each request": lines(lambda q, ids: {"chunks": [{"id": n, "text": TEXTS[id]} for n, id in enumerate(ids)]}),
    "passages of one document": pandas.DataFrame([(q, "A.pdf", TEXTS[id]) for q, id, *_ in HITS], columns=["query", "doc_id", "text"]).to_csv(),
}  # fmt: skip


@pytest.mark.parametrize("tool", BY_ID)
def test_runs_of_ids(saved, tool):
    log = read_log(saved(BY_ID[tool]), None, ReadOptions())
    assert ([list(request.chunks) for request in log.requests], log.chunks) == ([*RUN.values()], {})


@pytest.mark.parametrize("tool", WITH_TEXT)
def test_runs_that_carry_their_text(saved, tool):
    log = read_log(saved(WITH_TEXT[tool]), None, ReadOptions())
    found = [[log.chunks[id].text for id in request.chunks] for request in log.requests]
    assert found == [*map(texts, RUN.values())]
    assert len({chunk.text for chunk in log.chunks.values()}) == 2


def test_parquet(tmp_path, monkeypatch):
    RANX.to_parquet(run := tmp_path / "run")
    frame(question=str, contexts=texts).to_parquet(ragas := tmp_path / "ragas")
    pandas.DataFrame({"_id": [7, 8], "text": texts("78"), "tokens": [5, None]}).to_parquet(
        corpus := tmp_path / "corpus"
    )
    assert {request.id: list(request.chunks) for request in read_requests(run)} == RUN
    assert read_requests(ragas)[1].chunks == tuple(texts("87"))
    assert [*read_chunks(corpus).values()] == [("7", TEXTS["7"], 5), ("8", TEXTS["8"], None)]
    run.write_bytes(run.read_bytes()[:-9])
    with pytest.raises(InvalidInputError, match="the Parquet file can't be read"):
        read_requests(run)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(UnavailableError, match=r"pip install 'hropedb\[parquet]'"):
        read_requests(ragas)


TWO_RUNS = "q Q0 a 1 2.5 bm25\nq Q0 b 2 1.5 bm25\nq Q0 c 1 2.5 dense\nq Q0 d 2 1.5 dense\n"
PARTS = "query,doc_id,{},rank\nq,A,0,1\nq,A,5,2\nq,B,0,3\n"
SCORES = "query,doc,score,rerank_score\nq,a,2,0.1\nq,b,1,0.9\n"


@pytest.mark.parametrize(
    ("content", "advice", "expected"),
    [
        *(
            (PARTS.format(name), f"--column chunk=doc_id+{name}", [["A#0", "A#5", "B#0"]])
            for name in ("chunk_id", "chunk_index", "passage_id", "chunk", "page")
        ),
        (TWO_RUNS, "--where tag=bm25", [["a", "b"]]),
        (TWO_RUNS, "--column request=qid+tag", [["a", "b"], ["c", "d"]]),
        ("trace_id,query,doc\n1,q,a\n1,q,b\n2,q,c\n", "--column request=query+trace_id", [["a", "b"], ["c"]]),
        ("day,query,doc,rank\n1,q,a,1\n2,q,c,1\n1,q,b,2\n", "--column request=query+day", [["a", "b"], ["c"]]),
        ("topic,query,doc\nsea,x,a\nsea,y,b\n", "--column request=query", [["a"], ["b"]]),
        (SCORES, "--column score=rerank_score", [["b", "a"]]),
        (SCORES, "--column score=score", [["a", "b"]]),
        ("query,doc,rank,new_rank\nq,a,1,2\nq,b,2,1\n", "--column rank=new_rank", [["b", "a"]]),
        ("query,doc,position,score\nq,a,17,1\nq,b,40,2\n", "--column score=score", [["b", "a"]]),
        ('{"docs": [{"doc_id": "A", "chunk_id": 0}, {"doc_id": "B", "chunk_id": 0}]}', "--column chunk=doc_id+chunk_id", [["A#0", "B#0"]]),
        ('{"doc_ids": ["A", "B"], "chunk_ids": [0, 0]}', "--column chunk=doc_ids+chunk_ids", [["A#0", "B#0"]]),
        ('{"hits": ["a", "b"], "candidates": ["b"]}', "--column chunk=candidates", [["b"]]),
        ("q 0 a 1\nq 0 b 2\n", "--column request=1 --column chunk=3 --column score=4", [["b", "a"]]),
    ],
)  # fmt: skip
def test_two_readings_are_refused_with_the_flags_that_choose(saved, content, advice, expected):
    with pytest.raises(InvalidInputError) as refusal:
        read_requests(saved(content))
    assert advice in str(refusal.value)
    given = dict(word.split("=") for word in advice.split()[1::2])
    columns = {role: tuple(names.split("+")) for role, names in given.items()}
    options = ReadOptions(where=given) if "--where" in advice else ReadOptions(columns=columns)
    assert [list(r.chunks) for r in read_log(saved(content), None, options).requests] == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TWO_RUNS.replace("dense", "bm25"), "file:3: request 'q' has rank 1 again"),
        (json.dumps({"train": REQUESTS, "test": REQUESTS}), "both 'train' and 'test'"),
        ("query,doc_ids\nq,[1 2 ... 9]\n", "file:2: the list was shortened"),
        ('query,doc,score\nq,a,"1,200"\nq,b,950\n', "file:2: the score '1,200' is ambiguous"),
    ],
)
def test_other_doubts_are_named(saved, content, message):
    with pytest.raises(InvalidInputError, match=message):
        read_requests(saved(content))


@pytest.mark.parametrize(
    "content",
    [
        "query,doc,rank\nq,a,1\nq,b,1\nq,c,3\n",
        "qid,query,doc,rank\n1,tides,a,1\n1,tides of the sea,b,2\n1,,c,3\n",
        "query,doc,rank,source\nq,a,1,web\nq,b,2,web\nq,c,2,wiki\n",
        "query,doc,rank,retriever\nq,a,1,dense\nq,b,2,bm25\nq,c,3,dense\n",
        "query,doc,rank\nq,a,1\nq,b,2\nq,c,3\nq,a,1\n",
        "query,doc,score,relevance\nq,a,3,0\nq,b,2,1\nq,c,1,0\n",
        'query,doc,score\nq,c,950.5\nq,a,"1,300"\nq,b,"1,200"\n',
    ],
)
def test_ties_and_other_columns_make_no_doubt(saved, content):
    assert [request.chunks for request in read_requests(saved(content))] == [("a", "b", "c")]


@pytest.mark.parametrize(
    ("delimiter", "cells", "expected"),
    [
        (",", ["300.000", "1200.000"], [300, 1200]),
        (",", ["300.000", "20.000"], [300, 20]),
        (";", ["300,000", "20,000"], [300, 20]),
        (";", ["1.000", "950"], [1000, 950]),
        (",", ['"1,000"', '"1,200.000"'], [1000, 1200]),
        ("\t", ["2.000", "1.200"], [2000, 1200]),
        ("\t", ["1 000", "1e3"], [1000, 1000]),
        (",", ["300.000", "950"], None),
        (";", ["300.000", "20.000"], None),
    ],
)
def test_a_count_is_read_by_its_whole_column(saved, delimiter, cells, expected):
    path = saved("".join(f"{a}{delimiter}{b}\n" for a, b in zip(["id", *"ab"], ["tokens", *cells], strict=True)))  # fmt: skip
    if expected is None:
        with pytest.raises(InvalidInputError, match=r"file:2: tokens '300\.000' is ambiguous"):
            read_chunks(path)
    else:
        assert [chunk.tokens for chunk in read_chunks(path).values()] == expected


@pytest.mark.parametrize(
    "passages",
    [
        ['"Neap" tides are weak.', "Wind, id, text makes waves."],
        ['"The sea rises', "an unrelated passage", 'and then it falls."'],
        ['"Quoted whole."', 'A 5" nail.'],
        ['"Never closed', "The id of a text."],
    ],
)
@pytest.mark.parametrize("header", ["", "id\ttext\n"])
def test_plain_tsv_has_no_quoting(saved, header, passages):
    content = header + "".join(f"{n}\t{text}\n" for n, text in enumerate(passages))
    assert [chunk.text for chunk in read_chunks(saved(content)).values()] == passages


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_quoted_tsv_is_read_rightly_or_refused(saved, quoting):
    rng, refused = random.Random(1), 0
    for _ in range(300):
        passages = ["a" + "".join(rng.choices('b "\t\n', [6, 3, 2, 1, 1], k=6)) for _ in range(3)]
        csv.writer(out := io.StringIO(), "excel-tab", quoting=quoting).writerows(
            [("id", "text"), *enumerate(passages)]
        )
        try:
            chunks = read_chunks(path := saved(out.getvalue()))
        except InvalidInputError as error:
            refused += 1
            assert "--quoting csv" in str(error)
            chunks = read_corpus(path, None, ReadOptions(quoting="csv")).chunks
        assert [chunk.text for chunk in chunks.values()] == passages
    assert refused < 15


@pytest.mark.parametrize(
    "content",
    [
        "7\tTides follow the moon.\tSea\n",
        "7\thttp://example.org\tSea\tTides follow the moon.\n",
        'id\ttext\ttitle\n7\t"Tides follow the moon."\tSea\n',
        "pid,title,passage\n7,Sea,Tides follow the moon.\n",
        '{"id": "7", "contents": "Sea\\nTides follow the moon."}',
        '{"data": [{"docno": "7", "docid": 0, "title": "Sea", "text": "Tides follow the moon."}]}',
        '{"_id": "7", "_source": {"title": "Sea", "body": "Tides follow the moon."}}',
        "id,doc_id,title,text\n0,7,Sea,Tides follow the moon.\n",
    ],
)
def test_collections(saved, content):
    assert read_chunks(saved(content), {"7"})["7"].text == "Sea\nTides follow the moon."


def test_row_numbers_are_not_taken_for_the_ids_that_a_run_names(saved):
    path = saved("id,doc_id,text\n1,2,two\n2,1,one\n")
    with pytest.raises(InvalidInputError, match="--column id=doc_id or --column id=id"):
        read_chunks(path, {"1"})
    assert read_corpus(path, {"1"}, ReadOptions(), "docid").chunks["1"].text == "one"
    assert read_corpus(path, {"1"}, ReadOptions(columns={"id": ("id",)})).chunks["1"].text == "two"
