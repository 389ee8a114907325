"""Read the files in which people keep their texts.

Callers use `read.read_examples` for labelled files and `read.read_rows` for texts alone.
`class_list.read_class_names` reads a list of classes.
A file becomes rows in four steps:

1. `lines` opens it, decompresses it and decodes it into numbered lines.
2. `sniffer.LayoutSniffer` decides a `layout.Layout` from the first rows and the user's options:
   the format; the delimiter and quoting of a CSV file (`dialect`); the header (`header`); the
   labelling tool that exported it (`exports`); and the columns of texts and labels (`columns`).
   `delimited` parses CSV into rows of cells, and `json_records`, `workbook`, `mail` and `formats`
   parse the other formats.
3. `rows` takes each row's text and label cell, strictly by that layout. Where several people
   labelled a text, `voting` takes the majority.
4. `label_cells` looks at all the label cells together, and splits those with several labels.

Several tables go through steps 1 to 3 one by one, with the options that `tables` finds to suit
each. `shards` finds the files of a table that is kept as a folder, and `documents` reads a folder
with one unlabelled text in each file. `sheets` knows the tables that kimcnn itself writes
for a person to label.

A folder or a file for each class is read by `class_folders`, in place of steps 2 and 3. Whatever
is skipped on the way is counted in `irregularities.Irregularities`, and reported at the end.

To add a file format, write a reader that yields rows or records, add its suffix to
`formats.FORMAT_BY_SUFFIX` and its name to `config.FORMATS`, and call it from
`LayoutSniffer._read_table`. A binary format also
needs its first bytes in `formats.BINARY_FORMAT_BY_MAGIC`, and a text format a case in
`LayoutSniffer._sniff_text_format`. To add a labelling tool, add an entry to `exports.EXPORTS`.
"""
