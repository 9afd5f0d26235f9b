"""Files in the layouts of LightGBM, XGBoost and SageMaker give the rows that those read."""

import gzip
import io
from contextlib import nullcontext

import boto3
import dask
import numpy as np
import pandas as pd
import pytest
import xgboost

from callstep import CacheConfig, Pipeline
from callstep.artifacts import Artifact
from callstep.artifacts.registry import locate, register_store
from callstep.artifacts.s3 import S3Store
from callstep.artifacts.workspace import Workspace
from callstep.errors import InvalidInput
from callstep.integrations.xgboost import listing, sources, train, train_handler
from callstep.integrations.xgboost.rows import Columns, concatenate
from callstep.testing import Kit

ROWS = "".join(f"{n % 3} 1:{n} 2:0.5\n" for n in range(6))


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def read(data):
    source = sources.open_set("train", data)
    columns = Columns(fields={"label": source.label}, group=source.group)
    if not source.sparse:
        columns = columns.with_features(None, source.features, source.columns, source.title)
    return concatenate(dask.compute(*source.parts(columns), scheduler="sync"))


@pytest.mark.filterwarnings("ignore:.*Text file input")
@pytest.mark.parametrize(
    "content",
    [
        b"#exported\n#again\n1 1:2\n0 1:3#note 4:5\n",
        b"# caf\xe9\n1 1:2 #caf\xe9\n0 1:3\n",
        b"1:0.5 1:2\n0:2 1:3\n",
        b"1:2 qid:18446744073709551615 1:2\n0:2 qid:3 1:3\n",
        b"1 3:1 1:2 0:7\n0 2:1\n",
        b"1 1 : 2\n0 1: 3\n",
        b"1,1:2,3:4\n0,1:3\n",
        b"1 1:2;2:3\n",
        b"1 1:2\r0 1:3\r",
        b"+1\t1:2f 2:1E3\n-1 1:.5 2:0 +3:-5.\n",
        b"1\n\n  0 4:1e-3  \n0.5",
    ],
)
def test_libsvm_gives_the_rows_that_xgboosts_own_reader_gives(tmp_path, content):
    file = write(tmp_path, {"rows": content}) / "rows"
    ours, theirs = read(file), xgboost.DMatrix(f"{file}?format=libsvm")
    assert ours.fields["label"].tolist() == theirs.get_label().tolist()
    assert list(ours.fields.get("weight", [])) == theirs.get_weight().tolist()
    for part in ("indptr", "indices", "data"):
        assert getattr(ours.features, part) == pytest.approx(getattr(theirs.get_data(), part))


def test_libsvm_takes_the_last_of_a_repeated_index_and_one_for_an_absent_weight(tmp_path):
    write(tmp_path, {"a": "1 1:5 0:3 1:2\n", "b": "1:4 0:1\n0 0:1\n", "c": "1\n", "d": "#none\n"})
    rows = read(tmp_path)
    assert rows.features.toarray().tolist() == [[3, 2], [1, 0], [1, 0], [0, 0]]
    assert rows.fields["weight"].tolist() == [1, 4, 1, 1]


@pytest.mark.parametrize("given", ["", "rows"])
@pytest.mark.parametrize("rows", [ROWS, "".join(f"{n % 3}\t{n}\t5\n" for n in range(6))])
@pytest.mark.parametrize(("sizes", "margins"), [("query", "init"), ("group", "base_margin")])
def test_side_files_give_groups_weights_and_margins(tmp_path, given, rows, sizes, margins):
    sides = {f"rows.{sizes}": "2\r\n4\r\n", "rows.weight": "3\n5\n", f"rows.{margins}": ".5\n" * 6}
    with dask.config.set({"callstep.partition-bytes": 20}):
        found = read(write(tmp_path, {"rows": rows, **sides}) / given)
    assert found.fields["label"].tolist() == [0, 1, 2, 0, 1, 2]
    assert found.ids.tolist() == [0, 0, 1, 1, 1, 1]
    assert found.fields["weight"].tolist() == [3, 3, 5, 5, 5, 5]
    assert found.fields["base_margin"].tolist() == [0.5] * 6


def test_groups_of_two_files_stay_apart(train, tmp_path):
    files = {"a": ROWS, "b.gz": gzip.compress(ROWS.encode()), "a.query": "3\n3", "b.query": "1\n5"}
    write(tmp_path, files | {"a.weight": "1\n" * 6, "b.weight": "2\n3\n"})
    result = train(tmp_path, validation=tmp_path / "a")
    assert (result.rows, result.groups) == (12, 4)


def test_side_files_train_as_the_same_columns_do(tmp_path):
    frame = pd.DataFrame({"label": [0, 1, 2] * 2, "x": range(6), "w": range(1, 7)})
    frame[["label", "x"]].to_csv(tmp_path / "rows", index=False)
    write(tmp_path, {"rows.weight": "1\n2\n3\n4\n5\n6\n"})
    assert train(tmp_path, rounds=2).history == train(frame, weight="w", rounds=2).history


