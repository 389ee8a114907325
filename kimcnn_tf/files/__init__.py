"""Read the files in which people keep their texts.

Start with `read`, whose functions the commands call, and then follow a file from left to right:

    paths ─► plan ─► sniffer ─► Source ─┬─► read           texts, with or without labels
                                        └─► predict_file   Arrow batches, for `predict --out`

1. `plan` decides what the paths are: tables, documents, or a file or folder for each class.
2. `sniffer` returns a table's `layout.Layout`, and logs nothing. It asks `delimited` for the
   dialect, and `columns` for the texts and the labels.
3. `source.Source` reads the rows, strictly by that layout. Each format has its own reader:
   `delimited`, `json_records`, `parquet`, `workbook` and `mail`. They get bytes and lines from
   `opening`.
4. For training, `json_records` counts the votes of a labelling tool's annotators, and
   `label_cells` splits the cells that hold several labels.

A `Row` is a line number, the values of one row, and their size. A "table" is a file with columns.

Three rules hold throughout. A flag wins. A file that is valid as it stands is read so. Where two
readings fit and give different rows, the file is refused, and the message names the flag.

To add a format, write a reader and call it from `sniffer.raw_rows`, and let `sniff` name its
columns. Add its suffix to `FORMAT_BY_SUFFIX`, any first bytes to `FORMAT_BY_MAGIC`, and its name to
`config.FORMATS`. A labelling tool's export needs only a case in `json_records.identify_tool`.
"""
