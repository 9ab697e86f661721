"""The share of the primitives that pass their cases of the op table on a PJRT plugin.

Run it from the repository's root: `python -m benchmarks.plugin_coverage`. Each sample runs in its
first dtype, with gradients, against the same call on the CPU. A case that fails counts against the
rarest primitive that it ran on the plugin, and one fallback counts against its operator.
"""

import re
import warnings
from collections import Counter
from unittest import mock

from tests.lazy.test_pjrt import elements_without_subnormals
from tests.ops import inputs
from tests.ops.device_checks import function_of, hold_on_device, is_dense
from tests.ops.test_table import OPS

from rushlight import xla
from rushlight._C import _stablehlo
from rushlight.xla.debug import metrics

# Their results are numbers, or have shapes that depend on the data.
NOT_STATIC = "nonzero _unique2 unique_dim unique_consecutive bincount item equal allclose".split()
# These fall back only in such forms: with a mask, or with no size given.
SOMETIMES_STATIC = "index index_put_ one_hot repeat_interleave".split()
# The device turns these into other operators, as it does views, or they compute nothing.
NEVER_SENT = "copy_ empty empty_like native_dropout set_ _linalg_check_errors".split()
# The loops inside gelu's kernels, and the operators of quantized tensors, which stay on the CPU.
NOT_ON_DEVICE = re.compile("_gelu_.*|.*quantize.*|q_.*|_qscheme|int_repr|_round_rows")


def passes(op, sample):
    (case,) = inputs.first_cases(op, [sample])
    metrics.clear_all()
    try:
        if is_dense(case):
            hold_on_device(case, function_of(op), with_gradients=op.has("gradient"), slack=5)
    except Exception:
        return False
    return True


def counted(prefix):
    return {
        name.removeprefix(prefix) for name in metrics.counter_names() if name.startswith(prefix)
    }


def main():
    warnings.simplefilter("ignore")
    xla.use_plugin()
    uses, fell_back, failures, case_count = Counter(), set(), [], 0
    for op in OPS:
        for sample in op.samples:
            is_right, ran = passes(op, sample), counted("xla::")
            case_count += bool(ran)
            uses.update(ran)
            fell_back |= counted("aten::") - set(SOMETIMES_STATIC)
            if not is_right:
                with mock.patch.object(inputs, "elements", elements_without_subnormals):
                    failures.append((ran, passes(op, sample)))
                if not failures[-1][1]:
                    print(f"Wrong: {op}{str(sample)[:200]}", flush=True)

    def blamed(only_subnormals):
        return {
            min(sorted(ran), key=uses.get) for ran, it in failures if ran and it == only_subnormals
        }

    passing = _stablehlo.primitives() - {*NOT_STATIC, *NEVER_SENT}
    passing = {name for name in passing if not NOT_ON_DEVICE.fullmatch(name)}
    total = len(passing)
    print(f"{case_count} cases ran on the plugin. There are {total} primitives with static shapes.")
    for reason, names in {
        "fall back in some case": fell_back,
        "are reached by no case": passing - set(uses),
        "give a wrong result": blamed(False),
        "differ only for subnormal inputs": blamed(True),
    }.items():
        print(f"{len(passing & names)} {reason}:", *sorted(passing & names))
        passing -= names
    print(f"{len(passing)} pass: {len(passing) / total:.1%}")


if __name__ == "__main__":
    main()
