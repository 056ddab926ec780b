"""Taking results apart into arrays: every part that carries meaning, and none that does not."""

import contextlib
import ctypes
import dataclasses
import inspect
import math
import re
import sys
from collections import deque
from collections.abc import Iterator, Mapping, Set, ValuesView
from enum import Enum
from numbers import Number
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from gpubench.core.arrays import is_tensor, on_host
from gpubench.measure.card_arrays import CardArray
from gpubench.measure.tolerance import is_numeric

# pyopencl calls the fourth element of a float3 `padding0`.
PADDING = re.compile(r"_*pad(ding)?_?\d*")
# Sparse matrices with more elements than this are never made dense.
LARGEST_DENSE = 1 << 16
# More items than this are compared as arrays where they can be, which is quicker.
MANY = 100
SCALARS = (int, float, complex, str, bytes, np.generic)
SEQUENCES = (list, tuple, deque, range, ValuesView)

_memcmp = ctypes.CDLL(None).memcmp
_memcmp.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)


class Mismatch(Exception):
    """Two results differ at `path`. The text says how."""

    def __init__(self, path: str, complaint: str) -> None:
        super().__init__(complaint)
        self.path = path


class Pair(NamedTuple):
    """The same part of a result and of its reference, as plain arrays.

    found: may be on the card.
    is_label: whether it says what the values are, as an index or a mask does.
    places: for the entries of a sparse matrix, their coordinates along each axis.
    """

    path: str
    found: Any
    wanted: np.ndarray
    is_label: bool = False
    places: tuple[np.ndarray, ...] | None = None


def paired(found: Any, wanted: Any, path: str = "", above: tuple[int, ...] = ()) -> Iterator[Pair]:
    """The arrays that correspond. Raises Mismatch where the two are built differently.

    Containers of different kinds may hold the same values, as a list and an array do. Labels count
    where both have them. `above` are the ids of the containers that hold `wanted`.
    """
    if id(wanted) in above:
        return
    above = (*above, id(wanted))
    found, wanted = unwrapped(found), unwrapped(wanted)
    if isinstance(found, CardArray) and (wanted is found or _holds_numbers(wanted)):
        yield Pair(path, found, wanted)
    elif _is_sparse(found) or _is_sparse(wanted):
        yield _sparse_pair(found, wanted, path)
    elif np.ma.isMaskedArray(found) or np.ma.isMaskedArray(wanted):
        yield from _masked_pairs(found, wanted, path)
    elif isinstance(found, Set) or isinstance(wanted, Set):
        yield _set_pair(found, wanted, path)
    elif (ours := _labels(found)) is not None and (theirs := _labels(wanted)) is not None:
        for pair in paired(ours, theirs, f"{path}'s labels"):
            yield pair._replace(is_label=True)
        yield from paired(_labelled_values(found), _labelled_values(wanted), path, above)
    elif isinstance(found, Mapping) or isinstance(wanted, Mapping):
        yield from _named_pairs(found, wanted, path, above)
    elif _is_array_like(found) and _is_array_like(wanted):
        yield from _array_pairs(found, wanted, path, above)
    elif not dataclasses.is_dataclass(wanted) and _equal(found, wanted):
        yield Pair(path, np.array(True), np.array(True))
    else:
        yield from _named_pairs(found, wanted, path, above)


