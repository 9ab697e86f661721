"""Valid calls of every overload in torch.ops.aten, which is all that a saved graph can call.

Most are overheard while the table's samples and their gradients run. The rest are written here.
"""

import collections
import contextlib

import rushlight
from rushlight._ops import overload_of
from rushlight.utils._python_dispatch import TorchDispatchMode
from tests.ops.awkward import of_tensors
from tests.ops.checks import function_of, tensors_in
from tests.ops.compare import flatten
from tests.ops.inputs import Call, first_cases

CALLS_PER_OVERLOAD = 3

copied = of_tensors(lambda x, others: x.detach().clone())


def all_overloads():
    names = sorted({name.removeprefix("aten::") for name in rushlight._C._operator_names()})
    handles = (h for name in names if "::" not in name for h in rushlight._C._operators_named(name))
    return [*dict.fromkeys(map(overload_of, handles))]


def by_name(overload, args, kwargs):
    parameters = overload._schema.arguments
    given = dict(zip((each.name for each in parameters), args, strict=False)) | kwargs
    return {each.name: given.get(each.name, each.default_value) for each in parameters}


def call(overload, arguments):
    parameters = overload._schema.arguments
    args = [arguments[each.name] for each in parameters if not each.kwarg_only]
    return overload(*args, **{p.name: arguments[p.name] for p in parameters if p.kwarg_only})


def copy_of(arguments):
    return {name: copied(value, ()) for name, value in arguments.items()}


def path_of(arguments):
    """What is likely to choose between the branches of a kernel."""
    return tuple(
        (x.layout, x.is_quantized) if isinstance(x, rushlight.Tensor) else x
        for x in arguments.values()
        if x is None or isinstance(x, rushlight.Tensor | bool | str)
    )


