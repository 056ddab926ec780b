"""Arrays of any library: where their elements lie, and reading, writing, copying and pickling them.

An array is taken as a layout over bytes. Each library's class gives the few steps that differ, and
the rest is written once. No library is imported before one of its arrays is met.
"""

import contextlib
import copy
import functools
import gc
import math
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpubench.core.errors import GpubenchError

DLPACK_ON_THE_HOST = (1, 3, 11)  # plain memory, and memory pinned by CUDA or ROCm
CPU, PINNED, CUDA, ROCM = "cpu", "pinned", "cuda", "rocm"
# A copy starts as far past a multiple of this as its original, since that can decide the speed.
ALIGNMENT = {CPU: 16, CUDA: 256}
HOLD_NO_ARRAYS = frozenset({int, float, complex, bool, str, bytes, type(None)})
NO_GRAPH = (
    "backward() reached a tensor whose autograd graph was not copied with it. Compute that tensor "
    "in the code that is measured or in setup, or make it a leaf with .detach().requires_grad_()."
)

Sides = tuple[int, ...]


class Layout(NamedTuple):
    """`address` is the first element's, strides are in bytes, and `place` is as "cpu" or "cuda"."""

    address: int
    shape: Sides
    strides: Sides
    dtype: np.dtype
    place: str

    @property
    def span(self) -> range:
        """The addresses from its lowest byte to its highest."""
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        low = self.address + sum(reach for reach in reaches if reach < 0)
        return range(low, low + sum(map(abs, reaches)) + self.dtype.itemsize)

    @property
    def is_dense(self) -> bool:
        """Whether its elements fill their span, in some order of the axes."""
        size = self.dtype.itemsize
        for stride, n in sorted(zip(self.strides, self.shape, strict=True)):
            if n > 1 and stride != size:
                return False
            size *= n
        return True


def c_strides(shape: Sides, itemsize: int) -> Sides:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class Library:
    """An unknown library, whose arrays are taken to behave as numpy's do."""

    name = ""

    def layout(self, array: Any) -> Layout | None:
        """None for anything but numbers at even steps in one block of memory."""
        return None

    def read(self, array: Any) -> Any:
        """As numpy's, which may share its memory. What has no such form is returned as it is."""
        return array.get() if hasattr(array, "get") else np.asarray(array)

    def write(self, target: Any, values: Any) -> Any:
        """Returns `target`, or if that cannot be changed, a new array that holds the values."""
        if not getattr(getattr(target, "flags", None), "writeable", True):
            return copied(values)
        target[...] = values
        return target

    def scaled(self, array: Any, factor: float) -> Any:
        """Values that `write` takes."""
        return array * factor

    def empty(self, nbytes: int, place: str) -> Any:
        """A flat array of bytes."""
        raise NotImplementedError

    def finish_freeing(self) -> None:
        """Free now what it has put off freeing."""


class Strided(Library):
    """A library whose arrays can be views of each other's memory."""

    def view(self, array: Any, offset: int, shape: Sides, strides: Sides, dtype: Any = None) -> Any:
        """Another array that starts `offset` bytes after this one. By default it holds bytes."""
        raise NotImplementedError

    def traits(self, array: Any) -> Any:
        """What a copy must have besides its values and its layout."""

    def with_traits(self, array: Any, traits: Any) -> Any:
        return array

    def allocation(self, array: Any) -> int:
        """Views cannot reach from one allocation into another that has a different number."""
        return 0

    def bytes_of(self, array: Any, span: range | None = None) -> Any:
        layout = self.layout(array)
        assert layout is not None
        span = span or layout.span
        return self.view(array, span.start - layout.address, (len(span),), (1,))


class Numpy(Strided):
    name = "numpy"

    def layout(self, array: Any) -> Layout | None:
        if type(array) is not np.ndarray or array.dtype.hasobject or not array.nbytes:
            return None
        return Layout(array.ctypes.data, array.shape, array.strides, array.dtype, CPU)

    def read(self, array: Any) -> Any:
        return array

    def empty(self, nbytes: int, place: str) -> Any:
        return np.empty(nbytes, np.uint8)

    def view(self, array: Any, offset: int, shape: Sides, strides: Sides, dtype: Any = None) -> Any:
        if dtype is not None:
            return np.ndarray(shape, dtype, array, offset, strides)
        memory = {"data": (array.ctypes.data + offset, False), "shape": shape, "typestr": "|u1"}
        return np.asarray(types.SimpleNamespace(__array_interface__=memory, owner=array))


