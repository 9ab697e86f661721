"""Loads one of PyTorch's saved modules, reads its tensors and saves it. The input lists records."""

import io

import atheris

with atheris.instrument_imports(include=["rushlight.jit", "rushlight.serialization"]):
    import rushlight
    import rushlight.jit._pytorch_archive
    from rushlight.jit._pytorch_archive_operators import _REPLACEMENTS

import harness
import records

OPERATORS = {s.name.partition("::")[2].encode() for s in rushlight._C._jit_get_all_schemas()}
NAMES = b"""
    Any CONSTANTS Device Dict Enum Final Future List Module ModuleInterface NamedTuple None Optional
    Tensor Tuple Union __torch__ annotate bool complex dict float fork getattr int isinstance len
    list number ops print range self sorted str torch tuple unchecked_cast uninitialized
""".split()
EXPRESSIONS = b"""
    [] {} () [[]] [1,.5] {1:2} {():1} (1,"a") "" "%d{}" b"" ... -1 1j 1e999 9223372036854775808 *[1]
    **{} a=1 x[0] x[1:] x[None] -x x+x x*2 x%x 1//0 self.forward self.training CONSTANTS.c0 range(3)
    annotate(List[int],[]) annotate(Optional[int],None) uninitialized(Tuple[int]) Dict[str,Any]
    Union[int,str] Tuple[()] List[...] "List[int]" torch.device("cpu") ops.prim.data(x)
""".split()
STATEMENTS = b"""
    pass;break;continue;return;del x;raise x;assert x;x += x;x[0] = x;a, *b = x;x : int;self.a = 1;
    for x in x: x = [x];while x: return x;with self as x: pass;if x: return 1;def x(a=x): return a
""".split(b";")
TEXT_PIECES: harness.Pieces = {
    rb"(?<=torch\.)\w+(?=\()": sorted(OPERATORS | {name.encode() for name in _REPLACEMENTS}),
    rb"(?<=[ (\[])[\w.]+(?=[,)\]\n])": NAMES + EXPRESSIONS,
    rb"(?<=[ (\[])(?:[\w.]*\([^()\n]*\)|\[[^\[\]\n]*\]|[\w.]+)(?=[,)\]\n])": EXPRESSIONS,
    rb"(?<=\n)    [^\n]*\n": [b"    %b\n" % line.strip() for line in STATEMENTS],
    rb"[A-Za-z_]\w+": NAMES,
}


def load_and_use(file: bytes) -> None:
    module = rushlight.jit.load(io.BytesIO(file))
    for tensor in *module.parameters(), *module.buffers():
        harness.touch(tensor)
    module.save_to_buffer()


def fuzz(data: bytes) -> None:
    harness.is_accepted(lambda: load_and_use(records.zipped(data)), (RuntimeError,))


if __name__ == "__main__":
    harness.run(fuzz, harness.PICKLE_PIECES | TEXT_PIECES)
