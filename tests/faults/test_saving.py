"""Every writer of files, on a full disk and killed halfway; and the places that a path can name."""

import errno
import gzip
import io
import json
import os
import resource
import signal
import sys
import tempfile
import types

import pytest

import rushlight as torch
import rushlight.distributed.checkpoint as dcp
from rushlight import cli, profiler
from rushlight.utils.tfrecord import RecordReader, RecordWriter
from rushlight.xla import stablehlo
from tests.faults.children import in_fork
from tests.faults.models import images, in_form, network

# Each writer below writes more than this.
ROOM = 600


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder, net = tmp_path_factory.mktemp("inputs"), network()
    traced = in_form("traced", net)
    traced.save(folder / "model.pt")
    (folder / "script.py").write_text("import torch\ntorch.ones(9).sum()")
    options = dict(record_shapes=True, with_stack=True)
    with profiler.profile(**options) as profile:
        net(images())
    # The report measures the machine once, which the children then need not do.
    profile.export_html(folder / "report.html")
    return types.SimpleNamespace(
        net=net,
        traced=traced,
        onnx=torch.onnx.export(net, images()),
        stablehlo=stablehlo.export(net, images()),
        profile=profile,
        model=str(folder / "model.pt"),
        script=str(folder / "script.py"),
    )


def write_records(path, compression=""):
    with RecordWriter(path, compression) as writer:
        for _ in range(9):
            writer.write({"x": torch.rand(500)})


def write_execution_trace(made, path):
    observer = profiler.ExecutionTraceObserver().register_callback(path)
    observer.start()
    made.net(images())
    observer.unregister_callback()


def command(*words):
    """Only for a forked child, as `profile` makes Rushlight the `torch` of its process."""
    sys.modules.pop("torch", None)
    return cli.main([*map(str, words)])


WRITERS = {
    "save.pt": lambda made, to: torch.save(made.net.state_dict(), to),
    "legacy.pt": lambda made, to: torch.save(images(), to, _use_new_zipfile_serialization=False),
    "jit.pt": lambda made, to: torch.jit.save(made.traced, to),
    "whole.onnx": lambda made, to: made.onnx.save(to),
    "split.onnx": lambda made, to: made.onnx.save(to, external_data=True),
    "program.mlir": lambda made, to: made.stablehlo.save(to),
    "plain.tfrecord": lambda made, to: write_records(to),
    "packed.tfrecord": lambda made, to: write_records(to, "GZIP"),
    "trace.json": lambda made, to: made.profile.export_chrome_trace(to),
    "trace.json.gz": lambda made, to: made.profile.export_chrome_trace(to),
    "stacks.txt": lambda made, to: made.profile.export_stacks(to),
    "report.html": lambda made, to: made.profile.export_html(to),
    "execution.json": write_execution_trace,
    "run.npy": lambda made, to: command("run", made.model, "2x3x16x16", "-o", to),
    "export.onnx": lambda made, to: command("export", made.model, "2x3x16x16", "-o", to),
    "quantize.pt": lambda made, to: command("quantize", made.model, "-o", to),
    "profile.html": lambda made, to: command("profile", "-o", to, made.script),
}
COMMANDS = "run.npy", "export.onnx", "quantize.pt", "profile.html"


def on_small_disk(write, kills=False, room=ROOM):
    """The kernel refuses the first byte that does not fit, or kills the process for it."""

    def child():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if kills else signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        return write()

    return in_fork(child)