def test_a_margin_file_may_have_a_column_for_each_class(tmp_path):
    write(tmp_path, {"rows": ROWS, "rows.init": "9\t0\t0\n0\t9\t0\n0\t0\t9\n" * 2})
    result = train(tmp_path, params={"objective": "multi:softprob", "eta": 0}, rounds=1)
    assert result.metrics["train"]["mlogloss"] < 0.001


def test_side_files_of_one_object_in_s3_are_found(tmp_path, mocked_aws):
    (s3 := boto3.client("s3")).create_bucket(Bucket="lake")
    for key, body in {"rows": ROWS, "rows.query": "2\n4\n"}.items():
        s3.put_object(Bucket="lake", Key=key, Body=body)
    with Workspace(str(tmp_path), "step"):
        assert train("s3://lake/rows", rounds=1).groups == 2


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.query": "2\n3\n"}, r"a\.query add up to 5 rows, and a of the train set .* has 6"),
        ({"a.query": "2.5\n3.5\n"}, "whole number"),
        ({"a.query": "6\n", "a.group": "3\n3\n"}, r"a\.query and a\.group disagree"),
        ({"a.weight": "1\n2\n"}, r"a\.weight.* has 2 values for 6 rows"),
        ({"a.weight": "-1\n" * 6}, "negative"),
        ({"a.weight": "1\nheavy\n"}, "numbers alone.*heavy"),
        ({"a.position": "1\n" * 6}, r"cannot use .*a\.position"),
        ({"other.query": "6\n"}, r"other\.query .* belongs to no file"),
        ({"a.weight.gz": gzip.compress(b"1\n" * 6)}, r"a\.weight\.gz .* belongs to no file"),
        ({"b": ROWS, "a.query": "6\n"}, r"no \.query file for b"),
        ({"b": "1 3 5\n"}, "one format"),
        ({"b": "1 1:2\n1 3 5\n"}, 'the line "1 3 5"'),
        ({"b": "1 4294967296:2\n"}, "index 4294967296"),
        ({"_delta_log/0.json": "{}"}, "Delta Lake"),
        ({"sales/.hoodie/hoodie.properties": ""}, "Hudi"),
        ({"metadata/v1.metadata.json": "{}"}, "Iceberg"),
    ],
)
def test_a_faulty_folder_is_explained(tmp_path, files, message):
    with pytest.raises(InvalidInput, match=message):
        train(write(tmp_path, {"a": ROWS, **files}), rounds=1)


def test_a_partition_of_a_table_is_refused_too(tmp_path):
    write(tmp_path, {"metadata/v1.metadata.json": "{}", "data/day=3/a": ROWS})
    with pytest.raises(InvalidInput, match="Iceberg"):
        train(tmp_path / "data" / "day=3")


@pytest.mark.parametrize("first", ["0,5,0.5", "0;5;", "0,,", "0,NaN,1e3"])
def test_csv_with_no_header_keeps_its_first_row_and_has_the_label_first(tmp_path, first):
    separator = first[1]
    write(tmp_path, {"a": f"{first}\n" + "1,2,3\n".replace(",", separator), "b": "0,1,2\n"})
    assert read(tmp_path).fields["label"].tolist() == [0, 1, 0]
    assert train(tmp_path, label="0", rounds=1).rows == 3


def test_csv_headers_that_look_like_rows_or_comments_are_headers(tmp_path):
    pd.DataFrame(np.ones((4, 3))).to_csv(tmp_path / "pandas", index=False)
    assert train(tmp_path / "pandas", label="2", rounds=1).rows == 4
    np.savetxt(tmp_path / "numpy", [[1, 7], [2, 8]], delimiter=",", header="x,label")
    assert read(tmp_path / "numpy").fields["label"].tolist() == [7, 8]
    write(tmp_path, {"hash": "#id,label\n1,7\n"})
    assert read(tmp_path / "hash").fields["label"].tolist() == [7]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("0,1,2\n1,2,3\n", {}, "could be a header or a row"),
        ("1,red,2\n1,blue,3\n", {}, "could be a header or a row"),
        ("1,5,2\n", {"label": "grade"}, "no column 'grade'.*has no header"),
        (ROWS, {"params": {"eval_metric": "ndcg@10"}}, "ndcg@10 needs query groups"),
        (ROWS, {"params": {"eval_metric": ["rmse", "map"]}}, "map needs query groups"),
        (ROWS, {"params": {"objective": "reg:gamma", "eval_metric": "ndcg-"}}, "needs query"),
    ],
)
def test_what_would_train_on_the_wrong_thing_is_refused(tmp_path, content, options, message):
    with pytest.raises(InvalidInput, match=message):
        train(write(tmp_path, {"a": content}), **options)


def test_an_ndcg_metric_uses_the_files_groups_under_any_objective(tmp_path):
    write(tmp_path, {"a": ROWS, "a.query": "3\n3\n"})
    params = {"objective": "reg:squarederror", "eval_metric": "ndcg"}
    assert train(tmp_path, params=params, rounds=1).groups == 2
    assert train(tmp_path, params=params | {"eval_metric": "mape"}, rounds=1).groups == 0


