"""The default tokenizer's `Encoder` in ONNX operators, by the steps of `text/graph_tokenizer.py`.

No standard operator splits a string into characters, so this one also decodes the UTF-8.
"""

from typing import NamedTuple

import numpy as np

from kimcnn_tf.config import UNKNOWN
from kimcnn_tf.onnx.graph import Tensor, arange, enumerate_rows, scatter, segment_sum, take
from kimcnn_tf.text import shapes
from kimcnn_tf.text.characters import (
    CODE_POINTS,
    DOT_ABOVE,
    LETTER,
    MARK,
    SMALL_I,
    SPACE,
    CharacterTable,
)
from kimcnn_tf.text.index import POSITION_FACTORS, Index, hash_code_points
from kimcnn_tf.text.spelling import MAX_LETTERS, MIN_LETTERS
from kimcnn_tf.text.texts import Limit
from kimcnn_tf.text.vocabulary import Encoder

_NO_MATCH = 2**31 - 1  # above every word id, so that a minimum prefers any real match
_PAGE = 256  # code points. Most pages of a table by code point are alike, and are stored once.


class Words(NamedTuple):
    """The words of a batch, end to end."""

    ids: Tensor  # [tokens]
    texts: Tensor  # [tokens] the text that each token belongs to, in ascending order
    lengths: Tensor  # [texts] the number of tokens in each text


class Characters(NamedTuple):
    """The normalized characters of a batch. A mark has no entry of its own."""

    codes: Tensor
    hashes: Tensor  # each character's hash, plus those of its marks
    kinds: Tensor
    texts: Tensor  # the text that each character belongs to


class Tokens(NamedTuple):
    """The tokens of a batch, and their characters without the spaces."""

    keys: Tensor  # [tokens]
    lengths: Tensor  # [tokens]
    texts: Tensor  # [tokens] the text that each token belongs to
    codes: Tensor  # [characters]
    hashes: Tensor  # [characters]
    factors: Tensor  # [characters] the factor of each character's position in its token
    owners: Tensor  # [characters] the token that each character belongs to


def encode(utf8: Tensor, encoder: Encoder, table: CharacterTable) -> Words:
    """Return the words of texts [texts, bytes] that are padded with zeros."""
    limit = encoder.tokenizer.limit
    data, byte_texts = _cut_bytes(utf8, limit)
    codes, first_bytes = _decode(data)
    characters = _read_characters(codes, byte_texts[first_bytes], table)
    tokens = _find_tokens(characters, table.clitics)
    ids = tokens.keys.look_up(*encoder.index.items(), default=UNKNOWN)
    if encoder.shape_ids is not None:
        ids = _read_shapes(ids, tokens, encoder.shape_ids)
    if encoder.speller:
        ids = _correct_spelling(ids, tokens, encoder.speller.index)

    lengths = segment_sum(1, tokens.texts, utf8.count())
    _, positions = enumerate_rows(lengths)
    kept = limit.keeps(positions, lengths[tokens.texts]).nonzero()
    return Words(ids=ids[kept], texts=tokens.texts[kept], lengths=lengths.at_most(limit.max_tokens))


def _cut_bytes(utf8: Tensor, limit: Limit) -> tuple[Tensor, Tensor]:
    """Return the bytes that `Limit.cut_bytes` keeps, end to end, and the text of each."""
    graph = utf8.graph
    # The space in column 0 keeps a character, a mark or a token from joining the previous text.
    spaced = graph.op("Pad", utf8, [0, 1, 0, 0], np.uint8(ord(" ")))
    is_used = graph.op("Clip", spaced, np.uint8(0), np.uint8(1))
    lengths = graph.op("ArgMax", is_used, axis=1, keepdims=0, select_last_index=1)

    # A text that keeps both its ends gets that space between them too.
    kept_lengths = lengths.at_most(limit.max_bytes + int(limit.keeps_end))
    texts, columns = enumerate_rows(kept_lengths + 1)
    if limit.keeps_end:
        middle = limit.max_bytes // 2 + 1
        is_cut = (lengths > limit.max_bytes)[texts]
        is_middle = is_cut & columns.equals(middle)
        columns = (columns > middle).where(columns + (lengths - kept_lengths)[texts], columns)
        columns = is_middle.where(0, columns)
    row_length = graph.op("Shape", spaced)[1]
    data = spaced.reshape([-1])[texts * row_length + columns]
    return data.to_int(), texts


def _decode(data: Tensor) -> tuple[Tensor, Tensor]:
    """Decode as `utf8.decode_character` does. Return the code points, and where each begins."""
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

    first_bytes = (~_is_inside(is_valid.where(lengths, 1), max_length=4)).nonzero()
    return is_valid.where(codes, ord("\ufffd"))[first_bytes], first_bytes


def _is_inside(lengths: Tensor, max_length: int) -> Tensor:
    """Return whether an earlier span covers each item, given the length of the span at each."""
    is_inside = lengths.shifted(-1) > 1
    for offset in range(2, max_length):
        is_inside |= lengths.shifted(-offset) > offset
    return is_inside


