"""A day's work: stream new documents in, embed only the changed rows on a branch, check, publish, refresh.

    spark-submit --jars lancet-spark.jar --conf ... daily_pipeline.py INCOMING DOCS CHECKPOINT

INCOMING is a Lance table with `id` and `body`, to which others append. DOCS, such as lance.db.docs, is
made on the first run.
CHECKPOINT is a folder. Run it as often as you like, also after a failure: it does what is left.
The settings for `--conf` are in docs/install.md.
"""

import sys
import zlib

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.functions import col, udf

DIMENSION = 16
# The last version whose rows all have their embeddings.
DONE = "embedded"


def embed(text: str | None) -> list[float]:
    """Counts hashed words. Call your model here."""
    vector = [0.0] * DIMENSION
    for word in (text or "").lower().split():
        vector[zlib.crc32(word.encode()) % DIMENSION] += 1
    return vector


class Pipeline:
    def __init__(self, spark: SparkSession, docs: str) -> None:
        self.spark = spark
        self.docs = ".".join(f"`{part.replace('`', '``')}`" for part in docs.split("."))
        self.branch = f"{self.docs}.branch_embedding"

    def alter(self, change: str) -> DataFrame:
        return self.spark.sql(f"ALTER TABLE {self.docs} {change}")

    def create(self) -> None:
        columns = "id BIGINT, body STRING, embedding ARRAY<FLOAT>"
        self.spark.sql(f"CREATE TABLE IF NOT EXISTS {self.docs} ({columns}) USING lance")
        self.alter(f"CREATE TAG IF NOT EXISTS {DONE} AS OF VERSION 1")

    def ingest(self, incoming: str, checkpoint: str) -> None:
        rows = self.spark.readStream.table(incoming).select(col("id").cast("bigint"), "body")
        writer = rows.writeStream.format("lance").option("checkpointLocation", checkpoint)
        writer.trigger(availableNow=True).toTable(self.docs).awaitTermination()

    def embed_changes(self) -> int:
        """The branch starts from main as it is now, so its rows are those that the feed leads to."""
        self.alter("CREATE OR REPLACE BRANCH embedding")
        [done] = self.spark.sql(f"SHOW TAGS FROM {self.docs}").where(col("name") == DONE).collect()
        feed = self.spark.read.options(readChangeFeed="true", startingVersion=done.version + 1)
        changed = feed.table(self.docs).where("_change_type IN ('insert', 'update_postimage')")
        rows = self.spark.table(self.branch).join(changed, "id", "semi")
        embedded = rows.select("id", udf(embed, "array<float>")("body").alias("embedding"))
        embedded.createOrReplaceTempView("embedded")
        update = f"ALTER TABLE {self.branch} UPDATE COLUMNS embedding FROM embedded ON id"
        return int(self.spark.sql(update).collect()[0].rows_matched)

    def check(self) -> None:
        rows = self.spark.table(self.branch)
        if faulty := rows.where("embedding IS NULL OR array_max(embedding) = 0").count():
            sys.exit(f"{faulty} rows have no usable embedding, so nothing was published. See {self.branch}.")

    def publish(self) -> None:
        version = int(self.alter("PUBLISH BRANCH embedding").collect()[0].updated_ref)
        self.alter(f"CREATE OR REPLACE TAG {DONE} AS OF VERSION {version}")
        self.alter("DROP BRANCH embedding")

    def index(self) -> None:
        if self.spark.table(self.docs).count():
            self.alter("CREATE INDEX IF NOT EXISTS body_idx USING fts (body)")
            self.alter("CREATE INDEX IF NOT EXISTS embedding_idx USING ivf_flat (embedding)")
            self.alter("REFRESH INDEXES")


def main(arguments: list[str]) -> None:
    if len(arguments) != 3:
        sys.exit(__doc__)
    incoming, docs, checkpoint = arguments
    pipeline = Pipeline(SparkSession.builder.getOrCreate(), docs)
    pipeline.create()
    pipeline.ingest(incoming, checkpoint)
    embedded = pipeline.embed_changes()
    pipeline.check()
    pipeline.publish()
    pipeline.index()
    print(f"Embedded {embedded} rows.")


if __name__ == "__main__":
    main(sys.argv[1:])