class Listener(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.heard = collections.defaultdict(dict)

    def __torch_dispatch__(self, overload, types, args=(), kwargs=None):
        arguments = by_name(overload, args, kwargs or {})
        known, path = self.heard[overload], path_of(arguments)
        is_small = all(0 < x.numel() < 4096 for x in tensors_in(rushlight, [*arguments.values()]))
        if is_small and path not in known and len(known) < CALLS_PER_OVERLOAD:
            known[path] = copy_of(arguments)
        return overload(*args, **kwargs or {})


def run_with_gradients(result):
    results = [y for y in tensors_in(rushlight, result) if y.requires_grad]
    rushlight.autograd.backward(results, [*map(rushlight.ones_like, results)])


def overheard(ops):
    cases = [case for op in ops for case in first_cases(op, op.samples)]
    # A change in place is refused for a leaf that requires a gradient.
    calls = [(case, Call(case, rushlight, requires_grad=g)) for case in cases for g in (0, 1)]
    with Listener() as listener:
        for case, prepared in calls:
            with contextlib.suppress(Exception):
                run_with_gradients(prepared.run(function_of(case.op)))
    return {overload: [*calls.values()] for overload, calls in listener.heard.items()}


def written_calls():
    """The positional arguments of one call for each name. Other arguments are plain."""
    lib = rushlight
    x, row, images = lib.rand(3, 5), lib.rand(5), lib.rand(2, 4, 5, 6)
    labels, scales, zeros = lib.tensor([1, 4, 0]), lib.rand(3) + 0.1, lib.tensor([0, 1, 2])
    coo, csr, csc = x.to_sparse(), x.to_sparse_csr(), x.to_sparse_csc()
    entries = coo.indices(), coo.values()
    rows = csr.crow_indices(), csr.col_indices(), csr.values()
    quantized, quantized_images = (
        lib.quantize_per_tensor(t, 0.1, 3, lib.quint8) for t in (x, images)
    )
    weight = lib.quantize_per_channel(x, scales, zeros, 0, lib.qint8)
    filters = lib.quantize_per_tensor(lib.rand(6, 2, 3, 3), 0.1, 0, lib.qint8)
    gates, cells, recurrent = lib.rand(2, 3, 20), lib.rand(2, 3, 5), lib.rand(20, 5)
    two, one = [2, 2], [1, 1]
    calls = {
        "_adam_step_": ([x], [x], [x], [x], [x], [lib.tensor(1.0)], 0.1, 0.9, 0.99, 1e-8, 0.1),
        "_binary_entropy bernoulli_.Tensor": (x, x),
        "_check_sparse_invariants": (csr,),
        "_coalesced_ _nnz indices_copy is_coalesced": (coo,),
        "_fractional_max_pool": (images, two, [3, 3], lib.rand(2, 4, 2)),
        "_fused_cross_entropy nll_loss_forward": (x, labels, row, 1, -100),
        "_fused_rms_norm": (x, [5], row, 1e-5),
        "_group_norm native_group_norm": (images, row[:4], row[:4], 2, 4, 30, 2, 1e-5),
        "_linalg_check_errors": (lib.zeros(2, dtype=lib.int32), "inv"),
        "_lstm_sweep": (gates, x, x, recurrent),
        "_lstm_sweep_backward": (cells, cells, gates, x, cells, gates, recurrent),
        "_make_per_channel_quantized_tensor": (x.byte(), scales, zeros, 0),
        "_make_per_tensor_quantized_tensor": (x.byte(), 0.1, 3),
        "_max_pool": (images, two, two, one, one),
        "_pack_quantized_weight _unpack_quantized_weight _qscheme": (weight,),
        "_quantized_add": (quantized, quantized, 0.1, 3),
        "_quantized_convolution": (quantized_images, filters, lib.rand(6), one, one, one, 2),
        "_quantized_linear": (quantized, weight, scales, lib.rand(3, 3), "relu", 0.1),
        "_sparse_broadcast_to": (coo, [2, 3, 5]),
        "_tiled_attention": (images, images, images, lib.rand(5, 5)),
        "_validate_sparse_compressed_tensor_args": (*rows, [3, 5], csr.layout),
        "_validate_sparse_coo_tensor_args sparse_coo_tensor.indices_size": (*entries, [3, 5]),
        "ccol_indices row_indices": (csc,),
        "empty_permuted": ([2, 3], [1, 0]),
        "fake_quantize_per_channel_affine": (x, scales, zeros.int(), 0, 0, 255),
        "fake_quantize_per_tensor_affine.tensor_qparams": (x, scales[0], zeros.int()[0], 0, 255),
        "float_power_.Tensor": (x.double(), x),
        "grid_sampler_2d": (images, images[..., :2]),
        "grid_sampler_3d": (images[None], images[None, ..., :3]),
        "int_repr q_scale q_zero_point dequantize.self": (quantized,),
        "nuclear_norm.dim": (x, [0, 1]),
        "q_per_channel_axis q_per_channel_scales q_per_channel_zero_points": (weight,),
        "quantize_per_channel": (x, scales, zeros, 0, lib.qint8),
        "quantize_per_tensor": (x, 0.1, 3, lib.quint8),
        "quantize_per_tensor.tensor_qparams": (x, scales[0], zeros[0], lib.quint8),
        "quantize_per_tensor_dynamic": (x, lib.quint8),
        "set_.source_Storage": (x, row.untyped_storage()),
        "set_.source_Storage_storage_offset": (x, row.untyped_storage(), 1, two, [2, 1]),
        "sparse_compressed_tensor.comp_plain_value": (*rows, None, csr.layout),
        "sparse_compressed_tensor.comp_plain_value_size": (*rows, [3, 5], None, csr.layout),
        "sparse_coo_tensor.indices": entries,
        "sparse_resize_ sparse_resize_and_clear_": (coo, [4, 6], 2, 0),
    }
    return {name: args for names, args in calls.items() for name in names.split()}


def plain_call(overload):
    """Square matrices and ones for whatever has no default."""
    plain = {"int": 1, "float": 1.0, "Scalar": 1, "bool": False, "ScalarType": rushlight.float64}

    def value_of(parameter):
        kind, is_list, _ = parameter.type_text.partition("[")
        if parameter.has_default_value() or parameter.type_text.endswith("?"):
            return parameter.default_value
        value = rushlight.eye(3) + 0.25 if kind.startswith("Tensor") else plain.get(kind)
        return [value] * (parameter.N or 1) if is_list else value

    return {each.name: value_of(each) for each in overload._schema.arguments}


def is_valid(overload, arguments):
    try:
        call(overload, copy_of(arguments))
    except Exception:
        return False
    return True


def valid_calls(ops):
    """For each overload, a list of arguments by name. It is empty if none was found."""
    rushlight.manual_seed(0)
    heard, written = overheard(ops), written_calls()
    of_family = collections.defaultdict(list)
    for overload, calls in heard.items():
        of_family[overload._opname.strip("_")] += calls
    found = {}
    for overload in all_overloads():
        plain = plain_call(overload)
        own = heard.get(overload, [])
        if args := written.get(overload.name().removeprefix("aten::")):
            own.append(plain | dict(zip(plain, args, strict=False)))
        found[overload] = [each for each in own if is_valid(overload, each)]
        # In-place forms and other overloads of a name share most of their arguments.
        for other in [*of_family[overload._opname.strip("_")], plain]:
            borrowed = {name: other.get(name, value) for name, value in plain.items()}
            if not found[overload] and is_valid(overload, borrowed):
                found[overload].append(borrowed)
    return found


def out_call(overload, arguments):
    """The overload's out= form with arguments for it, or None if it has none."""
    if not (handle := overload._handles[0].out_form):
        return None
    form = overload_of(handle)
    names = [each.name for each in form._schema.arguments if each.is_out]
    results = flatten(call(overload, copy_of(arguments)))
    return form, arguments | dict(zip(names, results, strict=True))