def arrays_in(value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """Each plain array in a result, with its path. It stops at what cannot be looked into."""
    with contextlib.suppress(Mismatch):
        for pair in paired(value, value):
            if not pair.is_label:
                yield pair.path, pair.found


def identical(a: Any, b: Any) -> bool:
    """Whether two results have the same types and bits, so that no check can tell them apart."""
    if (ours := CardArray.of(a)) and (theirs := CardArray.of(b)):
        return ours.has_bits_of(theirs)
    if is_tensor(a) or is_tensor(b):
        a, b = on_host(unwrapped(a)), on_host(unwrapped(b))
    if type(a) is not type(b):
        return False
    if type(a) is np.ndarray and not a.dtype.hasobject:
        if (a.dtype, a.shape) != (b.dtype, b.shape):
            return False
        if not (a.flags.f_contiguous and b.flags.f_contiguous):
            a, b = np.ascontiguousarray(a), np.ascontiguousarray(b)
        return not _memcmp(a.ctypes.data, b.ctypes.data, a.nbytes)
    if type(a) is dict:
        return a.keys() == b.keys() and all(identical(a[name], b[name]) for name in a)
    if type(a) in (list, tuple) and (len(a) <= MANY or isinstance(a[0], np.ndarray | CardArray)):
        return len(a) == len(b) and all(map(identical, a, b))
    if a is b:  # what could not be copied may have changed since
        return a is None or isinstance(a, (*SCALARS, Enum, Number, range))
    with contextlib.suppress(Exception):
        return cloudpickle.dumps(a) == cloudpickle.dumps(b)
    return False


def unwrapped(value: Any) -> Any:
    """Another library's array as numpy's, or if it is sparse, as scipy's."""
    if isinstance(value, (*SCALARS, *SEQUENCES, dict, CardArray)):
        return value
    if isinstance(value, bytearray):
        return bytes(value)
    if str(getattr(value, "layout", "")).startswith("torch.sparse"):
        from scipy.sparse import coo_array

        entries = value.detach().to_sparse_coo().coalesce()
        if entries.dense_dim():
            return on_host(value.to_dense())
        return coo_array(on_host((entries.values(), tuple(entries.indices()))), tuple(value.shape))
    if _is_sparse(value):
        return value
    if hasattr(value, "tocoo") and hasattr(value, "get"):  # CuPy's
        return value.get()
    for method in ("toarray", "todense", "to_dense"):
        if hasattr(type(value), method):
            return on_host(getattr(value, method)())
    return value if _labels(value) is not None else on_host(value)


def _is_a(value: Any, module: str, *names: str) -> bool:
    """It cannot be one if its library is not loaded, so none is imported."""
    loaded = sys.modules.get(module)
    return isinstance(value, tuple(getattr(loaded, n) for n in names if hasattr(loaded, n)))


def _holds_numbers(value: Any) -> bool:
    return type(value) is np.ndarray and is_numeric(value.dtype)


def _is_sparse(value: Any) -> bool:
    return _is_a(value, "scipy.sparse", "sparray", "spmatrix")


def _is_array_like(value: Any) -> bool:
    if isinstance(value, (*SCALARS, *SEQUENCES)) or hasattr(type(value), "__array__"):
        return True
    with contextlib.suppress(TypeError):
        return memoryview(value) is not None
    return False


def _equal(found: Any, wanted: Any) -> bool:
    with contextlib.suppress(Exception):
        return bool(found == wanted)
    return False


def _unlike(found: Any, wanted: Any, path: str) -> Mismatch:
    return Mismatch(path, f"it is {found!r:.80} where the reference has {wanted!r:.80}.")


def _labels(value: Any) -> dict[str, Any] | None:
    if _is_a(value, "pandas", "DataFrame", "Series"):
        axes = zip(("index", "columns"), value.axes, strict=False)
        return {name: axis.to_numpy() for name, axis in axes}
    if _is_a(value, "xarray", "DataArray"):
        return {"dims": value.dims} | {n: (c.dims, c.values) for n, c in value.coords.items()}
    if _is_a(value, "xarray", "Dataset"):
        return {name: each.values for name, each in value.coords.items()}
    return None


def _labelled_values(value: Any) -> Any:
    """A table's columns stay apart, since each has its own type and scale."""
    if _is_a(value, "pandas", "DataFrame"):
        names = value.columns if value.columns.is_unique else range(value.shape[1])
        return {str(n): _labelled_values(value.iloc[:, i]) for i, n in enumerate(names)}
    if isinstance(value, Mapping):
        return dict(value)
    if value.dtype.kind in "iu" and not isinstance(value.dtype, np.dtype):  # with room for NA
        return np.ma.array(value.to_numpy(f"{value.dtype.kind}8", na_value=0), mask=value.isna())
    return value.to_numpy()


def _members(value: Any) -> Mapping[Any, Any] | None:
    """What a dict, a table or an object holds, by name."""
    if isinstance(value, Mapping):
        return value
    if _is_a(value, "pandas", "DataFrame", "Series"):
        return dict(value.items())
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return value._asdict()
    if isinstance(value, type | Enum) or inspect.isroutine(value) or _is_array_like(value):
        return None
    if dataclasses.is_dataclass(value):
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.compare}
    try:  # what a copy would be made from, which includes any state that is kept in C
        _, arguments, state = (*value.__reduce_ex__(4), None)[:3]
    except TypeError:
        arguments, state = (), getattr(value, "__dict__", None)
    if isinstance(state, tuple) and len(state) == 2 and isinstance(state[1], dict):  # slots
        state = (state[0] or {}) | state[1]
    members = state if isinstance(state, dict) else {"state": state} if state else {}
    if arguments := [each for each in arguments or () if not isinstance(each, type)]:
        members = members | {"arguments": arguments}
    return {name: each for name, each in members.items() if not inspect.isroutine(each)} or None


