"""A stand-in GPU: real CPU tensors whose storage is marked as being on "cuda".

It refuses what CUDA refuses, and its graphs replay on fixed addresses and keep no input alive.
It cannot show missing kernels, what cuDNN and cuBLAS do, a GPU's rounding, or speed.
"""

import os
import weakref
from contextlib import ExitStack, contextmanager, nullcontext
from itertools import cycle
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten, CUDA, CPU = torch.ops.aten, torch.device("cuda", 0), torch.device("cpu")
# CUDA builds these with NVRTC at first use, which some installations cannot do.
_COMPILED = {"exp2", "erfinv", "special_ndtri", "lgamma", "digamma", "prod", "sinc", "i0"}
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
_READS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class Stream:
    def __init__(self):
        self.syncs = self.workspace = 0


_POOL = cycle([Stream() for _ in range(32)])
now = SimpleNamespace(stream=Stream(), graph=None, on_gpu=False, syncs=0)


def on_gpu(tensor):
    with torch._C.DisableTorchFunction():
        return getattr(tensor.untyped_storage(), "gpu", False)


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _sync(what, whole_device=False):
    if now.graph:
        raise RuntimeError(f"{what} is not permitted while a stream is capturing")
    now.stream.syncs += 1
    now.syncs += whole_device


def _use(storage, stream, writes):
    """Work on another stream, or on the host (None), must have been waited for."""
    other, *when = getattr(storage, "busy", (stream,))
    if other is not stream and when == [other.syncs, now.syncs]:
        raise RuntimeError("race: this memory may still be in use on another stream")
    if writes and stream:
        storage.busy = stream, stream.syncs, now.syncs


@contextmanager
def _setting(**values):
    before = {name: getattr(now, name) for name in values}
    vars(now).update(values)
    try:
        yield
    finally:
        vars(now).update(before)


def _move(tensor, gpu, dtype=None, non_blocking=False, memory_format=None):
    with _setting(on_gpu=gpu):
        like = torch.empty_like(tensor, device="meta", memory_format=memory_format)
        moved = torch.empty_strided(like.shape, like.stride(), dtype=dtype or tensor.dtype)
        return moved.copy_(tensor, non_blocking)


