import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset
import pyarrow.fs
import pyarrow.parquet
import pytest

FRAME = pd.DataFrame({"n": range(3000), "text": ["é", "b,c", "d\n"] * 1000, "part": [1, 2] * 1500})


def in_order(frame):
    return frame.astype({"part": "int64"}).sort_values("n", ignore_index=True)


@pytest.mark.parametrize("name", ["t.parquet", "t.csv", "t.csv.gz", "t.feather"])
def test_pandas_writes_and_reads_every_version(fs, location, name):
    form, url, options = name.split(".")[1], f"hropedb://data/{name}", {"store": location}
    write, read = getattr(pd.DataFrame, f"to_{form}"), getattr(pd, f"read_{form}")
    plain = {"index": False} if form == "csv" else {}
    write(FRAME, url, storage_options=options, **plain)
    first = fs.info(url)["snapshot"]
    write(FRAME[:5], url, storage_options=options, **plain)
    assert read(url, storage_options=options).equals(FRAME[:5])
    assert read(url, storage_options=options | {"at": first}).equals(FRAME)


def test_a_csv_that_fails_half_way_leaves_the_old_one(local, folder):
    class Unprintable:
        def __str__(self):
            raise RuntimeError

    local.pipe("t.csv", b"old")
    frame = pd.DataFrame({"a": [*range(5000), Unprintable()]})
    with pytest.raises(RuntimeError):
        frame.to_csv("hropedb://t.csv", chunksize=100, storage_options={"store": folder})
    assert local.cat("t.csv") == b"old"


def test_partitioned_datasets(fs, location):
    table = pa.Table.from_pandas(FRAME)
    layout = {"format": "parquet", "partitioning": ["part"], "partitioning_flavor": "hive"}
    for _ in range(2):
        pa.dataset.write_dataset(
            table, "set", filesystem=fs, existing_data_behavior="delete_matching", **layout
        )
    assert fs.ls("set", detail=False) == ["set/part=1", "set/part=2"]
    dataset = pa.dataset.dataset("set", filesystem=fs, partitioning="hive")
    assert in_order(dataset.to_table().to_pandas()).equals(FRAME)
    assert dataset.count_rows(filter=pa.dataset.field("part") == 2) == 1500

    options = {"storage_options": {"store": location}}
    FRAME.to_parquet("hropedb://other", partition_cols=["part"], **options)
    assert in_order(pd.read_parquet("hropedb://other", **options)).equals(FRAME)


def test_pyarrow_files(fs):
    table, arrow = pa.table({"n": range(1000)}), pa.fs.PyFileSystem(pa.fs.FSSpecHandler(fs))
    pa.parquet.write_table(table, "t.parquet", filesystem=fs, row_group_size=100)
    assert pa.parquet.ParquetFile("t.parquet", filesystem=fs).read_row_group(3) == table[300:400]
    with arrow.open_output_stream("t.csv") as stream:
        pa.csv.write_csv(table, stream)
    arrow.move("t.csv", "moved/t.csv")
    assert pa.csv.read_csv(arrow.open_input_stream("moved/t.csv")) == table
    assert arrow.get_file_info("moved/t.csv").mtime is not None