def contents_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def has_nameless_files(folder):
    try:
        os.close(os.open(folder, os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        return False
    return True


@pytest.mark.parametrize("name", WRITERS)
def test_a_full_disk_or_a_kill_leaves_the_old_files(made, tmp_path, name):
    def write():
        return WRITERS[name](made, str(tmp_path / name))

    for old in {}, {name: b"old", f"{name}.data": b"old weights"}:
        for each, content in old.items():
            (tmp_path / each).write_bytes(content)
        code, text = on_small_disk(write)
        assert code == 1 and "cannot write" in text and os.strerror(errno.EFBIG) in text
        assert ("Traceback" in text) == (name not in COMMANDS)
        assert contents_of(tmp_path) == old

    assert on_small_disk(write, kills=True)[0] == -signal.SIGXFSZ
    if not has_nameless_files(tmp_path):
        for draft in tmp_path.glob(".rushlight-*.tmp"):
            draft.unlink()
    assert contents_of(tmp_path) == old


@pytest.mark.parametrize("name", [name for name in WRITERS if name not in COMMANDS])
def test_a_full_device_is_reported_and_stays_a_device(made, tmp_path, name):
    (link := tmp_path / name).symlink_to("/dev/full")
    with pytest.raises(RuntimeError, match=f"cannot write .*{name}: No space left"):
        WRITERS[name](made, str(link))
    assert link.is_symlink() and link.is_char_device()


def test_external_weights_wait_for_their_model(made, tmp_path):
    (link := tmp_path / "model.onnx").symlink_to("/dev/full")
    (tmp_path / "model.onnx.data").write_bytes(b"old")
    with pytest.raises(RuntimeError, match="No space left"):
        made.onnx.save(link, external_data=True)
    assert (tmp_path / "model.onnx.data").read_bytes() == b"old"


@pytest.mark.parametrize("name", ["save.pt", "legacy.pt", "jit.pt", "whole.onnx"])
@pytest.mark.parametrize("method", ["write", "flush"])
def test_the_error_of_a_file_object_comes_through(made, name, method):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "no room")

    with pytest.raises(OSError, match="no room"):
        WRITERS[name](made, type("Full", (io.BytesIO,), {method: refuse})())


@pytest.mark.parametrize("full_in", ["data", "index"])
def test_a_sharded_checkpoint_on_a_full_disk(tmp_path, full_in):
    dcp.save({"a": torch.ones(2)}, checkpoint_id=tmp_path)
    old = contents_of(tmp_path)
    state = {"a": torch.zeros(5000)} if full_in == "data" else {"a" * 9000: 1}
    code, text = on_small_disk(lambda: dcp.save(state, checkpoint_id=tmp_path), room=4000)
    assert code == 1 and os.strerror(errno.EFBIG) in text
    assert contents_of(tmp_path) == old


def test_a_compressed_trace_is_the_plain_one(made, tmp_path):
    for name in "trace.json", "trace.json.gz":
        made.profile.export_chrome_trace(tmp_path / name)
    files = contents_of(tmp_path)
    assert json.loads(gzip.decompress(files["trace.json.gz"])) == json.loads(files["trace.json"])


def test_a_new_file_follows_the_umask(tmp_path):
    usual = os.umask(0o027)
    try:
        torch.save(1, tmp_path / "new.pt")
    finally:
        os.umask(usual)
    assert (tmp_path / "new.pt").stat().st_mode & 0o777 == 0o640


def test_paths_that_cannot_be_written(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(RuntimeError, match="symbolic links"):
        torch.save(1, tmp_path / "loop")
    with pytest.raises(RuntimeError, match="Is a directory"):
        torch.save(1, tmp_path)
    with pytest.raises(RuntimeError, match="name too long"):
        torch.save(1, tmp_path / ("a" * 300))
    assert os.listdir(tmp_path) == ["loop"]


def test_an_open_temporary_file_sees_what_is_saved_to_its_path(tmp_path):
    with tempfile.NamedTemporaryFile(dir=tmp_path) as file:
        assert on_small_disk(lambda: torch.save(images(), file.name))[0] == 1
        assert file.read() == b""
        torch.save(images(), file.name)
        assert torch.load(file).equal(images())
    with tempfile.TemporaryFile(dir=tmp_path) as file:
        torch.save(images(), f"/proc/self/fd/{file.fileno()}")
        assert torch.load(file).equal(images())
    assert os.listdir(tmp_path) == []


def test_a_forked_child_leaves_its_parents_draft_alone(tmp_path):
    with RecordWriter(tmp_path / "records") as writer:
        writer.write(b"first")
        code, text = in_fork(writer.close)
        assert code == 1 and "opened before a fork" in text
        writer.write(b"second")
    assert list(RecordReader(tmp_path / "records")) == [b"first", b"second"]