@pytest.mark.parametrize(
    ("log", "rows"), [("_delta_log/0.json", "day=3"), ("metadata/v1.metadata.json", "data")]
)
def test_a_partition_of_a_table_on_s3_is_refused(moto_server, tmp_path, log, rows):
    s3 = boto3.session.Session().client("s3")
    s3.create_bucket(Bucket="lake")
    for key, body in {f"t/{log}": "{}", f"t/{rows}/a": ROWS}.items():
        s3.put_object(Bucket="lake", Key=key, Body=body)
    with pytest.raises(InvalidInput, match="belong to a table"):
        listing.list_files(Artifact(f"s3://lake/t/{rows}"), write(tmp_path, {"a": ROWS}), "it")


def test_parquet_is_told_by_its_content_whatever_its_name(tmp_path):
    frame = pd.DataFrame({"label": [0, 1] * 5, "x": range(10)})
    frame.to_parquet(path := tmp_path / "d.parquet.gz", compression="gzip")
    assert list(listing.list_files(Artifact(str(path)), path, "it")) == [path]


@pytest.mark.parametrize("given", ["", "a"])
def test_a_side_file_with_a_header_is_refused_and_not_ignored(tmp_path, given):
    write(tmp_path, {"a": ROWS, "a.weight": "weight\n1\n0\n"})
    with pytest.raises(InvalidInput, match=r"a\.weight must hold numbers alone"):
        train(tmp_path / given, rounds=1)


@pytest.mark.parametrize(
    ("name", "is_refused"),
    [("part-00000-0b5e7d0e-6a3f-4f5c-9f0e-3c1d2b4a5e6f.c000.parquet", True), ("0.parquet", False)],
)
def test_what_may_be_a_partition_is_refused_if_no_log_can_be_listed(tmp_path, name, is_refused):
    class OnlyThePartition(S3Store):
        def walk(self, path):
            raise PermissionError(13, "Access Denied")

    register_store("denied", OnlyThePartition)
    pd.DataFrame({"label": [1], "x": [2]}).to_parquet(tmp_path / name)
    refusal = pytest.raises(
        InvalidInput, match=r"may be part of a table.*_delta_log: Access Denied"
    )
    with refusal if is_refused else nullcontext():
        found = listing.list_files(Artifact("denied://lake/t/day=3"), tmp_path, "it")
        assert list(found) == [tmp_path / name]


def test_a_hudi_partition_is_told_by_its_own_marker(tmp_path):
    with pytest.raises(InvalidInput, match="Hudi"):
        train(write(tmp_path, {"a": ROWS, ".hoodie_partition_metadata": ""}))


@pytest.mark.parametrize(
    "comments", ["#exported\n", "#by a, b\n", "# by a, b\n\n", "#one\n#two\n", "# 9,9,9\n"]
)
@pytest.mark.parametrize("header", ["", "label,x,y\n"])
def test_a_leading_comment_in_a_csv_is_skipped(tmp_path, comments, header):
    write(tmp_path, {"a": f"{comments}{header}7,5,3\n8,6,4\n"})
    assert read(tmp_path).fields["label"].tolist() == [7, 8]


@pytest.mark.parametrize("comment", ["# exported today, by us", "#exported today, by us"])
@pytest.mark.parametrize("label", [None, "0"])
def test_an_error_says_that_a_comment_was_taken_for_the_header(tmp_path, comment, label):
    with pytest.raises(InvalidInput, match=f'comment line "{comment}".*taken for the header'):
        train(write(tmp_path, {"a": f"{comment}\n7,5\n8,6\n"}), label=label, rounds=1)


@pytest.mark.parametrize("folder", ["here", "s3://lake"])
def test_a_cached_step_counts_the_side_files_of_a_lone_file(tmp_path, folder):
    trainer = train_handler("https://sqs.us-east-1.amazonaws.com/123456789012/training")
    folder = tmp_path if folder == "here" else folder
    inputs = {"data": f"{folder}/a.gz", "rounds": 1}
    pipeline = Pipeline("p", steps=[trainer.step(inputs=inputs, cache_config=CacheConfig(True))])

    def is_cached_with(name, content):
        place = locate(f"{folder}/{name}")
        place.store.delete([place.path])
        if content:
            place.store.write(place.path, io.BytesIO(content), len(content))
        step = kit.result(pipeline.start())["train"]
        assert step.status == "Succeeded"
        return step.cached

    with Kit([trainer]) as kit:
        boto3.client("s3").create_bucket(Bucket="lake")
        pipeline.upsert()
        assert not is_cached_with("a.gz", gzip.compress(ROWS.encode()))
        assert is_cached_with("a.notes", b"other")
        assert not is_cached_with("a.query", b"3\n3\n")
        assert not is_cached_with("a.query", b"2\n4\n")
        assert not is_cached_with("a.gz.weight", b"1\n2\n")
        assert is_cached_with("a.notes", None)
        assert not is_cached_with("a.gz.weight", b"1\n" * 6)
        assert not is_cached_with("a.query", None)