def _named_pairs(found: Any, wanted: Any, path: str, above: tuple[int, ...]) -> Iterator[Pair]:
    ours, theirs = _members(found), _members(wanted)
    if ours is None or theirs is None:
        raise _unlike(found, wanted, path)
    _refuse_other_members(ours.keys(), theirs.keys(), path)
    if len(theirs) > MANY and _holds_one_type(values := list(theirs.values())):
        yield from paired([ours[name] for name in theirs], values, f"{path}'s values", above)
        return
    for name, each in theirs.items():
        step = f"[{name!r}]" if isinstance(wanted, Mapping) else f".{name}"
        yield from paired(ours[name], each, path + step, above)


def _refuse_other_members(found: Set[Any], wanted: Set[Any], path: str) -> None:
    for missing in wanted - found:
        raise Mismatch(path, f"it lacks {missing!r:.80}, which the reference has.")
    for extra in found - wanted:
        raise Mismatch(path, f"it has {extra!r:.80}, which the reference lacks.")


def _set_pair(found: Any, wanted: Any, path: str) -> Pair:
    if not (isinstance(found, Set) and isinstance(wanted, Set)):
        raise _unlike(found, wanted, path)
    if all(isinstance(each, float | np.floating) for each in (*found, *wanted)):
        return Pair(path, np.sort(list(found)), np.sort(list(wanted)))
    _refuse_other_members(found, wanted, path)
    return Pair(path, np.array(True), np.array(True))


def _masked_pairs(found: Any, wanted: Any, path: str) -> Iterator[Pair]:
    found, wanted = np.ma.asarray(found), np.ma.asarray(wanted)
    for pair in paired(np.ma.getmaskarray(found), np.ma.getmaskarray(wanted), f"{path}'s mask"):
        yield pair._replace(is_label=True)
    if wanted.dtype.names or wanted.count():
        ours, theirs = (a.filled(np.zeros((), a.dtype)) for a in (found, wanted))
    else:
        ours = theirs = np.full(wanted.shape, np.nan)  # which, like them, verifies nothing
    yield from paired(ours, theirs, path)


def _sparse_pair(found: Any, wanted: Any, path: str) -> Pair:
    """Of large ones, the reference's entries, and then those that only the result has."""
    if not (_is_sparse(found) and _is_sparse(wanted)) or math.prod(wanted.shape) <= LARGEST_DENSE:
        if math.prod(np.shape(found)) != math.prod(np.shape(wanted)):
            raise other_shape(np.shape(found), np.shape(wanted), path)
        dense = (a.toarray() if _is_sparse(a) else np.asarray(a) for a in (found, wanted))
        return Pair(path, next(dense), next(dense))
    if found.shape != wanted.shape:
        raise other_shape(found.shape, wanted.shape, path)
    (our_places, ours), (places, theirs) = _entries(found), _entries(wanted)
    is_shared = np.isin(our_places, places, assume_unique=True)
    values = np.zeros(places.size, ours.dtype)
    values[np.searchsorted(places, our_places[is_shared])] = ours[is_shared]
    values = np.concatenate([values, ours[~is_shared]])
    where = np.unravel_index(np.concatenate([places, our_places[~is_shared]]), wanted.shape)
    return Pair(path, values, np.pad(theirs, (0, values.size - theirs.size)), places=where)


def _entries(matrix: Any) -> tuple[np.ndarray, np.ndarray]:
    """Flat positions in rising order, and the values there, with duplicates summed."""
    entries = matrix.tocoo()
    places = np.ravel_multi_index(entries.coords, entries.shape)
    order = np.argsort(places, kind="stable")
    starts = np.flatnonzero(np.diff(places[order], prepend=-1))
    return places[order][starts], np.add.reduceat(entries.data[order], starts, dtype=entries.dtype)


def other_shape(found: tuple[int, ...], wanted: tuple[int, ...], path: str) -> Mismatch:
    return Mismatch(path, f"its shape is {found}, but the reference's is {wanted}.")


