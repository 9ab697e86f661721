"""Writes and reads a small file of each format.

A writer returns what its reader must find, taken from the objects in memory and never from the
file. That goes into values.json, beside the files.
"""

import io
import json
import math
import pickle
import tempfile
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import rushlight as torch
from rushlight import cli
from rushlight.distributed import checkpoint as dcp
from rushlight.utils import tfrecord
from tests.promises import samples
from tests.promises.samples import images, uneven

FOLDER = Path(__file__).with_name("files")
RELEASE = torch.__version__.partition("+rushlight.")[2]


def described(value):
    """As JSON, with all that a file must keep. Floats stay numbers where JSON has them."""
    if isinstance(value, torch.Tensor):
        return _described_tensor(value)
    if isinstance(value, dict):
        return {str(key): described(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        items = [described(item) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, float) and math.isfinite(value) and repr(value) != "-0.0":
        return value
    return value if isinstance(value, int | None) else repr(value)


def _described_tensor(x):
    kind = f"{type(x).__name__} {x.dtype} {x.layout} {x.device} {x.requires_grad} {[*x.shape]}"
    if x.is_meta:
        return [kind]
    if x.is_quantized:
        return [kind, x.int_repr().tolist(), x.dequantize().tolist()]
    return [kind, described(x.detach().to_dense().flatten().tolist())]


def _with_geometry(value):
    whole = value["views"][0].untyped_storage().data_ptr()
    return value | {
        "geometry": [
            [*x.stride(), x.storage_offset(), x.untyped_storage().data_ptr() == whole]
            for x in value["views"]
        ]
    }


def _pickled(value, path):
    path.write_bytes(pickle.dumps(value))


def write_tensors(save, path):
    save(value := samples.tensors(), path)
    return value if save is _pickled else _with_geometry(value)


def read_tensors(path):
    return _with_geometry(torch.load(path))


def write_training(path):
    state, expected = {}, {}
    for name in samples.TRAINERS:
        (trainer := samples.Trainer(name)).train()
        state[name] = {key: part.state_dict() for key, part in trainer.parts.items()}
        state[name] = pickle.loads(pickle.dumps(state[name]))  # Training goes on in place.
        expected[name] = trainer.train()
    scaler = torch.amp.GradScaler("cpu", 512.0)
    torch.randn(3)
    torch.save(state | {"scaler": scaler.state_dict(), "random": torch.get_rng_state()}, path)
    return expected | {"scaler": scaler.get_scale(), "random": torch.randint(99, (3,))}


def read_training(path):
    state, found = torch.load(path), {}
    scaler = torch.amp.GradScaler("cpu")
    scaler.load_state_dict(state.pop("scaler"))
    generator = torch.Generator().set_state(state.pop("random"))
    for name, parts in state.items():
        trainer = samples.Trainer(name)
        for key, part in parts.items():
            trainer.parts[key].load_state_dict(part)
        found[name] = trainer.train()
    draws = torch.randint(99, (3,), generator=generator)
    return found | {"scaler": scaler.get_scale(), "random": draws}


@torch.no_grad()
def _outputs(layers):
    return {name: layer.eval()(uneven(2, 4, 4)) for name, layer in layers.items()}


def write_state_dicts(path):
    layers = samples.layers()
    torch.save({name: layer.state_dict() for name, layer in layers.items()}, path)
    return _outputs(layers)


def read_state_dicts(path):
    torch.manual_seed(1)  # Not the writer's seed.
    layers, states = samples.layers(), torch.load(path)
    for name, state in states.items():
        layers[name].load_state_dict(state)
    return _outputs({name: layers[name] for name in states})


def write_modules(path):
    layers = samples.layers()
    del layers["parametrized"]  # As in PyTorch, only its state dict can be saved.
    torch.save(layers, path)
    return _outputs(layers)


def read_modules(path):
    return _outputs(torch.load(path, weights_only=False))


def _trained():
    (model := samples.convolutional())(images(4))
    return model.eval()


def _traced(model):
    return torch.jit.trace(model, images(2))


def write_graph(capture, path):
    capture(model := _trained()).save(path)
    return model(images(3)).detach()


def write_int8(mode, path):
    (model := torch.quantize(_trained(), [images(4)], mode=mode)).save(path)
    return model(images(3)).detach()


def read_graph(path):
    return torch.jit.load(path)(images(3)).detach()


@torch.no_grad()
def _behaviour(program):
    calls = program(uneven(2, 4)), program(uneven(2, 4), None)
    return calls, program.label(), sorted(dict(program.named_parameters()))


def write_scripted(path):
    program = samples.Program()
    torch.jit.script(program).save(path, _extra_files={"note": b"\xff\n"})
    return _behaviour(program), b"\xff\n"


def read_scripted(path):
    extra = {"note": b""}
    return _behaviour(torch.jit.load(path, _extra_files=extra)), extra["note"]


def _sharded_state(whole):
    return {"whole": whole, "list": [torch.arange(2), {"epoch": 3, "name": "é"}]}


def _write_share(rank, path, meeting):
    torch.distributed.init_process_group("gloo", meeting, rank=rank, world_size=2)
    part = dcp.TensorPart(uneven(4, 3)[2 * rank : 2 * rank + 2], [2 * rank, 0], [4, 3])
    dcp.save(_sharded_state(part), checkpoint_id=path)


def write_sharded(path):
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(_write_share, (path, f"file://{folder}/store"), 2)
    return _sharded_state(uneven(4, 3))


def read_sharded(path):
    state = {"whole": torch.zeros(4, 3), "list": [torch.zeros(2).long(), {"epoch": 0, "name": ""}]}
    dcp.load(state, checkpoint_id=path, no_dist=True)
    return state


def write_records(compression, path):
    with tfrecord.RecordWriter(path, compression) as writer:
        for example in samples.examples():
            writer.write(example)
    return samples.examples()


def read_records(path):
    return [
        {key: x.tolist() if isinstance(x, torch.Tensor) else x for key, x in example.items()}
        for example in tfrecord.RecordReader(path).examples()
    ]


def _run(*words):
    with redirect_stdout(io.StringIO()):
        assert cli.main(["run", *map(str, words)]) == 0


def write_npy(path):
    with tempfile.TemporaryDirectory() as folder:
        torch.jit.trace(lambda x: x + uneven(2, 3) - x, torch.zeros(1)).save(f"{folder}/make.pt")
        _run(f"{folder}/make.pt", "1", "-o", path)
    return uneven(2, 3)


def read_npy(path):
    import numpy

    with tempfile.TemporaryDirectory() as folder:
        torch.jit.trace(lambda x: x * 1, uneven(2, 3)).save(f"{folder}/copy.pt")
        _run(f"{folder}/copy.pt", path, "-o", f"{folder}/copy.npy")
        return torch.from_numpy(numpy.load(f"{folder}/copy.npy"))


_legacy_save = partial(torch.save, _use_new_zipfile_serialization=False)
# These are only copied, and must keep every bit.
EXACT = {
    "tensors.pt": (partial(write_tensors, torch.save), read_tensors),
    "tensors.legacy.pt": (partial(write_tensors, _legacy_save), read_tensors),
    "tensors.pickle": (partial(write_tensors, _pickled), lambda p: pickle.loads(p.read_bytes())),
    "sharded": (write_sharded, read_sharded),
    "examples.tfrecord": (partial(write_records, ""), read_records),
    "examples.tfrecord.gz": (partial(write_records, "GZIP"), read_records),
    "examples.tfrecord.zlib": (partial(write_records, "ZLIB"), read_records),
    "array.npy": (write_npy, read_npy),
}
# These are put to work, and their results may differ by rounding.
COMPUTED = {
    "training.pt": (write_training, read_training),
    "state_dicts.pt": (write_state_dicts, read_state_dicts),
    "modules.pt": (write_modules, read_modules),
    "traced.pt": (partial(write_graph, _traced), read_graph),
    "frozen.pt": (partial(write_graph, lambda model: torch.jit.freeze(_traced(model))), read_graph),
    "scripted.pt": (write_scripted, read_scripted),
    **{
        f"int8.{mode}.pt": (partial(write_int8, mode), read_graph)
        for mode in ("static", "dynamic", "weights")
    },
}
FORMATS = EXACT | COMPUTED


def store(folder):
    lines = []
    for name, (write, _) in FORMATS.items():
        torch.manual_seed(0)
        lines.append(f'"{name}": {json.dumps(described(write(folder / name)))}')
    (folder / "values.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
