"""Mines hard negatives: for each question, the passages that BM25 likes best and that are no answer.

    spark-submit --jars lancet-spark.jar --conf ... hard_negatives.py [PASSAGES QUESTIONS OUTPUT]

PASSAGES is an indexed Lance table with `id` and `body`. QUESTIONS is any table with `id`, `text` and
`answers`, an array of passage ids. Without arguments, it makes small ones in `lance.examples`.
The settings for `--conf` are in docs/install.md.
"""

import sys

from pyspark.sql import DataFrame, SparkSession

NEGATIVES = 2

MINE = """
SELECT _query.id AS question, id AS passage, body, _score AS score, _rank AS place
FROM SEARCH_JOIN(:passages, 'body', :questions, 'text', :negatives, '',
                 'NOT array_contains(_query.answers, id)')
"""


def mine(spark: SparkSession, passages: str, questions: str) -> DataFrame:
    arguments = {"passages": passages, "questions": questions, "negatives": NEGATIVES}
    return spark.sql(MINE, args=arguments)


def make_samples(spark: SparkSession) -> list[str]:
    spark.sql("CREATE NAMESPACE IF NOT EXISTS lance.examples")
    spark.sql("""
        CREATE OR REPLACE TABLE lance.examples.passages AS VALUES
          (1, 'Water boils at a lower temperature on a mountain'),
          (2, 'Salt water boils at a higher temperature'),
          (3, 'A mountain stream carries cold water'),
          (4, 'Bread rises because yeast makes gas'),
          (5, 'The sun rises in the east') AS (id, body)""")
    spark.sql("ALTER TABLE lance.examples.passages CREATE INDEX body_idx USING fts (body)")
    spark.sql("""
        CREATE OR REPLACE TEMP VIEW sample_questions AS VALUES
          (1, 'At what temperature does water boil on a mountain?', array(1)),
          (2, 'Why does bread rise?', array(4)) AS (id, text, answers)""")
    return ["lance.examples.passages", "sample_questions", "lance.examples.negatives"]


def main(arguments: list[str]) -> None:
    if len(arguments) not in (0, 3):
        sys.exit(__doc__)
    spark = SparkSession.builder.getOrCreate()
    passages, questions, output = arguments or make_samples(spark)
    mine(spark, passages, questions).writeTo(output).createOrReplace()
    spark.table(output).orderBy("question", "place").show(truncate=False)


if __name__ == "__main__":
    main(sys.argv[1:])
