"""Score whole tables, one Arrow batch at a time. The modules of this package need pyarrow.

Start with `predict`, which adds the predictions to Arrow's columns for `predict_table`, Spark and
`predict --out`. For that command, `write` takes each batch from `convert`, which turns the rows of
`data.files` into Arrow's columns, and writes it as CSV, JSON Lines or Parquet.
"""
