"""Pack token sequences into rows, so that sequences need no padding and a shared prefix is computed only once.

A row is the trie of its sequences in depth-first order. A token's descendants then follow it contiguously, so one
number, the index where they end, says which tokens may attend to it. Prompts thus share their instruction, and
continuations share their prompt, with exact results in both the forward and the backward pass.

Whole prompts often can't fill the rows of several devices evenly. Then one trie is split into rows of equal length, and
each row also attends to the ancestors of its first token, which are in the rows before it.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sumrank_jax.model.buckets import bucket
from sumrank_jax.model.runtime import on_cpu

LENGTH_UNIT = 128
CPU_ROW, ACCELERATOR_ROW = 4096, 1024  # short prompts are packed into rows this long
_CHEAP_PADDING = 2048  # tokens; an accelerator runs this many far faster than it compiles another shape
MOST_PADDED = 1.2  # the ratio of all tokens to real ones above which a batch's prompts may be split across rows


class Family(NamedTuple):
    """A prompt, and the continuations whose tokens' log-probabilities are wanted."""

    prompt: Sequence[int]
    continuations: Sequence[Sequence[int]] = ()
    # For each continuation and each of its tokens, the ids that its softmax is taken over. An empty one means all.
    allowed: Sequence[Sequence[Sequence[int]]] = ()

    def sequences(self) -> list[tuple[int, ...]]:
        """The model's inputs. A continuation's last token is left out, since nothing is predicted from it."""
        return [(*self.prompt, *continuation[:-1]) for continuation in self.continuations] or [tuple(self.prompt)]


class Split(NamedTuple):
    """What joins the rows of a split trie. Its indices are flat: row x length + column."""

    ancestors: Any  # [rows, any number]: the tokens of earlier rows that each row attends to
    ends: Any  # [rows, that number]: the index in the row after each one's last descendant; 0 for padding
    # [rows, scored]: a token is scored in its source's row; these indices reassemble each continuation.
    order: Any


class Rows(NamedTuple):
    """The inputs of a forward pass."""

    tokens: Any  # [rows, length]
    positions: Any  # [rows, length]
    ends: Any  # [rows, length]: the index after each token's last descendant
    sources: Any  # [rows, scored]: the index of the token that predicts...
    targets: Any  # [rows, scored]: ...each of these
    allowed: Any = None  # [rows, scored, any number] of token ids, padded with -1; all -1 allows any token
    split: Split | None = None
    # () if each row is a single sequence. As pytree structure, this flag is static under jit.
    chains: tuple[()] | None = None


class Place(NamedTuple):
    """Where a family is in its batch."""

    family: int
    row: int  # the row that holds its log-probabilities
    prompt: np.ndarray  # the flat index of each of its tokens
    continuations: list[slice]  # into that row


@dataclass(frozen=True)
class Batch:
    rows: Rows
    places: list[Place]
    tokens: int  # without padding


def common_length(a: Sequence[int], b: Sequence[int]) -> int:
    size = min(len(a), len(b))
    differences = np.flatnonzero(np.asarray(a[:size]) != np.asarray(b[:size]))
    return int(differences[0]) if len(differences) else size


