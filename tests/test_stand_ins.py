"""What libraries ask of torch besides operators: lacking names, compiler hints and the hub."""

import abc
import copy
import functools
import hashlib
import http.server
import importlib
import io
import pickle
import threading
from types import ModuleType

import pytest
import torch
from tools import compatibility

import rushlight
from rushlight import _missing, _missing_list
from tests.programs import agrees, leaf, refused, run_child


def listed(table):
    groups = (group.items() for group in table.values())
    return [(home, name) for group in groups for home, names in group for name in names.split()]


def test_every_listed_name_is_pytorchs_and_refuses_to_be_called():
    for module, name in listed(_missing_list.STAND_INS):
        ours, theirs = (
            importlib.import_module(f"{top}.{module}".rstrip(".")) for top in ("rushlight", "torch")
        )
        assert hasattr(theirs, name), (module, name)
        assert not isinstance(1, getattr(ours, name))
        with pytest.raises(NotImplementedError, match=rf"torch\..*{name} is not implemented.*; \w"):
            getattr(ours, name)()


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_every_name_that_a_module_lacks_says_so():
    silent = []
    for path in compatibility.NAMESPACES.split():
        if isinstance(ours := compatibility.find("rushlight", path), ModuleType):
            for name in compatibility.coverage_of(path).absent:
                try:
                    assert _missing.is_missing(getattr(ours, name))
                except AttributeError as error:
                    if f"{name} is not implemented in Rushlight; " not in str(error):
                        silent.append(f"{path}.{name}")
    assert silent == []


def test_an_absent_name_raises_by_name_and_hasattr_denies_it():
    for module, name in listed(_missing_list.ABSENT):
        if "*" not in name:
            ours = importlib.import_module(f"rushlight.{module}".rstrip("."))
            assert not hasattr(ours, name), (module, name)
            with pytest.raises(NotImplementedError, match=rf"{name} is not implemented.*; \w"):
                getattr(ours, name)
    with pytest.raises(NotImplementedError, match="torch_xla.runtime.use_spmd .*DataParallel"):
        rushlight.xla.runtime.use_spmd()


def test_an_absent_module_raises_by_name_and_is_an_import_error():
    for parent, name in listed(_missing_list.ABSENT):
        if name.endswith(".*"):
            path = f"{parent}.{name[:-2]}".lstrip(".")
            with pytest.raises(NotImplementedError, match=f"{path} is not implemented") as raised:
                importlib.import_module(f"rushlight.{path}")
            assert isinstance(raised.value, ModuleNotFoundError)
    script = """
        torch.as_torch()
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError as error:
            print(error)
    """
    assert "use tensorboardX" in run_child(script)


def test_a_lacking_method_raises_by_name():
    tensor = rushlight.ones(1)
    owners = {"Tensor": tensor, "UntypedStorage": tensor.untyped_storage()}
    owners["nn.Module"] = rushlight.nn.ReLU()
    for owner, name in listed(_missing_list.METHODS):
        with pytest.raises(NotImplementedError, match=f"torch.{owner}.{name} is not implemented"):
            getattr(owners[owner], name)()


def test_a_lacking_class_can_be_subclassed_and_named_in_annotations():
    class Tracer(rushlight.fx.Tracer, abc.ABC):
        def keep(self, node: rushlight.fx.Node | None, op=rushlight.distributed.ReduceOp.SUM): ...

    assert issubclass(Tracer, rushlight.fx.Tracer) and not hasattr(Tracer, "other")
    with pytest.raises(NotImplementedError, match="torch.fx.Tracer"):
        Tracer()


def test_names_outside_the_list_do_not_exist():
    assert not hasattr(rushlight, "npu") and not hasattr(rushlight.fx, "nothing")
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("rushlight.distributed.nothing")


@pytest.mark.parametrize("name", _missing_list.DTYPES)
def test_a_lacking_dtype_is_only_a_name(name):
    ours, theirs = getattr(rushlight, name), getattr(torch, name)
    for fact in "itemsize", "is_floating_point", "is_complex":
        assert getattr(ours, fact) == getattr(theirs, fact)
    assert str(ours) == str(theirs) and pickle.loads(pickle.dumps(ours)) is ours
    for use in lambda: rushlight.zeros(1, dtype=ours), lambda: rushlight.ones(4).to(ours):
        with pytest.raises(NotImplementedError, match=f"torch.{name}"):
            use()


@agrees
def test_the_limits_of_lacking_dtypes(t):
    floats = map(t.finfo, [t.float8_e4m3fn, t.float8_e4m3fnuz, t.float8_e5m2, t.float8_e5m2fnuz])
    return [(f.bits, f.min, f.max, f.tiny) for f in floats], t.iinfo(t.uint16).max


@agrees
def test_versions_compare_by_number(t):
    version = t.__version__
    others = "2.2", "2.13", "2.13.0", "2.13.1", "10.0", (2, 4), (3,)
    return [(version < v, version <= v, version > v, version >= v) for v in others]


