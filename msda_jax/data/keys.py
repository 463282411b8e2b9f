"""A hash of each row's cells, by which the row is known again in another file or order."""

import dataclasses

import numpy as np

from msda_jax.core.arrays import sample_rows
from msda_jax.core.columns import level_key, plain_name
from msda_jax.core.errors import InputError
from msda_jax.core.fingerprints import fingerprint
from msda_jax.data.domain import Domain

_BLOCK_CELLS = 2**21


def _word(text: str) -> int:
    return int(fingerprint(text), 16) | 1


def row_keys(domain: Domain) -> np.ndarray:
    """Returns [n] hashes. They ignore the order of columns, and the spelling of categories."""
    schema = domain.schema
    odd = np.array([_word(plain_name(name)) for name in schema.names], np.uint64)
    codes = {
        j: np.array([*(_word(level_key(level)) >> 40 for level in column.levels), np.nan], "f")
        for j, column in enumerate(schema.kinds)
        if column.levels
    }
    hashes = []
    step = _BLOCK_CELLS // schema.width + 1
    for start in range(0, len(domain.x), step):
        with np.errstate(over="ignore"):
            block = domain.x[start : start + step].astype("f", "C") + np.float32(0)  # No -0.
        for j, table in codes.items():
            block[:, j] = table[np.nan_to_num(block[:, j], nan=-1).astype(int)]
        bits = np.where(np.isnan(block), 1, block.view(np.uint32)).astype(np.uint64) * odd
        hashes.append((bits ^ (bits >> np.uint64(29))) @ odd)
    return np.concatenate(hashes)


def recurrence(domain: Domain, keys: np.ndarray) -> float:
    """Returns how often a row put together from different rows' cells is one of these `keys`.

    That is high in a table of a few codes, where rows recur by chance.
    """
    sample = domain.subset(sample_rows(len(keys), _BLOCK_CELLS // 8 // domain.schema.width + 1))
    x = np.random.default_rng(0).permuted(sample.x, axis=0)
    return float(np.isin(row_keys(dataclasses.replace(sample, x=x)), keys).mean())


def check_text(key: np.uint64) -> str:
    """Starts with a letter, so that no spreadsheet takes it for a number."""
    return f"r{int(key) >> 24:010x}"


def group_keys(domain: Domain) -> np.ndarray | None:
    """Returns [n] hashes of the rows' groups, which are the same in any file."""
    if domain.groups is None:
        return None
    names = [level_key(name) or (domain.name, row) for row, name in enumerate(domain.groups)]
    keys = {name: int(fingerprint(name), 16) for name in set(names)}
    return np.array([keys[name] for name in names], np.uint64)


def check_groups_filled(domain: Domain, every_row: bool = False) -> None:
    """Merged cells name a group on its first row alone. The others would each pass for a group."""
    keys = [] if domain.groups is None else list(map(level_key, domain.groups))
    named = [key for key in keys if key]
    if len(named) < len(keys) and (every_row or 0 < len(named) == len(set(named))):
        raise InputError(
            f"{domain.place(keys.index(''))}: its group is empty, as under a merged cell. Give "
            "every row its group."
        )
