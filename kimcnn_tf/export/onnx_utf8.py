"""Cut and decode UTF-8 in ONNX operators, none of which splits a string into characters."""

import numpy as np

from kimcnn_tf.export.arrays import Tensor, enumerate_rows, is_inside_span, take
from kimcnn_tf.export.onnx_arrays import OnnxBackend
from kimcnn_tf.export.tokenizer import CodePoints
from kimcnn_tf.text.characters import CODE_POINTS
from kimcnn_tf.text.texts import Limit


def read_code_points(graph: OnnxBackend, utf8: Tensor, limit: Limit) -> CodePoints:
    """Return the code points that the limit keeps of texts [texts, bytes], padded with zeros."""
    data, byte_texts = _cut_bytes(graph, utf8, limit)
    codes, first_bytes = _decode(data)
    return CodePoints(codes=codes, texts=byte_texts[first_bytes], num_texts=utf8.count())


def _cut_bytes(graph: OnnxBackend, utf8: Tensor, limit: Limit) -> tuple[Tensor, Tensor]:
    """Return the bytes that `Limit.cut_bytes` keeps, end to end, and the text of each."""
    # The space in column 0 keeps a character, a mark or a token from joining the previous text.
    spaced = graph.apply("Pad", utf8, [0, 1, 0, 0], np.uint8(ord(" ")))
    is_used = graph.apply("Clip", spaced, np.uint8(0), np.uint8(1))
    lengths = graph.apply("ArgMax", is_used, axis=1, keepdims=0, select_last_index=1)

    # A text that keeps both its ends gets that space between them too.
    kept_lengths = lengths.at_most(limit.max_bytes + int(limit.keeps_end))
    texts, columns = enumerate_rows(kept_lengths + 1)
    if limit.keeps_end:
        middle = limit.max_bytes // 2 + 1
        is_cut = (lengths > limit.max_bytes)[texts]
        is_middle = is_cut & columns.equals(middle)
        columns = (columns > middle).where(columns + (lengths - kept_lengths)[texts], columns)
        columns = is_middle.where(0, columns)
    row_length = graph.apply("Shape", spaced)[1]
    data = spaced.reshape([-1])[texts * row_length + columns]
    return data.to_int(), texts


def _decode(data: Tensor) -> tuple[Tensor, Tensor]:
    """Decode as `text/utf8.py` does. Return the code points, and where each begins."""
    # The lead byte is 0xxxxxxx, 110xxxxx, 1110xxxx or 11110xxx, and each later byte is 10xxxxxx.
    lengths = take(np.repeat([1, 0, 2, 3, 4, 0], [128, 64, 32, 16, 8, 8]), data)
    codes = data - take([0, 0, 0b11000000, 0b11100000, 0b11110000], lengths)
    continues = (data >= 0b10000000) & (data < 0b11000000)
    is_valid = lengths > 0
    for offset in (1, 2, 3):
        is_longer = lengths > offset
        is_valid &= ~is_longer | continues.shifted(offset, fill=False)
        codes = is_longer.where(codes * 64 + data.shifted(offset) - 0b10000000, codes)
    smallest = take([0, 0, 0x80, 0x800, 0x10000], lengths)  # a smaller one must take fewer bytes
    is_surrogate = (codes >= 0xD800) & (codes <= 0xDFFF)
    is_valid &= (codes >= smallest) & (codes < CODE_POINTS) & ~is_surrogate

    first_bytes = (~is_inside_span(is_valid.where(lengths, 1), max_length=4)).nonzero()
    return is_valid.where(codes, ord("\ufffd"))[first_bytes], first_bytes
