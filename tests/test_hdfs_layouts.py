"""Folders as real Spark leaves them on a real HDFS: finished, streamed to, and in the middle of a job."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from pyspark.sql import SparkSession

import support
from tables import compile_error, inspect


@pytest.fixture(scope="module")
def spark(hdfs, tmp_path_factory):
    settings = {
        "spark.master": "local[2]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        with SparkSession.builder.config(map=settings).getOrCreate() as session:
            yield session


def edges(spark):
    return spark.range(0, 8, 1, 2).selectExpr("id as src", "id + 1 as dst", "id % 2 as day")


@contextmanager
def stalled_job(spark, tmp_path, save):
    """Runs `save` on the edges. Its second task waits until the body ends."""
    waiting, released = tmp_path / "waiting", tmp_path / "released"

    def stall(rows):
        for row in rows:
            if row.src == 7:
                waiting.touch()
                support.wait_until(released.exists, "the test's release")
            yield row

    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(save, edges(spark).rdd.mapPartitions(stall).toDF(edges(spark).schema))
        try:
            support.wait_until(lambda: waiting.exists() or job.done(), "the second task")
            yield
        finally:
            released.touch()
        job.result(support.DEADLINE_S)


def test_finished_jobs_are_read_with_their_empty_parts(spark, hdfs):
    url = hdfs.new_folder()
    later_half = edges(spark).where("src >= 4").write.mode("append").option("header", True)
    later_half.csv(f"{url}/edges")
    later_half.csv(f"{url}/edges", compression="gzip")
    later_half.parquet(f"{url}/edges", compression="zstd")
    edges(spark).where("false").write.mode("append").csv(f"{url}/edges")
    assert inspect(url)["edges"] == 12


def test_a_streaming_job_is_refused_by_any_path(spark, hdfs):
    url = hdfs.new_folder()
    edges(spark).write.parquet(f"{url}/input")
    stream = spark.readStream.schema(edges(spark).schema).parquet(f"{url}/input").writeStream.partitionBy("day")
    query = stream.trigger(availableNow=True).start(f"{url}/edges", checkpointLocation=f"{url}/checkpoint")
    assert query.awaitTermination(support.DEADLINE_S)
    for files in ["edges", "edges/day=0", "edges/*/*.parquet"]:
        hdfs.write(f"{url}/graph.yaml", f"edges: [{{files: '{files}'}}]")
        assert "edges: a Spark streaming job" in compile_error(url)


def test_a_job_that_commits_task_by_task_is_refused_until_it_ends(spark, hdfs, tmp_path):
    url = hdfs.new_folder()

    def save(rows):
        rows.write.option("mapreduce.fileoutputcommitter.algorithm.version", 2).parquet(f"{url}/edges")

    with stalled_job(spark, tmp_path, save):
        reader = spark.read.schema(edges(spark).schema)
        support.wait_until(lambda: reader.parquet(f"{url}/edges").count() == 4, "the first task's part")
        assert "edges/_temporary: a job is still writing" in compile_error(url)
    assert inspect(url)["edges"] == 8


def test_an_append_is_not_seen_until_it_commits(spark, hdfs, tmp_path):
    url = hdfs.new_folder()
    edges(spark).write.parquet(f"{url}/edges")
    with stalled_job(spark, tmp_path, lambda rows: rows.write.parquet(f"{url}/edges", mode="append")):
        assert inspect(url)["edges"] == 8
    assert inspect(url)["edges"] == 16


def test_an_overwrite_of_partitions_is_refused_until_it_ends(spark, hdfs, tmp_path):
    url = hdfs.new_folder()
    edges(spark).limit(2).write.parquet(f"{url}/edges", partitionBy="day")

    def save(rows):
        rows.write.option("partitionOverwriteMode", "dynamic").parquet(f"{url}/edges", "overwrite", "day")

    with stalled_job(spark, tmp_path, save):
        assert "edges/.spark-staging-" in compile_error(url)
    assert inspect(url)["edges"] == 8