def test_compiled_and_scripted_code_gives_eager_results():
    model, x = rushlight.nn.Linear(3, 2), rushlight.rand(4, 3)
    compiled = rushlight.compile(model, mode="max-autotune")
    assert list(compiled.state_dict()) == ["_orig_mod.weight", "_orig_mod.bias"]
    compiled.label = "tiny"
    assert (compiled.in_features, model.label, compiled.eval().training) == (3, "tiny", False)
    forms = [compiled, copy.deepcopy(compiled), rushlight.compile(dynamic=True)(model.forward)]
    forms += [rushlight.jit.script(model), rushlight.jit.trace(model, x)]
    forms += [rushlight.compiler.disable(recursive=False)(model), rushlight.jit.ignore(model)]
    assert all(form(x).equal(model(x)) for form in forms)
    with pytest.raises(NotImplementedError, match="custom backend"):
        rushlight.compile(model, backend=lambda graph, inputs: graph)


@agrees
def test_checks_pass_and_queries_answer(t):
    t._check(True)
    t._assert(t.tensor(True), "unused")
    t._check_tensor_all(t.ones(2).bool())
    questions = [t.jit.is_scripting, t.jit.is_tracing, t.compiler.is_compiling, t.xpu.is_available]
    questions += [t.accelerator.current_accelerator, t.onnx.is_in_onnx_export]
    return [ask() for ask in questions], t.get_device_module("cpu") is t.cpu


@agrees
def test_private_helpers_that_libraries_call(t):
    x = t.full((2, 1), 1 / 3, dtype=t.half)
    with t._tensor_str.printoptions(precision=2), t.backends.cudnn.flags(enabled=False):
        inside = str(x), t.backends.cudnn.enabled
    parsed = [t._C._nn._parse_to(*args) for args in [(x,), ("meta",), ("cpu", t.int8, True)]]
    return inside, str(x), t.backends.cudnn.enabled, parsed, t._shape_as_tensor(x)


def test_failed_checks_raise_their_message():
    refused(lambda t: t._check(False, lambda: "too wide"), "too wide")
    refused(lambda t: t._check_value(False, lambda: "too wide"), "too wide")
    refused(lambda t: t._assert(False, "too wide"), "too wide")
    refused(lambda t: t._assert_async(t.tensor(False), "too wide"), "too wide")


@agrees
def test_wrappers_for_many_devices_work_on_one(t):
    model = t.nn.Sequential(t.nn.BatchNorm1d(3, momentum=0.3))
    model = t.nn.DataParallel(t.nn.SyncBatchNorm.convert_sync_batchnorm(model))
    return type(model.module[0]).__name__, model(leaf(t, 4, 3).float()), model.state_dict()


@pytest.mark.parametrize("count", [0, 1, 7, 9])
@pytest.mark.parametrize("drop_last", [False, True])
@agrees
def test_the_distributed_sampler(t, count, drop_last):
    make = functools.partial(t.utils.data.DistributedSampler, range(count), 3, drop_last=drop_last)
    return [(len(make(rank)), list(make(rank, seed=5)), list(make(rank, False))) for rank in (0, 2)]


def test_asarray_shares_a_storage():
    source = rushlight.arange(9, dtype=rushlight.uint8)
    part = rushlight.asarray(source.untyped_storage()[1:5], dtype=rushlight.int16)
    assert part.tolist() == [0x0201, 0x0403] and part.data_ptr() == source.data_ptr() + 1


@pytest.fixture
def weights_server(monkeypatch):
    """The address of a server that answers every path with one checkpoint, and its hash."""
    file = io.BytesIO()
    torch.save({"weight": torch.arange(3)}, file)
    contents = file.getvalue()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", str(len(contents)))
            self.end_headers()
            self.wfile.write(contents[:100] if "cut" in self.path else contents)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", hashlib.sha256(contents).hexdigest()[:8]
        server.shutdown()


def test_the_hub_keeps_only_whole_and_right_downloads(weights_server, tmp_path, monkeypatch):
    address, digest = weights_server
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    load = functools.partial(rushlight.hub.load_state_dict_from_url, check_hash=True)
    with pytest.raises(RuntimeError, match="invalid hash"):
        load(f"{address}/model-00000000.pth")
    with pytest.raises(OSError, match="ended after 100 of"):
        load(f"{address}/cut.pth")
    assert load(f"{address}/model-{digest}.pth")["weight"].tolist() == [0, 1, 2]
    assert [path.name for path in tmp_path.glob("hub/checkpoints/*")] == [f"model-{digest}.pth"]


def test_a_package_imports_without_its_libtorch_extension(tmp_path):
    extension = tmp_path / "seeing" / "_C.so"
    extension.parent.mkdir()
    extension.write_bytes(b"\x7fELF\0libtorch_cpu.so\0")
    with pytest.raises(OSError, match="linked against libtorch"):
        rushlight.ops.load_library(extension)
    assert rushlight.library.register_fake("seeing::boxes")(len) is len
    with pytest.raises(AttributeError, match="linked against libtorch"):
        rushlight.ops.seeing.boxes()
