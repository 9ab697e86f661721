"""The names of `torch._C` that are written in Python, by the module that loads on first use."""

HOMES = {
    name: home
    for home, names in {
        "_dispatch_keys": "DispatchKey DispatchKeySet",
        "_quantize_steps": "_jit_pass_dedup_module_uses _jit_pass_fold_prepack "
        "_jit_pass_fold_quant_inputs _jit_pass_fold_quantize _jit_pass_insert_observers "
        "_jit_pass_insert_prepack_unpack _jit_pass_insert_quant_dequant "
        "_jit_pass_onnx_quantization_insert_permutes _jit_pass_onnx_unpack_quantized_weights "
        "_jit_pass_quant_fusion",
        "_schema": "Argument FunctionSchema",
        "jit._debug": "ArgumentSpec Code CompleteArgumentSpec ExecutionPlan GraphExecutorState "
        "_get_graph_executor_optimize _jit_set_profiling_executor _jit_set_profiling_mode "
        "_set_graph_executor_optimize",
        "jit._files": "PyTorchFileReader PyTorchFileWriter",
        "jit._native": "AnyType BoolType ClassType ComplexType DeviceObjType DictType FloatType "
        "FutureType IODescriptor InferredType IntType ListType NoneType NumberType OptionalType "
        "StringType TensorType TupleType Type _jit_assert_is_instance _jit_flatten "
        "_jit_get_operation _jit_has_cpp_tests _jit_init _jit_run_cpp_tests _jit_try_infer_type "
        "_jit_unflatten",
        "jit._tasks": "fork wait",
        "testing._file_check": "FileCheck",
        "onnx._steps": "_jit_pass_onnx _jit_pass_onnx_block _jit_pass_onnx_preprocess_caffe2 _onnx",
    }.items()
    for name in names.split()
}