def pack(
    families: Sequence[Family], tokens: int, row_multiple: int = 1, start: int = 0, split: bool = True
) -> Iterator[Batch]:
    """Batches of about `tokens` tokens, with a row count divisible by `row_multiple`. Positions begin at `start`."""
    if not families:
        return
    sizes = [len(_plant(family.sequences())[0]) if family.continuations else len(family.prompt) for family in families]
    # Long rows pack more tightly, but only the CPU's attention skips all masked work.
    row = CPU_ROW if on_cpu() else ACCELERATOR_ROW * (2 * max(sizes) < ACCELERATOR_ROW)
    roomy = min(row, tokens // row_multiple, -(-sum(sizes) // row_multiple))
    capacity = bucket(max(roomy, *sizes), LENGTH_UNIT)
    rows = _first_fit(families, sizes, capacity)
    for group in itertools.batched(rows, max(1, tokens // capacity // row_multiple) * row_multiple):
        batch = _lay_out(families, group, bucket(len(group), row_multiple), start)
        count, padded = len(batch.rows.tokens), batch.rows.tokens.size
        costly = row_multiple > 1 or (not on_cpu() and padded - batch.tokens > _CHEAP_PADDING)
        if split and count > 1 and padded > MOST_PADDED * batch.tokens and costly:
            count = -(-batch.tokens // (capacity * row_multiple)) * row_multiple
            even = _lay_out(families, [list(itertools.chain(*group))], count, start, split=True)
            batch = even if even.rows.tokens.size < padded else batch
        yield batch


def _first_fit(families: Sequence[Family], sizes: list[int], capacity: int) -> list[list[int]]:
    """Assign families to rows by first-fit decreasing. The prefix that all of them share counts once per row."""
    prompts = [tuple(family.prompt) for family in families]
    shared = common_length(min(prompts), max(prompts))
    rows: list[list[int]] = []
    room = np.full(len(families), capacity - shared)
    for family in sorted(range(len(families)), key=lambda i: -sizes[i]):
        row = int(np.argmax(room >= sizes[family] - shared))
        room[row] -= sizes[family] - shared
        if row == len(rows):
            rows.append([])
        rows[row].append(family)
    return rows


def _plant(sequences: list[tuple[int, ...]]) -> tuple[np.ndarray, list[np.ndarray]]:
    """Build the trie: its nodes [tokens, (token, position, end)], and each sequence's path through them."""
    nodes = np.zeros((sum(map(len, sequences)), 3), np.int32)
    paths = [np.arange(0)] * len(sequences)
    previous, path, size = np.arange(0), np.arange(0), 0
    for index in sorted(range(len(sequences)), key=sequences.__getitem__):
        sequence = np.array(sequences[index], int)
        shared = common_length(previous, sequence)  # type: ignore[arg-type]
        path = np.concatenate([path[:shared], np.arange(size, size + len(sequence) - shared)])
        size += len(sequence) - shared
        nodes[path] = np.stack([sequence, np.arange(len(path)), np.full(len(path), size)], 1)
        previous, paths[index] = sequence, path
    return nodes[:size], paths


def _lay_out(
    families: Sequence[Family], groups: Sequence[list[int]], count: int, start: int, split: bool = False
) -> Batch:
    """A batch of `count` rows, with one group's trie per row or, with `split`, a single trie across all rows."""
    planted = [_plant([sequence for index in group for sequence in families[index].sequences()]) for group in groups]
    longest = max(len(trie) for trie, _ in planted)
    length = bucket(-(-longest // count), LENGTH_UNIT, steps=8) if split else bucket(longest, LENGTH_UNIT)
    nodes = np.zeros((count * length, 3), np.int32)
    nodes[:, 2] = np.arange(len(nodes)) + 1  # padding attends only to itself
    paths = []
    for offset, (trie, own) in zip(itertools.count(0, length), planted):
        nodes[offset : offset + len(trie)] = trie + np.array([0, 0, offset])
        paths += [path + offset for path in own]

    places, scored = _scored(families, itertools.chain(*groups), iter(paths), count, length)
    most = max(len(row) for row in scored)
    most = max([most, *(span.stop for place in places for span in place.continuations)])
    shape = count, most and bucket(most, 64 if on_cpu() or count == 1 else min(128, length), steps=1)
    sources, targets, order = np.zeros((3, *shape), np.int32)
    allowed = {}
    for row, in_row in enumerate(scored):
        for column, (source, target, ids, place) in enumerate(in_row):
            sources[row, column], targets[row, column], order[place] = source, target, row * shape[1] + column
            if ids is not None:
                allowed[row, column] = ids

    tokens, positions, ends = nodes.T.reshape(3, count, length)
    ends_in_row = np.minimum(ends - length * np.arange(count, dtype=np.int32)[:, None], length)
    joins = Split(*_ancestors(ends), order) if split and count > 1 else None
    chains = not (on_cpu() or split) and all(trie[-1, 1] == len(trie) - 1 for trie, _ in planted)
    layout = joins, () if chains else None
    rows = Rows(tokens, positions + start, ends_in_row, sources, targets, dense_ids(allowed, shape), *layout)
    return Batch(rows, places, sum(len(trie) for trie, _ in planted))


class _Scored(NamedTuple):
    source: int  # its column
    target: int
    allowed: Sequence[int] | None
    place: tuple[int, int]  # the row and column of its log-probability


def _scored(
    families: Sequence[Family], indices: Iterable[int], paths: Iterator[np.ndarray], count: int, length: int
) -> tuple[list[Place], list[list[_Scored]]]:
    """Each family's place, and the tokens that each row scores. `paths` has one for each of the families' sequences."""
    places, used = [], [0] * count
    scored: list[list[_Scored]] = [[] for _ in range(count)]
    for index in indices:
        prompt, continuations, allowed = families[index]
        own, spans = [next(paths) for _ in continuations or [()]], []
        row = int(own[0][len(prompt) - 1]) // length
        for continuation, path, choices in itertools.zip_longest(continuations, own[: len(continuations)], allowed):
            spans.append(slice(used[row], used[row] + len(continuation)))
            for i, (source, target) in enumerate(zip(path[len(prompt) - 1 :].tolist(), continuation, strict=False)):
                ids = choices[i] if choices is not None and i < len(choices) else None
                scored[source // length].append(_Scored(source % length, target, ids, (row, used[row] + i)))
            used[row] += len(continuation)
        places.append(Place(index, row, own[0][: len(prompt)], spans))
    return places, scored


def _ancestors(ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first two fields of a Split, from the flat ends [rows, length] of one trie."""
    (count, length), flat = ends.shape, ends.ravel()
    found = [np.flatnonzero(flat[:first] > first) for first in range(0, len(flat), length)]
    indices, own_ends = np.zeros((2, count, bucket(max(map(len, found)), LENGTH_UNIT, steps=2)), np.int32)
    for row, tokens in enumerate(found):
        indices[row, : len(tokens)], own_ends[row, : len(tokens)] = (
            tokens,
            np.minimum(flat[tokens] - row * length, length),
        )
    return indices, own_ends


def dense_ids(ids: Mapping[Any, Sequence[int]], shape: tuple[int, ...]) -> np.ndarray | None:
    """[*shape, any number]: the token ids at each index, padded with -1. None if there are none."""
    if not ids:
        return None
    dense = np.full((*shape, bucket(max(map(len, ids.values())), 32, steps=1)), -1, np.int32)
    for place, tokens in ids.items():
        dense[place][: len(tokens)] = tokens
    return dense
