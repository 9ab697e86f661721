"""Files that describe far more than they hold are refused quickly, and others load.

Each hostile file is read in a child, under its cap on memory and time.
"""

import gzip
import io
import pickle
import struct
import zipfile
from collections import OrderedDict

import crc32c
import pytest
import torch

import rushlight as rl
from rushlight.utils import tfrecord
from tests.graph.test_pytorch_archives import LINEAR, edited, with_line
from tests.programs import run_child
from tests.test_checkpoint_errors import Calling
from tests.test_checkpoints import saved

pytestmark = pytest.mark.filterwarnings("ignore")
REPEATS = "repeats its parts too often"


def zipped(records, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, data in records.items():
            archive.writestr(name, data)
    return file.getvalue()


def assert_refused(reader, cases, folder):
    """`cases` gives each name a file, and words of its error."""
    for name, (contents, _) in cases.items():
        (folder / name).write_bytes(contents)
    printed = run_child(f"""
        import pickle
        for name in {[*cases]}:
            try:
                {reader}({str(folder)!r} + "/" + name)
                print("loaded")
            except (RuntimeError, pickle.UnpicklingError) as error:
                print(repr(error)[:400])
    """)
    for (name, (_, words)), error in zip(cases.items(), printed.splitlines(), strict=True):
        assert words in error, name


def checkpoint(body):
    return zipped({"a/data.pkl": b"\x80\x04" + body + b"."}, zipfile.ZIP_STORED)


def calling(*reduced):
    return saved(torch, Calling(*reduced)).read()


def test_checkpoints(tmp_path):
    utils, endless = torch._utils, torch.zeros(1).expand(2**40)
    storage, hooks = endless._typed_storage(), OrderedDict()
    integers = torch.quantize_per_tensor(torch.ones(1), 1.0, 0, torch.qint8)._typed_storage()
    view, wide = (0, (2**40,), (0,)), (1,) * 201
    megabyte = b"B" + struct.pack("<I", 1 << 20) + bytes(1 << 20) + b"\x85q\0"
    key = b"X\0\1\0\0" + b"0" * 256
    sparse = torch.zeros(1, 1, dtype=torch.long).expand(1, 2**40)
    meta = torch.empty(2**40, device="meta")
    cases = {
        "deflated": (zipped({"a/data.pkl": b"N" * (17 << 20)}), "expand more than 100 times"),
        "key": (checkpoint(b"})" + b"2\x86" * 22 + b"q\0Ns" + b"h\0Ns" * 9999), REPEATS),
        "copies": (checkpoint(megabyte + b"cbuiltins\nbytearray\nh\0R" * 99999), REPEATS),
        "cycle": (checkpoint(b"cbuiltins\nset\n]q\0h\0a\x85R"), REPEATS),
        "storage's key": (
            checkpoint(b"(U\7storagectorch\nFloatStorage\n%bU\3cpuK\1tQ" % key),
            "255 char",
        ),
        "negated": (
            calling(utils._rebuild_tensor_v2, (storage, *view, False, hooks, {"neg": True})),
            REPEATS,
        ),
        "converted": (
            calling(utils._rebuild_device_tensor_from_cpu_tensor, (endless, torch.half, "", False)),
            REPEATS,
        ),
        "quantized": (
            calling(
                utils._rebuild_qtensor,
                (integers, *view, (torch.per_tensor_affine, 1.0, 0), False, hooks),
            ),
            REPEATS,
        ),
        "sparse": (
            calling(utils._rebuild_sparse_tensor, (torch.sparse_coo, (sparse, endless, (1,)))),
            REPEATS,
        ),
        "meta indices": (
            calling(utils._rebuild_sparse_tensor, (torch.sparse_coo, (meta, torch.ones(1), (1,)))),
            REPEATS,
        ),
        "printed in an error": (
            calling(
                utils._rebuild_wrapper_subclass,
                (torch.ones(1).expand((2,) * 40), torch.half, (), (), 0, None, None, False),
            ),
            REPEATS,
        ),
        "sizes": (calling(utils._rebuild_tensor, (storage, 0, endless, endless)), "expected sizes"),
        "pairs": (calling(OrderedDict, ([endless],)), "other than plain data"),
        "rank": (calling(utils._rebuild_tensor, (storage, 0, wide, wide)), "at most 200 dim"),
        "hidden method": (
            calling(
                utils._rebuild_parameter_with_state,
                (endless, False, None, {"__dict__": {"to": bytearray}}),
            ),
            "built-in attribute __dict__",
        ),
    }
    assert_refused("torch.load", cases, tmp_path)


def test_what_is_large_but_honest_loads():
    shared, key = list(range(50_000)), tuple(range(10))
    value = [rl.zeros(1).expand(2**40), rl.zeros(5 << 20), [shared] * 1000, rl.ones((1,) * 200)]
    value += [[{key: i} for i in range(1000)], rl.empty(2**40, device="meta")]
    with zipfile.ZipFile(saved(rl, value)) as stored:
        deflated = zipped({name: stored.read(name) for name in stored.namelist()})
    endless, zeros, lists, wide, dicts, meta = rl.load(io.BytesIO(deflated))
    assert (endless.numel(), zeros.numel(), meta.numel()) == (2**40, 5 << 20, 2**40)
    assert lists[999] == shared and wide.dim() == 200 and dicts[999] == {key: 999}


def test_the_old_format_raises_plain_errors():
    whole = saved(rl, [], False).read()
    no_keys = pickle.dumps([], 2)
    for ending in pickle.dumps([1], 2), pickle.dumps([[]], 2), b"}]Ns.", b"X\1\0\0\0\xff.":
        with pytest.raises((RuntimeError, pickle.UnpicklingError)):
            rl.load(io.BytesIO(whole.removesuffix(no_keys) + ending))


def archive(*entries, graphs=None):
    records = {"rushlight_version": "1\n", "entries": "\n".join(entries), "storages/0": bytes(8)}
    return zipped(records | {f"graphs/{n}": text for n, text in (graphs or {}).items()})


def module(attributes="", methods=""):
    return f'("object", "M", [{attributes}], [{methods}])'


def graph(*lines):
    return "\n".join(["graph(%self : __torch__.M):", *lines, "return (%self)"])


def with_forward(*lines):
    return archive('("graph")', module(methods='("forward", @0, [])'), graphs={0: graph(*lines)})


def inside_ifs(depth, line):
    opening = ["%yes : bool = prim::Constant[value=1]()", *["= prim::If(%yes) block0():"] * depth]
    return [*opening, line, *["-> () block1(): -> ()"] * depth]


def test_saved_modules(tmp_path):
    twice = '("a", "Any", 3, @{0}), ("b", "Any", 3, @{0})'
    call = '%r : Any = prim::CallFunction[name="f", callee=@{}](%self)'
    calls = {0: graph()} | {n: graph(*[call.format(n - 1)] * 2) for n in range(1, 40)}
    nested = {0: graph()} | {n: graph(*inside_ifs(150, call.format(n - 1))) for n in (1, 2)}
    many = ", ".join(f'("m{n}", @0, [])' for n in range(2001))
    endless = f'("tensor", 4, 0, 0, [1, {2**40}], [0, 0], False)'
    values = f'("tensor", 6, 0, 0, [{2**40}], [0], False)'
    cases = {
        "shared modules": (
            archive(module(), *(module(twice.format(n)) for n in range(60))),
            "more than 1000000 submodules",
        ),
        "deep modules": (
            archive(module(), *(module(f'("a", "Any", 3, @{n})') for n in range(300))),
            "more than 200 deep",
        ),
        "calls": (archive(*['("graph")'] * 40, graphs=calls), "more than 4000000 nodes"),
        "blocks in calls": (archive(*['("graph")'] * 3, graphs=nested), "more than 200 deep"),
        "shared method": (
            archive('("graph")', module(methods=many), graphs={0: graph(*["= a::b()"] * 2000)}),
            "more than 4000000 nodes",
        ),
        "attributes": (
            archive(module(", ".join(f'("{n}", "int", 0, 0)' for n in range(16_385)))),
            "more than 16384 attributes",
        ),
        "node": (
            with_forward(f"= a::b[{', '.join(f'a{n}=0' for n in range(257))}]()"),
            "at most 256 attributes",
        ),
        "sparse": (archive(endless, values, '("sparse", 1, [1], [@0, @1], False)'), REPEATS),
        "rank": (archive(f'("tensor", 6, 0, 0, {[1] * 201}, {[1] * 201}, False)'), "at most 200"),
        "plan": (with_forward("= prim::GradientOf()"), "belongs in an optimised plan"),
        "ends": (with_forward("= prim::Return()"), "ends of a block"),
        "role": (archive(module('("a", "int", 3, 7)')), "does not suit the role"),
        "no object": (
            archive(
                '("graph")',
                module(methods='("forward", @0, [])'),
                graphs={0: "graph():\n%a : int = prim::Constant[value=1]()\nreturn (%a)"},
            ),
            "does not take its object",
        ),
    }
    assert_refused("torch.jit.load", cases, tmp_path)


def looped(*body):
    """Each trip wraps %inner in %outer."""
    return [
        "%yes : bool = prim::Constant[value=1]()",
        "%trips : int = prim::Constant[value=200000]()",
        "%nested : Any = prim::Loop(%trips, %yes, %yes) block0(%i : int, %inner : Any):",
        *body,
        "-> (%yes, %outer)",
        "= prim::Print(%yes)",
        '= prim::SetAttr[name="kept"](%self, %nested)',
    ]


def test_what_a_graph_nests_without_limit_is_freed(tmp_path):
    bodies = [
        ["%outer : Any = prim::DictConstruct(%i, %inner)"],
        [
            "%outer : __torch__.M = prim::CreateObject()",
            '= prim::SetAttr[name="a"](%outer, %inner)',
        ],
    ]
    for number, body in enumerate(bodies):
        (tmp_path / str(number)).write_bytes(with_forward(*looped(*body)))
    printed = run_child(f"""
        for number in range({len(bodies)}):
            torch.jit.load(f"{tmp_path}/{{number}}")()
    """)
    assert printed.split() == ["True"] * len(bodies)


def test_runs_that_would_overflow_the_stack(tmp_path):
    again = "%same : __torch__.M = prim::unchecked_cast(%self)\n"
    again += '%r : Any = prim::CallMethod[name="forward"](%same)'
    wrap = "%outer : Any = prim::ListConstruct(%inner)"
    sort = ["%two : Any[] = prim::ListConstruct(%nested, %nested)", "= aten::sort(%two)"]
    sort.append('= prim::SetAttr[name="kept"](%self, %two)')
    wide = [
        "%one : int[] = prim::Constant[value=[1]]()",
        "%rank : int = prim::Constant[value=200000]()",
        "%sizes : int[] = aten::mul(%one, %rank)",
        "%x : Tensor = aten::empty(%sizes)",
        "%lists : Any = prim::tolist(%x)",
        '= prim::SetAttr[name="kept"](%self, %lists)',
    ]
    graphs = {"calls": inside_ifs(190, again), "sort": [*looped(wrap)[:-2], *sort], "rank": wide}
    cases = {name: (with_forward(*lines), "200 deep") for name, lines in graphs.items()}
    assert_refused("(lambda path: torch.jit.load(path)())", cases, tmp_path)


def test_text_that_deflates_too_well_is_stored():
    holder = rl.nn.Identity()
    holder.text = "a" * (17 << 20)
    archive = rl.jit.script(holder).save_to_buffer()
    assert rl.jit.load(io.BytesIO(archive)).text == holder.text


@pytest.fixture(scope="module")
def theirs():
    torch.jit.save(torch.jit.script(torch.nn.Linear(2, 2)), file := io.BytesIO())
    return file.getvalue()


def test_pytorchs_archives(theirs, tmp_path):
    def with_text(old, new, more=b""):
        return edited(theirs, LINEAR, lambda text: text.replace(old, new) + more)

    home = "__torch__." + next(
        name.partition("__torch__/")[2].removesuffix(".py").replace("/", ".")
        for name in zipfile.ZipFile(io.BytesIO(theirs)).namelist()
        if name.endswith(".py")
    )
    tuples = "class T0(NamedTuple):\n  a : int\n" + "".join(
        f"class T{n + 1}(NamedTuple):\n  a : {home}.T{n}\n  b : {home}.T{n}\n" for n in range(40)
    )
    shared = []
    for _ in range(60):
        shared = [shared, shared]
    cases = {
        "lists": (
            with_line(theirs, b"    x = [1]" + b"\n    x = [x, x]" * 60 + b"\n    print(x)"),
            "steps",
        ),
        "starred": (with_line(theirs, b"    x = [1]" + b"\n    x = [*x, *x]" * 60), "steps"),
        "tuples": (
            with_text(b"training : bool", f"training : {home}.T40".encode(), tuples.encode()),
            "more than 1000 types",
        ),
        "constants": (
            edited(theirs, "constants.pkl", lambda _: pickle.dumps((shared,), 2)),
            REPEATS,
        ),
        "raising constant": (
            with_text(b"Final[int] = 2", b"Final[int] = [][1]"),
            "constant raises",
        ),
        "raising default": (with_text(b"input: Tensor", b"input: int = [][1]"), "default raises"),
        "class as default": (with_text(b"input: Tensor", b"input, a: Any = list"), "its defaults"),
        "long default": (with_text(b"input: Tensor", b"input, a: int = %d" % 2**63), "64 bits"),
        "base": (with_text(b"(Module)", b"(Module" + b".a" * 2000 + b")"), "too deeply"),
    }
    assert_refused("torch.jit.load", cases, tmp_path)


@pytest.mark.parametrize("folder", ["", "model/", "Downloads/model/"])
@pytest.mark.parametrize("writer", [rl, torch])
def test_an_archive_zipped_again_on_another_system(writer, folder):
    layer = writer.nn.Linear(2, 2)
    writer.jit.save(writer.jit.script(layer), file := io.BytesIO(), {"constants.pkl": "a"})
    records = {}
    with zipfile.ZipFile(file) as original:
        for name in original.namelist():
            contents = original.read(name)
            if name.endswith(("version", "entries", ".py")) or name.startswith("graphs"):
                contents = contents.replace(b"\n", b"\r\n") + b"\r\n"
            path = folder + (name.partition("/")[2] if writer is torch else name)
            parent, _, last = path.rpartition("/")
            records |= {path: contents, f"__MACOSX/{parent}/._{last}": b"\0\5\x16\7"}
    loaded = rl.jit.load(io.BytesIO(zipped(records | {".DS_Store": b"\0"})))
    assert loaded(rl.ones(2)).tolist() == pytest.approx(layer(writer.ones(2)).tolist(), abs=1e-6)


def test_a_compressed_record_past_the_limit(tmp_path):
    length = struct.pack("<Q", 2**31)
    crc = crc32c.crc32c(length)
    header = length + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)
    (path := tmp_path / "records").write_bytes(gzip.compress(header + bytes(3 << 20), 0))
    with pytest.raises(RuntimeError, match="limit in a compressed file is 2147483647"):
        tfrecord.RecordReader(path).read_record()
