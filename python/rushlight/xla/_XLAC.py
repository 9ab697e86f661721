"""The private names of PyTorch/XLA's extension module, as aliases of well-named code."""

from importlib import import_module
from typing import Any

# The names that each module of this package holds. It loads when one of them is first used.
_HOMES = {
    name: home
    for home, names in {
        "_device": "_xla_tensors_from_aten _xla_get_cpu_tensors _get_xla_tensors_text "
        "_get_xla_tensors_dot _xla_get_tensor_id _xla_get_tensor_view_alias_id "
        "_get_xla_tensor_dimension_size _xla_sync_multi _xla_sync_live_tensors _xla_step_marker "
        "_xla_wait_device_ops _xla_get_devices _xla_get_all_devices _xla_real_devices "
        "_xla_set_default_device _xla_get_default_device _xla_set_rng_seed _xla_get_rng_seed "
        "_xla_tensors_report _xla_memory_info _prepare_to_exit",
        "amp.syncfree": "_xla_sgd_optimizer_step_",
        "debug.metrics": "_xla_counter_names _xla_counter_value _xla_metric_names _xla_metric_data "
        "_xla_metrics_report",
        "_records": "RecordReader TfRdFile TfWrFile _xla_create_tfrecord_reader _xla_tfrecord_read "
        "_xla_tfexample_read _xla_tffile_open _xla_tffile_stat _xla_tffile_read _xla_tffile_create "
        "_xla_tffile_write _xla_tffile_flush _xla_tffs_list _xla_tffs_remove",
        "_pjrt": "_get_xla_tensors_hlo _xla_set_use_full_mat_mul_precision _get_git_revs",
        "_op_builder": "XlaBuilder XlaOp XlaComputation _xla_op_create_builder _xla_op_param "
        "_xla_op_create _xla_op_build _xla_op_shape _xla_op_tensor_shape _xla_op_builder "
        "_xla_computation_text _xla_op_computation_from_module_proto _xla_user_computation",
        "_collectives": "IrValue _xla_create_token _xla_all_reduce _xla_all_reduce_inplace "
        "_xla_all_gather _xla_reduce_scatter _xla_all_to_all _xla_collective_permute "
        "_xla_rendezvous _xla_set_replication_devices _xla_get_replication_devices "
        "_xla_get_replication_devices_count",
        "_nms": "_xla_nms",
        "profiler": "profiler",
        "service": "_run_xrt_local_service",
    }.items()
    for name in names.split()
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = import_module(f"{__package__}.{_HOMES[name]}")
    globals()[name] = home if name == _HOMES[name] else getattr(home, name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(_HOMES)
