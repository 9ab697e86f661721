"""The one list of names that libraries import and Rushlight lacks.

Each can be imported, subclassed and used in `isinstance`. Calling it raises NotImplementedError.
A module of this list that has no file is made on demand. One that has a file ends with
`__getattr__ = missing_names(__name__)`.
"""

from __future__ import annotations

import importlib
import sys
from abc import ABCMeta
from importlib.machinery import ModuleSpec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any, NoReturn

# What to do instead: {module, without "torch.": its lacking names}.
_LIST = {
    "capture the model with torch.jit.trace or torch.jit.script": {
        "fx": "Graph GraphModule Interpreter Node Proxy Tracer Transformer replace_pattern "
        "symbolic_trace",
        "fx._pytree": "register_pytree_flatten_spec tree_flatten_spec",
        "fx._symbolic_trace": "Tracer symbolic_trace",
        "fx.graph": "Graph",
        "fx.graph_module": "GraphModule _CodeOnlyModule _USER_PRESERVED_ATTRIBUTES_KEY _copy_attr",
        "fx.node": "Argument Node Target map_aggregate map_arg",
        "fx.proxy": "Proxy",
        "export": "ExportedProgram export load save",
    },
    "write the nodes with g.op": {
        "onnx.symbolic_opset9": "masked_fill softmax",
        "onnx.symbolic_opset11": "",
        "onnx.symbolic_opset12": "dropout",
    },
    "ask the compiled function or module for its graph_for(*inputs)": {
        "jit": "last_executed_optimized_graph"
    },
    "sizes are always plain Python numbers here": {"": "SymBool SymFloat SymInt"},
    "write the class in Python, and script it": {"": "ScriptObject", "_C": "ScriptObject"},
    "use DistributedDataParallel, with ZeroRedundancyOptimizer to save memory": {
        "distributed": "DeviceMesh init_device_mesh",
        "distributed._composable": "",
        "distributed._composable.fsdp": "fully_shard",
        "distributed._tensor": "DTensor",
        "distributed.device_mesh": "DeviceMesh init_device_mesh",
        "distributed.fsdp": "BackwardPrefetch CPUOffload CPUOffloadPolicy FSDPModule "
        "FullOptimStateDictConfig FullStateDictConfig FullyShardedDataParallel MixedPrecision "
        "MixedPrecisionPolicy OffloadPolicy ShardingStrategy StateDictType fully_shard",
        "distributed.fsdp.fully_sharded_data_parallel": "FullOptimStateDictConfig "
        "FullStateDictConfig FullyShardedDataParallel ShardingStrategy StateDictType",
        "distributed.fsdp.sharded_grad_scaler": "ShardedGradScaler",
        "distributed.fsdp.wrap": "size_based_auto_wrap_policy transformer_auto_wrap_policy",
        "distributed.tensor": "DTensor distribute_tensor",
        "distributed.tensor._utils": "compute_local_shape_and_global_offset",
        "distributed.tensor.placement_types": "_StridedShard",
    },
    "use send and recv, or the collectives on objects": {
        "distributed.rpc": "RRef init_rpc remote rpc_async rpc_sync shutdown",
    },
    "use torch.distributed.nn.functional": {
        "distributed._functional_collectives": "all_to_all_single_autograd wait_tensor",
    },
    "use fp16_compress_hook or bf16_compress_hook": {
        "distributed.algorithms.ddp_comm_hooks.powerSGD_hook": "PowerSGDState "
        "batched_powerSGD_hook powerSGD_hook",
    },
    "pass checkpoint_id alone, or save safetensors from rank 0": {
        "distributed.checkpoint": "DefaultLoadPlanner DefaultSavePlanner HuggingFaceStorageReader "
        "HuggingFaceStorageWriter",
        "distributed.checkpoint.default_planner": "DefaultLoadPlanner DefaultSavePlanner",
        "distributed.checkpoint.hf_storage": "HuggingFaceStorageReader HuggingFaceStorageWriter",
    },
    "use `rushlight launch`, or torch.multiprocessing.spawn": {
        "distributed.launcher": "",
        "distributed.launcher.api": "LaunchConfig elastic_launch",
    },
    "there is no CUDA or other accelerator: use the CPU": {
        "": "Event Stream",
        "cuda": "BFloat16Tensor ByteTensor CUDAGraph DoubleTensor Event FloatTensor HalfTensor "
        "IntTensor LongTensor Stream StreamContext default_stream device graph stream",
    },
    "use scaled_dot_product_attention with a mask": {
        "nn.attention.flex_attention": "AuxRequest BlockMask _DEFAULT_SPARSE_BLOCK_SIZE "
        "create_block_mask flex_attention",
        "_dynamo._trace_wrapped_higher_order_op": "TransformGetItemToIndex",
    },
    "use Python's own control flow": {
        "": "cond while_loop",
        "_higher_order_ops": "",
        "_higher_order_ops.associative_scan": "associative_scan",
    },
    "pad the tensors, and pass a mask": {"nested": "as_nested_tensor nested_tensor"},
    "an extension linked against libtorch cannot load: write the operator in Python": {
        "utils.cpp_extension": "BuildExtension CUDAExtension CppExtension load load_inline",
    },
    "use no_grad, or autocast(enabled=False)": {"_C": "_ExcludeDispatchKeyGuard"},
    "use Tensor.register_hook, or pass tensors to autograd.grad": {
        "autograd.graph": "GradientEdge get_gradient_edge register_multi_grad_hook",
    },
    "checkpoint a smaller function": {
        "utils.checkpoint": "CheckpointPolicy create_selective_checkpoint_contexts "
        "set_checkpoint_debug_enabled",
    },
    "use copy_, or assign to .data": {"utils": "swap_tensors"},
    "use torch.library": {"_custom_ops": "custom_op get_ctx impl impl_abstract"},
    "install the model's package, and use load_state_dict_from_url": {"hub": "help list load"},
}

