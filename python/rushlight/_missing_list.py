"""The one list of PyTorch's names that Rushlight lacks, and what to do instead of using each.

A name is a stand-in only if libraries need it to import. _missing.py gives the list its effect.
"""

_TRACE = "capture the model with torch.jit.trace or torch.jit.script"
_DATA_PARALLEL = "use DistributedDataParallel, with ZeroRedundancyOptimizer to save memory"
_CPU_ONLY = "there is no CUDA or other accelerator: use the CPU"
OTHER_DTYPE = "convert the data to one of the twelve dtypes that Rushlight has"

# What to do instead: {a module, without "torch.": its lacking names}.
STAND_INS = {
    _TRACE: {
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
    _DATA_PARALLEL: {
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
    _CPU_ONLY: {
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
    "there is no float8: multiply in bfloat16": {"nn.functional": "scaled_grouped_mm scaled_mm"},
    "it only serves PyTorch's own functions: write the check or the annotation out": {
        "nn.functional": "BroadcastingList1 BroadcastingList2 BroadcastingList3 "
        "assert_int_or_pair boolean_dispatch"
    },
}

# Likewise. `prefix*` covers the names that Rushlight lacks of those that start so, and `name.*` is
# a module, whose import raises too.
ABSENT = {
    _TRACE: {"fx": "*", "export": "*", "onnx": "ExportableModule InputObserver"},
    _CPU_ONLY: {
        "": "AcceleratorError batch_norm_backward_* batch_norm_elemt batch_norm_gather_* "
        "batch_norm_stats cudnn_* get_autocast_ipu_dtype is_autocast_ipu_enabled "
        "is_vulkan_available miopen_* set_autocast_ipu_*",
        "accelerator": "*",
        "backends": "cusparselt miopen",
        "backends.cuda": "*",
        "cpu": "Event Stream StreamContext current_stream stream",
        "cuda": "*",
        "library": "triton_op wrap_triton",
        "mps": "*",
        "mtia": "*",
        "nn.attention": "activate_* current_* list_* register_* restore_*",
        "nn.parallel": "comm data_parallel gather parallel_apply replicate scatter",
        "sparse": "SparseSemiStructured* to_sparse_semi_structured",
        "xpu": "*",
    },
    OTHER_DTYPE: {
        "": "bit bits* chalf int1 int2 int3 int4 int5 int6 int7 quint2x4 quint4x2 "
        "uint1 uint2 uint3 uint4 uint5 uint6 uint7"
    },
    _DATA_PARALLEL: {
        "distributed": "autograd pipelining",
        "xla": "experimental.*",
        "xla.distributed": "data_parallel.* fsdp.* spmd.* zero_redundancy_optimizer.*",
        "xla.runtime": "use_spmd",
    },
    "call the ordinary operator, which picks its own kernel": {
        "": "fbgemm_* mkldnn_* native_norm quantized_* slice_inverse",
        "backends": "kleidiai mha nnpack openmp xnnpack",
        "utils": "mkldnn.*",
    },
    "use rushlight.quantize, or the eager flow of prepare and convert": {
        "": "choose_qparams_optimized empty_quantized fused_moving_avg_obs_fake_quant",
        "ao.nn.quantized": "*",
        "ao.quantization": "backend_config.* qconfig_mapping.* quantize_fx.* *",
        "nn.quantized": "*",
        "quantization": "quantize_fx.* *",
    },
    "use torch.nn.utils.prune": {"ao": "pruning.*"},
    "compile has no guards, caches or back ends to choose": {
        "compiler": "config get_default_backend keep_* load_* save_cache_artifacts "
        "set_default_backend set_enable_guard_collectives skip_* substitute_in_graph wrap_numpy"
    },
    "sizes are always plain Python numbers here": {"": "sym_constrain_* sym_fresh_size sym_sqrt"},
    "use tensorboardX, which has the same SummaryWriter": {"utils": "tensorboard.*"},
    "use scipy.stats.qmc.Sobol": {"": "quasirandom.*"},
    "use timeit, or torch.profiler": {"": "monitor.*", "utils": "benchmark.* flop_counter.*"},
    "use torch.jit.freeze and torch.jit.save": {"": "package.*", "utils": "mobile_optimizer.*"},
    "run `rushlight info`": {"cpu": "get_capabilities", "utils": "collect_env.*"},
    "subclass Dataset or IterableDataset": {
        "utils.data": "DFIterDataPipe DataChunk IterDataPipe MapDataPipe argument_validation "
        "datapipes functional_datapipe guaranteed_datapipes_determinism non_deterministic "
        "runtime_validation*"
    },
    "pass a mask to the functions of torch.masked": {
        "masked": "MaskedTensor as_masked_tensor is_masked_tensor masked_tensor"
    },
    "docs/compatibility.md lists what there is": {
        "": "AVG FatalError SUM get_autocast_xla_dtype is_autocast_xla_enabled is_distributed "
        "is_warn_always_enabled set_autocast_xla_* set_warn_always thread_safe_generator",
        "autograd": "NestedIOFunction enforce_grad_layout_policy set_multithreading_enabled",
        "autograd.graph": "allow_mutation_on_saved_tensors disable_saved_tensors_hooks "
        "region_activation_memory_budget set_override_* set_warn_*",
        "distributed": "BackendConfig GroupName breakpoint record_comm shrink_group "
        "supports_complex",
        "func": "debug_unwrap rearrange",
        "jit": "ONNXTracedModule RecursiveScriptClass ScriptWarning export_opnames "
        "jit_module_from_flatbuffer mobile save_jit_module_to_flatbuffer strict_fusion",
        "library": "fallthrough_kernel get_ctx get_kernel opcheck register_autocast "
        "register_torch_dispatch",
        "nn": "Container CrossMapLRN2d NLLLoss2d factory_kwargs",
        "nn.utils": "convert_conv*",
        "optim": "swap_in_optimizer_params_and_state",
        "overrides": "get_ignored_functions get_testing_overrides redispatch_function",
        "random": "thread_safe_generator",
        "serialization": "SourceChangeWarning StorageType check_module_version_greater_or_equal "
        "mkdtemp normalize_storage_type register_package skip_data storage_to_tensor_type "
        "validate_*",
        "sparse": "as_sparse_gradcheck",
        "utils.checkpoint": "DefaultDeviceType GraphExecGroup SAC_IGNORED_OPS "
        "SelectiveCheckpointContext",
        "utils.dlpack": "DLDeviceType",
    },
    "docs/lazy.md lists what there is": {
        "xla": "test.* *",
        "xla.amp.syncfree": "Adam AdamW",
        "xla.core.xla_model": "*",
        "xla.runtime": "*",
        "xla.utils": "serialization.* utils.*",
    },
}

# Methods that raise when they are called, since a class has no place to raise from before that.
METHODS = {
    _CPU_ONLY: {
        "Tensor": "ipu mtia record_stream to_mkldnn xpu",
        "UntypedStorage": "cuda hpu mps pin_memory",
        "nn.Module": "ipu mtia xpu",
    },
    "use torch.linalg": {"Tensor": "eig lstsq solve symeig"},
    "pad the tensors, and pass a mask": {"Tensor": "to_padded_tensor"},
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