class Torch(Strided):
    name = "torch"

    @staticmethod
    @functools.cache
    def _dtype(theirs: Any) -> np.dtype:
        """Bare bits for a type that numpy has no name for, such as two 4-bit floats in a byte."""
        name = str(theirs).removeprefix("torch.")
        if name not in np.sctypeDict:
            import ml_dtypes  # noqa: F401  teaches numpy the narrow floats, but takes 0.7 s
        return np.dtype(name if name in np.sctypeDict else f"u{theirs.itemsize}")

    @staticmethod
    def _is_strided(array: Any) -> bool:
        return str(array.layout) == "torch.strided" and not (array.is_quantized or array.is_nested)

    def layout(self, array: Any) -> Layout | None:
        import torch

        is_plain = type(array) in (torch.Tensor, torch.nn.Parameter) and self._is_strided(array)
        if not is_plain or array.is_conj() or array.is_neg() or array.is_meta or not array.numel():
            return None
        strides = tuple(array.itemsize * stride for stride in array.stride())
        place = ROCM if array.is_cuda and torch.version.hip else array.device.type
        place = (
            PINNED if place == CPU and torch.cuda.is_initialized() and array.is_pinned() else place
        )
        return Layout(
            array.data_ptr(), tuple(array.shape), strides, self._dtype(array.dtype), place
        )

    def read(self, array: Any) -> Any:
        import torch

        if not self._is_strided(array):
            return array.dequantize().numpy(force=True) if array.is_quantized else array
        bits = getattr(torch, f"int{8 * array.itemsize}", array.dtype)
        plain = array.detach().resolve_conj().resolve_neg()
        return plain.view(bits).numpy(force=True).view(self._dtype(array.dtype))

    def write(self, target: Any, values: Any) -> Any:
        import torch

        if isinstance(values, np.ndarray):
            values = np.require(values, self._dtype(target.dtype), ["C", "W"])
            bits = f"i{values.itemsize}" if values.itemsize <= 8 else values.dtype
            values = torch.from_numpy(values.view(bits)).view(target.dtype)
        with torch.inference_mode(target.is_inference()):
            if not self._is_strided(target):
                with torch.no_grad():
                    return target.copy_(values)
            # PyTorch refuses to write to an axis that is expanded, whose elements are all one.
            once = tuple(slice(None if stride else 1) for stride in target.stride())
            # Unlike `detach`, `data` leaves a graph that has saved the tensor fit for use.
            target.data[once].copy_(values.detach()[once])
        return target

    def scaled(self, array: Any, factor: float) -> Any:
        return (array.detach().float() if array.itemsize == 1 else array.detach()) * factor

    def empty(self, nbytes: int, place: str) -> Any:
        import torch

        device = {ROCM: CUDA, PINNED: CPU}.get(place, place)
        return torch.empty(nbytes, dtype=torch.uint8, device=device, pin_memory=place == PINNED)

    def view(self, array: Any, offset: int, shape: Sides, strides: Sides, dtype: Any = None) -> Any:
        import torch

        storage = array.untyped_storage()
        view = torch.empty(0, dtype=dtype or torch.uint8, device=array.device)
        start = (array.data_ptr() + offset - storage.data_ptr()) // view.itemsize
        return view.set_(storage, start, shape, [stride // view.itemsize for stride in strides])

    def allocation(self, array: Any) -> int:
        return array.untyped_storage().data_ptr()

    def traits(self, array: Any) -> Any:
        import torch

        is_parameter = isinstance(array, torch.nn.Parameter)
        gradient = array.grad if array.is_leaf else None
        return is_parameter, array.requires_grad, array.is_leaf, gradient, vars(array)

    def with_traits(self, array: Any, traits: Any) -> Any:
        import torch

        is_parameter, requires_grad, is_leaf, gradient, attributes = traits
        if is_parameter:
            array = torch.nn.Parameter(array, requires_grad)
        elif is_leaf:
            array.requires_grad_(requires_grad)
        else:
            with torch.enable_grad():
                array = _lost_graph().apply(torch.empty(0, requires_grad=True), [array])
        if gradient is not None:
            array.grad = gradient.clone()
        vars(array).update(attributes)
        return array


@functools.cache
def _lost_graph() -> Any:
    """Stands where a tensor's graph was. As a leaf, it would end a backward pass unnoticed."""
    import torch

    class LostGraph(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, anchor: Any, held: list[Any]) -> Any:
            return held[0]

        @staticmethod
        def backward(context: Any, *gradients: Any) -> None:
            raise GpubenchError(NO_GRAPH)

    return LostGraph


class Cupy(Strided):
    name = "cupy"

    def layout(self, array: Any) -> Layout | None:
        import cupy

        if type(array) is not cupy.ndarray or not array.size:
            return None
        place = ROCM if cupy.cuda.runtime.is_hip else CUDA
        return Layout(array.data.ptr, array.shape, array.strides, array.dtype, place)

    def write(self, target: Any, values: Any) -> Any:
        import cupy

        if isinstance(values, np.ndarray):
            values = cupy.asarray(values.astype(target.dtype, copy=False))
        cupy.copyto(target, values)
        return target

    def empty(self, nbytes: int, place: str) -> Any:
        import cupy

        return cupy.empty(nbytes, np.uint8)

    def view(self, array: Any, offset: int, shape: Sides, strides: Sides, dtype: Any = None) -> Any:
        return type(array)(
            shape, np.uint8 if dtype is None else dtype, array.data + offset, strides
        )


class Numba(Strided):
    """Its arrays have no arithmetic, and only whole blocks of them can be copied."""

    name = "numba"

    def layout(self, array: Any) -> Layout | None:
        if not array.size:
            return None
        address = array.__cuda_array_interface__["data"][0]
        return Layout(address, tuple(array.shape), tuple(array.strides), array.dtype, CUDA)

    def read(self, array: Any) -> Any:
        return self._downloaded(array)[1] if array.size else np.empty(array.shape, array.dtype)

    def _downloaded(self, array: Any) -> tuple[np.ndarray, np.ndarray]:
        """Its span, and its elements as a view of that."""
        layout, span = self.layout(array), self.bytes_of(array).copy_to_host()
        assert layout is not None
        offset = layout.address - layout.span.start
        return span, np.ndarray(layout.shape, layout.dtype, span, offset, layout.strides)

    def write(self, target: Any, values: Any) -> Any:
        ours, theirs = self.layout(target), layout_of(values)
        if ours and theirs and ours.is_dense and ours[1:4] == theirs[1:4]:
            source = library_of(values)
            assert isinstance(source, Strided)
            self.bytes_of(target).copy_to_device(source.bytes_of(values))
        elif ours:
            span, elements = self._downloaded(target)
            elements[...] = on_host(values)
            self.bytes_of(target).copy_to_device(span)
        return target

    def scaled(self, array: Any, factor: float) -> Any:
        return self.read(array) * factor

    def empty(self, nbytes: int, place: str) -> Any:
        from numba import cuda

        return cuda.device_array(nbytes, np.uint8)

    def finish_freeing(self) -> None:
        from numba import cuda

        cuda.current_context().deallocations.clear()

    def view(self, array: Any, offset: int, shape: Sides, strides: Sides, dtype: Any = None) -> Any:
        from numba import cuda

        memory = {"data": (array.__cuda_array_interface__["data"][0] + offset, False), "version": 3}
        form = {"shape": shape, "strides": strides, "typestr": np.uint8 if dtype is None else dtype}
        return cuda.from_cuda_array_interface(memory | form, owner=array)


class Jax(Library):
    """Its arrays never change, but one that is donated to a function is deleted."""

    name = "jax"

    def layout(self, array: Any) -> Layout | None:
        if not isinstance(array.dtype, np.dtype) or array.is_deleted() or not array.size:
            return None
        if len(array.devices()) > 1 or not is_on_gpu(array):
            return None
        theirs = array.format.layout
        is_packed = array.on_device_size_in_bytes() != array.size * array.dtype.itemsize
        if is_packed or theirs.tiling or theirs.major_to_minor != tuple(range(array.ndim)):
            return None
        address = array.block_until_ready().unsafe_buffer_pointer()
        place = CUDA if CUDA in str(array.device).lower() else ROCM
        strides = c_strides(array.shape, array.dtype.itemsize)
        return Layout(address, array.shape, strides, array.dtype, place)

    def read(self, array: Any) -> Any:
        import jax

        return np.asarray(
            array if isinstance(array.dtype, np.dtype) else jax.random.key_data(array)
        )

    def write(self, target: Any, values: Any) -> Any:
        import jax

        # A function is compiled anew for an array that is tied to a device in another way.
        device = target.sharding if target.committed else None
        return jax.numpy.array(values, target.dtype, copy=True, device=device).block_until_ready()

    def scaled(self, array: Any, factor: float) -> Any:
        return array * np.asarray(factor, array.dtype)

    def empty(self, nbytes: int, place: str) -> Any:
        import jax

        return jax.numpy.empty(nbytes, np.uint8)


LIBRARIES = {each.name: each for each in (Numpy(), Torch(), Cupy(), Numba(), Jax())}
LIBRARIES["jaxlib"] = LIBRARIES["jax"]


def is_array(value: Any) -> bool:
    """Whether it is any library's array, judged by what it offers so that none is imported."""
    offers = hasattr(type(value), "__dlpack__") or hasattr(type(value), "__cuda_array_interface__")
    return offers and not isinstance(value, np.generic)


def is_tensor(value: Any) -> bool:
    """Whether it is an array of another library than numpy."""
    return is_array(value) and not isinstance(value, np.ndarray)


def library_of(array: Any) -> Library:
    if isinstance(array, np.ndarray):
        return LIBRARIES["numpy"]
    packages = (kind.__module__.partition(".")[0] for kind in type(array).__mro__)
    return next((LIBRARIES[name] for name in packages if name in LIBRARIES), Library())


def is_immutable(array: Any) -> bool:
    return isinstance(library_of(array), Jax)


def layout_of(value: Any) -> Layout | None:
    return library_of(value).layout(value) if is_array(value) else None


def bytes_in(value: Any) -> int:
    """Of an array's elements; 0 for anything else, such as a sparse tensor."""
    with contextlib.suppress(AttributeError, RuntimeError, TypeError):
        return int(value.nbytes)
    return 0


def is_on_gpu(value: Any) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return any(map(is_on_gpu, value))
    if hasattr(type(value), "is_deleted") and value.is_deleted():
        return False
    if hasattr(type(value), "__dlpack_device__"):
        return value.__dlpack_device__()[0] not in DLPACK_ON_THE_HOST
    return is_array(value)


def on_host(value: Any) -> Any:
    """`value` with each array in it as a numpy array, which may share its memory."""
    if type(value) is dict:
        return {name: on_host(each) for name, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(on_host, value))
    return library_of(value).read(value) if is_tensor(value) else value


def write(target: Any, values: Any) -> Any:
    """Give an array these values, which are its own library's or numpy's.

    Returns it, or a new array if it cannot be changed.
    """
    return library_of(target).write(target, values)


def reachable(
    value: Any,
    follow: Callable[[Any], Iterable[Any]] = lambda function: (),
    is_wanted: Callable[[Any], bool] = is_array,
) -> list[Any]:
    """The arrays that it holds, at any depth and in a steady order, with their gradients.

    follow: gives what to look at in a function.
    is_wanted: picks other parts than arrays.
    """
    found, seen, waiting = [], {}, [value]
    while waiting:
        each = waiting.pop()
        if id(each) in seen or isinstance(each, type | types.ModuleType | types.FrameType):
            continue
        seen[id(each)] = each
        parts: Iterable[Any]
        if is_wanted(each):
            found.append(each)
            parts = [each.grad] if getattr(each, "is_leaf", False) else []
        elif isinstance(each, types.FunctionType):
            parts = follow(each)
        elif type(each) in (list, tuple, dict):
            parts = each.values() if type(each) is dict else each
        else:
            parts = gc.get_referents(each)
        waiting += reversed([part for part in parts if type(part) not in HOLD_NO_ARRAYS])
    return found


@dataclass(eq=False)
class _Block:
    """The memory of some arrays that overlap, of which `member` is one."""

    library: Strided
    member: Any
    place: str
    span: range

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe(on_host)

    def copy(self) -> Any:
        make, arguments = self._recipe(lambda contents: contents)
        return make(*arguments)

    def _recipe(self, carried: Callable[[Any], Any]) -> tuple[Any, ...]:
        contents = carried(self.library.bytes_of(self.member, self.span))
        lead = self.span.start % ALIGNMENT.get(self.place, ALIGNMENT[CUDA])
        return _filled, (self.library, contents, self.place, lead)


def _filled(library: Strided, contents: Any, place: str, lead: int) -> Any:
    memory = library.empty(lead + len(contents), place)
    return library.write(library.view(memory, lead, (len(contents),), (1,)), contents)


def _rebuilt(memory: Any, library: Strided, form: tuple[Any, ...], traits: Any) -> Any:
    return library.with_traits(library.view(memory, *form), traits)


def recipes(arrays: Iterable[Any]) -> dict[int, tuple[Any, ...]]:
    """By their ids, how to pickle arrays so that they keep their strides and the memory they share.

    Left to itself, each library would make `x[::2]` dense or send all of `x`, and would part `x`
    from `x.T`. An array that needs no such care, or is no plain one, is left out.
    """
    known = [
        (library, layout, array)
        for array in {id(each): each for each in arrays}.values()
        if isinstance(library := library_of(array), Strided) and (layout := library.layout(array))
    ]
    latest: dict[Any, _Block] = {}
    members: dict[_Block, list[tuple[Layout, Any]]] = {}
    for library, layout, array in sorted(known, key=lambda entry: entry[1].span.start):
        key, span = (library, layout.place, library.allocation(array)), layout.span
        if key not in latest or latest[key].span.stop <= span.start:
            latest[key] = _Block(library, array, layout.place, span)
        block = latest[key]
        block.span = range(block.span.start, max(block.span.stop, span.stop))
        members.setdefault(block, []).append((layout, array))
    return dict(pair for block in members for pair in _recipes_in(block, members[block]))


def _recipes_in(block: _Block, members: list[tuple[Layout, Any]]) -> Iterator[tuple[int, Any]]:
    for layout, array in members:
        if is_tensor(array) or len(members) > 1 or not array.flags.forc:
            form = (layout.address - block.span.start, layout.shape, layout.strides, array.dtype)
            yield id(array), (_rebuilt, (block, block.library, form, block.library.traits(array)))


def twins(arrays: Iterable[Any]) -> dict[int, Any]:
    """By their originals' ids, copies of the arrays that are views or plain tensors."""
    arrays, memory = list(arrays), functools.cache(_Block.copy)
    found = {id(each): each.copy() for each in arrays if is_immutable(each) and layout_of(each)}
    for key, (make, (block, *more)) in recipes(arrays).items():
        found[key] = make(memory(block), *more)
    return found


def copied(value: Any, memo: Mapping[int, Any] | None = None) -> Any:
    """A deep copy whose arrays are laid out as before. What cannot be copied stands for itself.

    memo: by the ids of parts, what is to take their place. By default, their `twins`.
    """
    memo = twins(reachable(value)) if memo is None else memo
    handles = reachable(value, is_wanted=_is_handle) if "cupy" in sys.modules else ()
    with contextlib.suppress(Exception):
        return copy.deepcopy(value, {**memo, **{id(each): each for each in handles}})
    return value


def _is_handle(part: Any) -> bool:
    """A copy of CuPy's stream or event would destroy the original when it is dropped."""
    return str(type(part).__module__).startswith("cupy.cuda.") and hasattr(type(part), "__del__")


def copies(values: Mapping[str, Any]) -> dict[str, Any]:
    """Each one `copied`, sharing memory with the others' copies as the originals do."""
    memo = twins(reachable(list(values.values())))
    return {name: copied(value, memo) for name, value in values.items()}