class _Functions(TorchFunctionMode):
    """What Python sees: the device, and moves between devices."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        if name == "__get__":
            gpu, field = on_gpu(args[0]), getattr(function.__self__, "__name__", "")
            faked = {"device": CUDA, "is_cuda": True, "is_cpu": False}
            return faked[field] if gpu and field in faked else function(*args)
        gpu = any(map(on_gpu, _tensors((args, kwargs))))
        if name in ("cpu", "cuda"):
            name, function, args = "to", Tensor.to, (args[0], name)
        if name == "to":
            copy, (tensor, *rest) = kwargs.pop("copy", False), args
            device, dtype, non_blocking, layout = torch._C._nn._parse_to(*rest, **kwargs)
            if not _tensors(rest):
                gpu = on_gpu(tensor) if device is None else device.type == "cuda"
            if (gpu := on_gpu(rest[0]) if _tensors(rest) else gpu) != on_gpu(tensor):
                return _move(tensor, gpu, dtype, non_blocking, layout)
            device = CPU if device and device.type == "cuda" else device
            args, kwargs = (tensor, device, dtype, non_blocking, copy), {"memory_format": layout}
        elif kwargs.get("device") is not None and name != "_parse_to":
            if gpu := torch.device(kwargs["device"]).type == "cuda":
                kwargs["device"] = CPU
        elif gpu and name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        elif gpu and name == "tolist":
            return _move(args[0].detach(), False).tolist()
        elif gpu and name in ("backward", "grad"):
            _check_autograd_streams(_tensors(args[0]))
        if gpu and kwargs.get("generator"):
            raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
        if gpu and os.environ.get("CUDA_VISIBLE_DEVICES") == "":
            raise RuntimeError("No CUDA GPUs are available")
        pinned = kwargs.pop("pin_memory", False)
        with _setting(on_gpu=gpu):
            result = function(*args, **kwargs)
        if gpu and name == "__deepcopy__":  # It copies the storage, without a kernel.
            result.untyped_storage().gpu = True
        if pinned:
            result.untyped_storage().pinned = True
        return result


def _check_autograd_streams(roots):
    """A node runs on the stream that made it, so one that outlives its pass spoils a capture."""
    waiting, seen = [root.grad_fn for root in roots], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
            if node.metadata.setdefault("stream", now.stream) is not now.stream and now.graph:
                raise RuntimeError(f"{node.name()} from another stream is used while capturing")


class _Kernels(TorchDispatchMode):
    """What the device sees."""

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            return self._run(op, args, kwargs or {})

    def _run(self, op, args, kwargs):
        if op is aten.lift_fresh.default and now.on_gpu:
            _sync("Copying Python's values to the GPU")
            (result := args[0].clone()).untyped_storage().gpu = True
            return result
        if op.is_view or torch.Tag.inplace_view in op.tags:
            return op(*args, **kwargs)
        inputs = _tensors((args, kwargs))
        values = dict(zip((a.name for a in op._schema.arguments), args, strict=False)) | kwargs
        written = [a.name for a in op._schema.arguments if a.alias_info and a.alias_info.is_write]
        written = _tensors([values.get(name) for name in written])
        hosts = [tensor for tensor in inputs if not on_gpu(tensor)]
        only_shape = "_like" in op.__name__ or op.__name__.startswith("new_")
        if not (now.on_gpu if only_shape or not inputs else len(hosts) < len(inputs)):
            for tensor in written:
                _use(tensor.untyped_storage(), None, writes=True)
            return op(*args, **kwargs)
        if not only_shape:
            _check(op, args, hosts, written)
        for tensor in inputs if not now.graph else ():
            _use(tensor.untyped_storage(), now.stream, any(tensor is w for w in written))
        if now.graph:
            now.graph.before(written)
        result = op(*args, **kwargs)
        known = {id(tensor.untyped_storage()) for tensor in inputs}
        fresh = [t.untyped_storage() for t in _tensors(result)]
        for storage in (fresh := [s for s in fresh if id(s) not in known]):
            storage.gpu = True
            _use(storage, now.stream, writes=not now.graph)
        launches = bool(written or fresh) and "empty" not in op.__name__
        if now.graph:
            now.graph.note(op if launches else None, args, kwargs, fresh and result, fresh)
        return result


def _check(op, args, hosts, written):
    if op.overloadpacket.__name__.rstrip("_") in _COMPILED:
        raise RuntimeError(f"nvrtc: failed to compile {op}")
    if op is aten.copy_.default and hosts:
        storage = hosts[0].untyped_storage()
        if any(args[2:]) and getattr(storage, "pinned", False):
            _use(storage, now.stream, writes=True)
        else:
            _sync("A copy between pageable memory and the GPU")
    elif op.overloadpacket in _INDEXING and on_gpu(args[0]):
        if hosts or any(index.dtype == torch.bool for index in _tensors(args[1])):
            _sync("Indexing by a mask or by the host's indices")
    elif hosts and (
        torch.Tag.pointwise not in op.tags
        or any(t.ndim for t in hosts)
        or not all(map(on_gpu, written))
    ):
        raise RuntimeError(f"Expected all tensors to be on the same device, in {op}")
    elif _READS.intersection(op.tags):
        _sync(str(op))


class CUDAGraph:
    def __init__(self):
        self._calls, self._pool, self._borrowed, self._undo = [], {}, {}, {}

    def before(self, written):
        for storage in (tensor.untyped_storage() for tensor in written):
            if id(storage) not in self._pool and id(storage) not in self._undo:
                self._undo[id(storage)] = storage, storage.clone()

    def note(self, op, args, kwargs, result, fresh):
        self._pool |= {id(storage): storage for storage in fresh}
        if op:
            self._calls.append((op, *tree_map_only(Tensor, self._address, (args, kwargs, result))))

    def _address(self, tensor):
        storage = tensor.untyped_storage()
        if not on_gpu(tensor) and not getattr(storage, "pinned", False):
            return tensor.detach().clone()  # A host's scalar is frozen into the kernel.
        if id(storage) not in self._pool:
            self._borrowed[storage.data_ptr()] = weakref.ref(storage)
        raw = torch._C._construct_storage_from_data_pointer(storage.data_ptr(), CPU, len(storage))
        place = tensor.storage_offset(), tensor.shape, tensor.stride()
        return torch.empty(0, dtype=tensor.dtype).set_(raw, *place)

    def end(self):
        """Capturing ran nothing."""
        with _really():
            for storage, before in self._undo.values():
                storage.copy_(before)
            for storage in self._pool.values():
                storage.fill_(255)
        self._undo = {}

    def replay(self):
        if self.workspace != self.stream.workspace:
            raise RuntimeError("a graph is replayed on a cuBLAS workspace that has been freed")
        for address, reference in self._borrowed.items():
            if (storage := reference()) is None or storage.data_ptr() != address:
                raise RuntimeError("a graph is replayed on memory that has been freed")
            _use(storage, now.stream, writes=True)
        with _really(), torch.inference_mode():
            for op, args, kwargs, outputs in self._calls:
                results = op(*args, **kwargs)
                for output, result in zip(tree_leaves(outputs), tree_leaves(results), strict=False):
                    if output is not None:
                        output.copy_(result)


@contextmanager
def _really():
    with (
        torch._C.DisableTorchFunction(),
        torch._C._DisableTorchDispatch(),
        torch._C._DisableAutocast(),
    ):
        yield


@contextmanager
def _capture(graph, stream):
    _sync("Capturing", whole_device=True)
    graph.stream, graph.workspace = stream, stream.workspace
    weakref.finalize(graph, lambda: setattr(stream, "workspace", stream.workspace + 1))
    try:
        with _setting(graph=graph, stream=stream):
            yield
    finally:
        graph.end()


class _Autocast(torch.autocast):
    def __init__(self, device_type, *args, **kwargs):
        if now.graph and kwargs.get("cache_enabled", True):
            raise RuntimeError("Graphs do not support autocast's cache of cast weights")
        super().__init__("cpu", *args, **kwargs)


def _group(lists, with_indices, group=torch._C._group_tensors_by_device_and_dtype):
    device = lists[0][0].device
    return {(device, dtype): v for (_, dtype), v in group(lists, with_indices).items()}


@contextmanager
def installed():
    cuda = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "is_bf16_supported": lambda including_emulation=True: True,
        "get_device_name": lambda device=None: "Stand-in",
        "max_memory_reserved": lambda device: 0,
        "utilization": lambda device: 0,
        "synchronize": lambda device=None: _sync("Synchronizing", whole_device=True),
        "stream": lambda stream: _setting(stream=stream),
        "graph": _capture,
        "Stream": lambda device: next(_POOL),
        "current_stream": lambda device: now.stream,
        "device": lambda number: nullcontext(),
        "CUDAGraph": CUDAGraph,
    }
    with ExitStack() as stack:
        stack.enter_context(patch.multiple(torch.cuda, **cuda))
        stack.enter_context(patch.object(torch, "autocast", _Autocast))
        stack.enter_context(patch.object(torch._C, "_group_tensors_by_device_and_dtype", _group))
        stack.enter_context(_Kernels())
        stack.enter_context(_Functions())
        yield
