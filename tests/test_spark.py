"""Scoring on real Spark, whose two executors are processes of their own."""

import datetime
import decimal
import os
import shutil
import signal
import sys
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pytest
import toy

from kimcnn_tf import KimCNNError, TextClassifier

pyspark = pytest.importorskip("pyspark")

from kimcnn_tf import spark as kimcnn_spark  # noqa: E402

pytestmark = pytest.mark.skipif(
    not (shutil.which("java") or os.environ.get("JAVA_HOME")), reason="Spark needs Java"
)

RELEASED = Path(__file__).parent / "format_2"
TEXTS = ["some piza", None, "a kitten", "", "we saw the ＭＯＯＮ 🙂", "the old cat", None]


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    # A local cluster writes its executors' files under SPARK_HOME, so give it a temporary one.
    home = tmp_path_factory.mktemp("spark")
    for name in ("bin", "jars", "python"):
        (home / name).symlink_to(Path(pyspark.__file__).parent / name)
    (home / "RELEASE").touch()
    environment = {
        "SPARK_HOME": str(home),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_HOSTNAME": "127.0.0.1",
        "PYSPARK_PYTHON": sys.executable,
        "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",  # a cheaper start
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        patch.delenv("KIMCNN_NUM_THREADS", raising=False)
        builder = pyspark.sql.SparkSession.builder.master("local-cluster[2,1,1024]")
        settings = {
            "spark.ui.enabled": False,
            "spark.sql.execution.arrow.maxRecordsPerBatch": 2,
            # Wait for both executors.
            "spark.cores.max": 2,
            "spark.scheduler.minRegisteredResourcesRatio": 1,
            "spark.scheduler.maxRegisteredResourcesWaitingTime": "300s",
        }
        with builder.config(map=settings).getOrCreate() as session:
            yield session
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Spark leaves its own handler behind


@pytest.fixture(scope="module")
def texts(spark):
    """TEXTS as a DataFrame, whose first partitions are empty."""
    array = pyspark.sql.functions.lit(TEXTS)
    ids = spark.range(-len(TEXTS) - 2, len(TEXTS), numPartitions=6).where("id >= 0")
    return ids.withColumn("text", array[ids.id])


def assert_predicted_by(model, rows):
    assert [row.text for row in rows] == TEXTS
    classifier = TextClassifier.load(model)
    for row in rows:
        expected = {"label": None, "score": None}
        if row.text is not None:
            [expected] = classifier.classify([row.text])
        assert row.predicted_label == expected["label"]
        assert row.predicted_score == pytest.approx(expected["score"], abs=1e-4)
        assert row.asDict().get("predicted_labels") == expected.get("labels")


def test_nulls_and_empty_partitions(texts):
    scored = kimcnn_spark.predict(texts, RELEASED)
    assert scored.columns == ["id", "text", "predicted_label", "predicted_score"]
    assert_predicted_by(RELEASED, scored.collect())
    assert kimcnn_spark.predict(texts.where("id > 99"), RELEASED).collect() == []


def test_every_column_is_kept(spark):
    table = spark.sql(
        "SELECT 'some piza' `a.b`, 1.10 n, DATE'2020-02-29' n, array('x', NULL) tags, "
        f"{2**62 + 1} predicted_label"
    )
    row = ("some piza", decimal.Decimal("1.10"), datetime.date(2020, 2, 29), ["x", None], 2**62 + 1)
    scored = kimcnn_spark.predict(table, RELEASED, text_column="a.b")
    assert scored.dtypes[:4] == table.dtypes[:4]
    assert scored.columns[4:] == ["input_predicted_label", "predicted_label", "predicted_score"]
    assert scored.collect()[0][:-1] == (*row, "Food")


MOMENTS = (
    "SELECT 'some piza' text, TIMESTAMP'9999-12-31 00:00:00' valid_to, "
    "TIMESTAMP_NTZ'1500-01-01 01:02:03.000004' local, INTERVAL '1-2' YEAR TO MONTH term"
)


def test_columns_that_arrow_lacks_never_leave_spark(spark):
    table = spark.sql(MOMENTS)
    scored = kimcnn_spark.predict(table, RELEASED).where("predicted_label = 'Food'")
    assert scored.select(table.columns).exceptAll(table).count() == 0
    assert scored.count() == 1


def test_spark_reads_its_own_values_and_the_new_columns_of_out(spark, kimcnn, tmp_path):
    table = spark.sql(MOMENTS)
    table.write.parquet(str(tmp_path / "in"))
    kimcnn("predict", RELEASED, "--input", tmp_path / "in", "--out", tmp_path / "out.parquet")
    scored = spark.read.parquet(str(tmp_path / "out.parquet"))
    added = [("predicted_label", "string"), ("predicted_score", "float")]
    assert scored.dtypes == table.dtypes + added
    assert table.exceptAll(scored.select(table.columns)).count() == 0


def test_two_models_at_one_path_are_not_confused_and_need_no_shared_disk(texts, tmp_path):
    multi_label = replace(toy.random_model(seed=1, multi_label=True), classes=(10, 20, 30))
    multi = toy.write_version(multi_label, tmp_path / "multi")
    single = toy.write_version(replace(toy.random_model(), classes=tuple("xyz")), tmp_path / "xyz")
    scored = {}
    for model in (single, multi):
        shutil.copytree(model, tmp_path / "base/1")
        scored[model] = kimcnn_spark.predict(texts, tmp_path / "base")
        shutil.rmtree(tmp_path / "base")
    for model, dataframe in scored.items():
        assert_predicted_by(model, dataframe.collect())


def test_a_model_is_sent_once_and_loads_once_on_one_thread_without_tensorflow(spark, texts):
    def describe_worker(batches):
        from kimcnn_tf.runtime.predictor import num_threads
        from kimcnn_tf.spark import _load_predictor

        list(batches)  # Spark reuses only a worker that has read all of its input
        cache = _load_predictor.cache_info()
        description = {
            "pid": os.getpid(),
            "loads": cache.misses,
            "uses": cache.hits + cache.misses,
            "threads": num_threads(),
            "tensorflow": "tensorflow" in sys.modules,
        }
        yield pa.RecordBatch.from_pylist([description])

    for _ in range(2):
        kimcnn_spark.predict(texts, RELEASED).collect()
    schema = "pid long, loads long, uses long, threads long, tensorflow boolean"
    rows = spark.range(6, numPartitions=6).mapInArrow(describe_worker, schema).collect()
    workers = {row.pid: row for row in rows if row.uses}.values()
    num_sent = len(spark.sparkContext.listArchives)
    assert 1 <= num_sent <= 3  # this file has three models
    assert sum(worker.uses for worker in workers) > sum(worker.loads for worker in workers)
    for worker in workers:
        assert worker.loads <= num_sent
        assert worker.threads == 1
        assert not worker.tensorflow


def test_mistakes_are_refused_on_the_driver(texts, tmp_path):
    with pytest.raises(KimCNNError, match=r"columns are \['id', 'text'\]"):
        kimcnn_spark.predict(texts, RELEASED, text_column="body")
    with pytest.raises(KimCNNError, match="must hold strings"):
        kimcnn_spark.predict(texts, RELEASED, text_column="id")
    with pytest.raises(KimCNNError, match="predict_table"):
        kimcnn_spark.predict(pa.table({"text": TEXTS}), RELEASED)
    damaged = shutil.copytree(RELEASED / "1", tmp_path / "1")
    (damaged / "vocabulary.json").write_text("[]")
    with pytest.raises(KimCNNError, match="damaged"):
        kimcnn_spark.predict(texts, damaged)


def test_a_positive_class_is_obeyed_and_every_score_is_given(texts, classifier, tmp_path):
    model = classifier._version.model.with_threshold(1e-9, "sky")
    rows = kimcnn_spark.predict(
        texts, toy.write_version(model, tmp_path / "1"), scores=True
    ).collect()
    scored = [row for row in rows if row.text is not None]
    assert {row.predicted_label for row in scored} == {"sky"}
    assert [row.score_sky for row in scored] == [row.predicted_score for row in scored]