def _array_pairs(found: Any, wanted: Any, path: str, above: tuple[int, ...]) -> Iterator[Pair]:
    are_sequences = isinstance(found, SEQUENCES) and isinstance(wanted, SEQUENCES)
    if are_sequences and not (_holds_one_type(found) and _holds_one_type(wanted)):
        if len(found) != len(wanted):
            raise Mismatch(path, f"it has {len(found)} items, but the reference has {len(wanted)}.")
        if len(wanted) > MANY and _are_records([*found, *wanted]):
            columns = zip(zip(*found, strict=True), zip(*wanted, strict=True), strict=True)
            for index, (a, b) in enumerate(columns):
                yield from paired(a, b, f"{path}[:, {index}]", above)
            return
        for index, (a, b) in enumerate(zip(found, wanted, strict=True)):
            yield from paired(a, b, f"{path}[{index}]", above)
        return
    if isinstance(found, str | bytes) and isinstance(wanted, str | bytes) and found != wanted:
        raise _unlike(found, wanted, path)  # numpy would drop trailing NULs
    ours, theirs = _as_array(found), _as_array(wanted)
    if ours.dtype.names or theirs.dtype.names:
        yield from _field_pairs(ours, theirs, path, above)
    elif not (ours.dtype.hasobject or theirs.dtype.hasobject):
        yield Pair(path, ours, theirs)
    elif ours.ndim and theirs.ndim:
        yield from paired(list(ours), list(theirs), path, above)
    elif _equal(ours, theirs) and ours.size == theirs.size:  # such as whole numbers of any size
        yield Pair(path, np.array(True), np.array(True))
    else:
        raise _unlike(found, wanted, path)


def _are_records(rows: list[Any]) -> bool:
    return all(isinstance(row, list | tuple) and len(row) == len(rows[0]) for row in rows)


def _holds_one_type(values: Any) -> bool:
    """Whether it can be one array, in which no count would turn into a float."""
    kinds = set(map(type, values))
    if kinds == {list}:
        is_regular = len(set(map(len, values))) == 1 and not any(row is values for row in values)
        return is_regular and _holds_one_type([each for row in values for each in row])
    if kinds == {int}:
        return min(values) >= -(2**63) and max(values) < 2**63
    return len(kinds) == 1 and issubclass(kinds.pop(), float | complex | str | np.number | bool)


def _as_array(value: Any) -> np.ndarray:
    if isinstance(value, SEQUENCES):
        try:
            return np.asarray(list(value))
        except (ValueError, TypeError, RuntimeError):  # it is ragged, or on a GPU
            return np.fromiter(value, object)
    return np.asarray(value)


def _fields(array: np.ndarray) -> dict[str, np.ndarray]:
    """Those of a structured array, without its padding."""
    names = (name for name in array.dtype.names or () if not PADDING.fullmatch(name))
    return {name: array[name] for name in names}


def _field_pairs(
    found: np.ndarray, wanted: np.ndarray, path: str, above: tuple[int, ...]
) -> Iterator[Pair]:
    """Fields pair up by name if they can, else in order, or with the columns of a plain array."""
    ours = _fields(found) or _columns(found, wanted)
    theirs = _fields(wanted) or _columns(wanted, found)
    if not ours or len(ours) != len(theirs):
        forms = (f"{a.shape} of {a.dtype}" for a in (found, wanted))
        raise Mismatch(path, "it is {}, but the reference is {}.".format(*forms))
    if ours.keys() != theirs.keys():
        theirs = dict(zip(ours, theirs.values(), strict=True))
    for name, each in ours.items():
        yield from paired(each, theirs[name], f"{path}.{name}", above)


def _columns(plain: np.ndarray, structured: np.ndarray) -> dict[str, np.ndarray]:
    """A plain array as the fields of a structured one. It may have columns for the padding."""
    fields, count = _fields(structured), max(1, structured.size)
    for names in (list(fields), structured.dtype.names or ()):
        widths = [_width(structured.dtype[name]) for name in names]
        if plain.size == count * sum(widths):
            parts = np.split(plain.reshape(count, -1), np.cumsum(widths)[:-1], axis=1)
            return {n: part.ravel() for n, part in zip(names, parts, strict=True) if n in fields}
    return {}


def _width(dtype: np.dtype) -> int:
    """How many numbers there are in one element."""
    names = [name for name in dtype.base.names or () if not PADDING.fullmatch(name)]
    return math.prod(dtype.shape) * (sum(_width(dtype.base[name]) for name in names) or 1)