def _read_characters(raw_codes: Tensor, texts: Tensor, table: CharacterTable) -> Characters:
    """Normalize the code points, and merge each mark into the character before it."""
    # Form 0 stands for a character that does not change, so its length is 1.
    form_numbers = np.zeros(CODE_POINTS, np.int32)
    form_numbers[table.changed] = np.arange(len(table.changed)) + 1
    forms = _by_code_point(form_numbers, raw_codes)
    sources, positions = enumerate_rows(take(np.diff(table.bounds, prepend=-1), forms))
    form_starts = take(np.append(0, table.bounds[:-1]), forms)
    replacements = take(table.normalized, form_starts[sources] + positions)
    codes = forms.equals(0)[sources].where(raw_codes[sources], replacements)

    kinds = _by_code_point(np.repeat(table.run_kinds, table.run_lengths), codes)
    is_base = ~kinds.equals(MARK)  # a base is a character that marks can belong to
    bases = is_base.nonzero()
    base_indices = is_base.to_int().cumsum() - 1
    base_codes = codes[bases]
    hashes = hash_code_points(codes)
    if table.drops_dot_of_i:
        is_dropped = codes.equals(DOT_ABOVE) & base_codes.equals(SMALL_I)[base_indices]
        hashes = is_dropped.where(0, hashes)
    return Characters(
        codes=base_codes,
        hashes=segment_sum(hashes, base_indices, bases.count()),
        kinds=kinds[bases],
        texts=texts[sources[bases]],
    )


def _by_code_point(values: np.ndarray, codes: Tensor) -> Tensor:
    """Return `values[codes]`, and store only the distinct pages of `values`."""
    pages, page_numbers = np.unique(values.reshape(-1, _PAGE), axis=0, return_inverse=True)
    page_starts = take(page_numbers.ravel() * _PAGE, codes / _PAGE)
    return take(pages.ravel(), page_starts + codes % _PAGE)


def _find_tokens(characters: Characters, clitics: np.ndarray) -> Tokens:
    """Group the characters into tokens, and compute each token's key as `index.py` defines it."""
    is_letter = characters.kinds.equals(LETTER)
    clitic_lengths = _find_clitics(characters.hashes, is_letter, clitics)
    continues_word = is_letter & is_letter.shifted(-1, fill=False) & clitic_lengths.equals(0)
    continues_token = continues_word | _is_inside(clitic_lengths, max_length=clitics.shape[1])

    non_spaces = (~characters.kinds.equals(SPACE)).nonzero()
    starts_token = ~continues_token[non_spaces]
    owners = starts_token.to_int().cumsum() - 1
    starts = non_spaces[starts_token.nonzero()]
    positions = non_spaces - starts[owners]
    factors = positions.graph.constant(POSITION_FACTORS)[positions % len(POSITION_FACTORS)]
    hashes = characters.hashes[non_spaces]
    return Tokens(
        keys=segment_sum(hashes * factors, owners, starts.count()),
        lengths=segment_sum(1, owners, starts.count()),
        texts=characters.texts[starts],
        codes=characters.codes[non_spaces],
        hashes=hashes,
        factors=factors,
        owners=owners,
    )


def _find_clitics(hashes: Tensor, is_letter: Tensor, clitics: np.ndarray) -> Tensor:
    """Return the length of the clitic that starts at each character, or 0."""
    following = [hashes.shifted(offset) for offset in range(clitics.shape[1])]
    lengths = hashes * 0
    for clitic in sorted(clitics, key=np.count_nonzero):  # the longest match comes last, and stays
        clitic_hashes = hash_code_points(clitic[clitic != 0].astype(np.int64))
        matches = ~is_letter.shifted(len(clitic_hashes), fill=False)
        for offset, clitic_hash in enumerate(clitic_hashes):
            matches &= following[offset].equals(clitic_hash)
        lengths = matches.where(len(clitic_hashes), lengths)
    return lengths


def _read_shapes(ids: Tensor, tokens: Tokens, shape_ids: np.ndarray) -> Tensor:
    """Return the ids, with each UNKNOWN replaced by the id of its token's shape."""
    is_digit = (tokens.codes >= shapes.FIRST_DIGIT) & (tokens.codes <= shapes.LAST_DIGIT)
    is_jamo = (tokens.codes >= shapes.FIRST_JAMO) & (tokens.codes <= shapes.LAST_JAMO)
    num_digits = segment_sum(is_digit.to_int(), tokens.owners, ids.count())
    num_letters = segment_sum((~(is_digit | is_jamo)).to_int(), tokens.owners, ids.count())
    rows = num_digits.at_most(shapes.MAX_DIGITS)
    columns = num_letters.at_most(shapes.MAX_LETTERS)
    replacements = take(shape_ids.ravel(), rows * shape_ids.shape[1] + columns)
    return ids.equals(UNKNOWN).where(replacements, ids)


def _correct_spelling(ids: Tensor, tokens: Tokens, variants: Index) -> Tensor:
    """Return the ids, with unknown tokens corrected as `spelling.py` corrects them."""
    has_variants = (tokens.lengths >= MIN_LETTERS) & (tokens.lengths <= MAX_LETTERS)
    is_correctable = ids.equals(UNKNOWN) & has_variants

    # From here on, each tensor has an entry for each letter of the correctable tokens.
    letters = is_correctable[tokens.owners].nonzero()
    owners = tokens.owners[letters]
    hashes = tokens.hashes[letters]
    last_letters = (is_correctable.where(tokens.lengths, 0).cumsum() - 1)[owners]

    # Deleting a letter moves each later one a position to the left. So the key changes by the
    # sum of `changes` from that letter to the end of its token.
    next_hashes = (arange(letters.count()) < last_letters).where(hashes.shifted(1), 0)
    changes = (next_hashes - hashes) * tokens.factors[letters]
    running_sums = changes.cumsum()
    whole_keys = tokens.keys[owners]
    deletion_keys = whole_keys + running_sums[last_letters] - running_sums + changes

    # The lowest id is that of the most frequent word.
    graph = ids.graph
    keys = graph.op("Concat", whole_keys, deletion_keys, axis=0)
    key_owners = graph.op("Concat", owners, owners, axis=0)
    matches = keys.look_up(*variants.items(), default=_NO_MATCH)
    best_matches = scatter(graph.op("Expand", _NO_MATCH, ids.count()), key_owners, matches, "min")
    return (best_matches < _NO_MATCH).where(best_matches, ids)