# The dtypes that exist as names only, with their sizes in bytes.
DTYPES = {
    "complex32": 4,
    **{f"float8_{kind}": 1 for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")},
    "float4_e2m1fn_x2": 1,
    "uint16": 2,
    "uint32": 4,
    "uint64": 8,
}

_MODULES = {module for group in _LIST.values() for module in group}


def alternative_to(name: str) -> str:
    """The advice for a name such as "torch.fx.Graph"; empty if it is not in the list."""
    module, _, last = name.removeprefix("torch.").rpartition(".")
    if not module and last in DTYPES:
        return "convert the data to one of the twelve dtypes that Rushlight has"
    found = (advice for advice, group in _LIST.items() if last in group.get(module, "").split())
    return next(found, "")


def _refuse(name: str, advice: str) -> NoReturn:
    raise NotImplementedError(f"{name} is not implemented in Rushlight; {advice}")


class _MissingName(ABCMeta):
    _lacks: tuple[str, str]

    def __call__(cls, *args: object, **kwargs: object) -> NoReturn:
        _refuse(*cls._lacks)

    def __getattr__(cls, name: str) -> Any:
        """Members such as ReduceOp.SUM appear in default arguments."""
        if name.startswith("_") or "_lacks" not in vars(cls):
            raise AttributeError(f"type object {cls.__name__!r} has no attribute {name!r}")
        setattr(cls, name, _stand_in(f"{cls._lacks[0]}.{name}", cls._lacks[1]))
        return vars(cls)[name]

    def __getitem__(cls, parameters: object) -> Any:
        return cls


def _stand_in(name: str, advice: str) -> _MissingName:
    module, _, last = name.rpartition(".")
    return _MissingName(last, (), {"_lacks": (name, advice), "__module__": module})


class MissingDType:
    """A key for libraries' tables of dtypes. No tensor has it, and operators refuse it."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.itemsize = DTYPES[name]
        self.is_floating_point = name.startswith("float")
        self.is_complex = name.startswith("complex")
        self.is_signed = "uint" not in name and name != "float8_e8m0fnu"

    def __repr__(self) -> str:
        return f"torch.{self._name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return missing_name, ("rushlight", self._name)

    def refuse(self) -> NoReturn:
        _refuse(repr(self), alternative_to(repr(self)))


def is_missing(value: object) -> bool:
    return isinstance(value, _MissingName | MissingDType)


def missing_name(module: str, name: str) -> Any:
    """The stand-in or listed submodule `name` of one of Rushlight's modules."""
    members = vars(sys.modules[module])
    path = f"{module}.{name}".removeprefix("rushlight.")
    if path in _MODULES:
        return importlib.import_module(f"{module}.{name}")
    if path in DTYPES:
        return members.setdefault(name, MissingDType(name))
    if advice := alternative_to(f"torch.{path}"):
        return members.setdefault(name, _stand_in(f"torch.{path}", advice))
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


def missing_names(module: str) -> Callable[[str], Any]:
    """A module's `__getattr__`."""
    return lambda name: missing_name(module, name)


class _Finder:
    """Comes last among the import system's finders, so a module with a file always wins."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, rest = name.partition(".")
        if package != "rushlight" or rest not in _MODULES:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = missing_names(module.__name__)


sys.meta_path.append(_Finder())
