"""What jit.script refuses, and how it says so."""

import pytest

import rushlight as torch
from tests.programs import run_child

MISTAKES = {
    "try:\n    pass\n  finally:\n    pass": "no 'try' statement",
    "import os": "no 'import' statement",
    "yield x": "no 'yield' expression",
    "return {x}": "no 'set' expression",
    "return y": "undefined value 'y'",
    "return x.nothing": "Tensor has no attribute 'nothing'",
    "return x.sum('a')": "fit no overload of aten::sum",
    "return o + 1": r"Optional\[int\] and int; test it against None",
    "return n + 'a'": "cannot apply 'add' to int and str",
    "return open('f')": "cannot call 'open'",
    "return x.tolist()": "needs its result declared",
    "return len(x, x)": "too many positional",
    "return 2 ** 70": "64 bits",
    "a, b = 1, 2, 3": "cannot unpack 3 values into 2",
    "y: int = 'a'": "expected 'y' to be int, but it is str",
    "y: List[int] = []\n  y.append('a')": r"an item of this List\[int\] to be int",
    "if n:\n    y = 1\n  return y": "'y' is not defined on every path",
    "y = 1 if n else 'a'": "int on one path and str on another",
    "if n:\n    return 1\n  return x": "the result has no one type",
    "y = 0\n  for i in range(n):\n    y = y + x": "'y' is int before a loop, but Tensor after",
    "for i in range(n):\n    y = i\n  return y": "set only inside a loop",
    "for i in n:\n    pass": "cannot iterate over int",
    "while n:\n    pass\n  else:\n    pass": "cannot have an 'else'",
    "return f(x, n, o)": "nest|calls itself",
    "return x +": "invalid syntax",
}


@pytest.mark.parametrize("body", MISTAKES)
def test_a_mistake_is_named_with_its_place(body):
    with pytest.raises(RuntimeError, match=MISTAKES[body]) as raised:
        torch.jit.CompilationUnit(f"def f(x, n: int, o: Optional[int]):\n  {body}")
    assert 'File "<string>", line ' in str(raised.value) and "^" in str(raised.value)


def test_the_caret_stands_under_the_fault_and_callers_follow():
    def helper(größe):
        return größe + größe.nothing

    def f(x):
        return helper(x)

    with pytest.raises(RuntimeError) as raised:
        torch.jit.script(f)
    lines = str(raised.value).splitlines()
    assert lines[1] == f'  File "{__file__}", line {helper.__code__.co_firstlineno + 1}'
    assert lines[3] == " " * lines[2].index("größe.nothing") + "^" + "~" * 12
    assert lines[4] == "called from" and lines[6].strip() == "return helper(x)"


def test_signatures():
    def starred(*xs):
        return xs

    def unknown(x: set):
        return x

    def partial(n: int) -> int:
        if n:
            return 1

    with pytest.raises(torch.jit.frontend.NotSupportedError, match=r"\*args"):
        torch.jit.script(starred)
    with pytest.raises(RuntimeError, match="no type set"):
        torch.jit.script(unknown)
    with pytest.raises(RuntimeError, match="on every path to be int"):
        torch.jit.script(partial)
    with pytest.raises(RuntimeError, match="cannot find the source"):
        torch.jit.script(eval("lambda x: x"))
    with pytest.raises(TypeError, match="not a int"):
        torch.jit.script(3)


def test_a_global_list_cannot_be_changed():
    log = [1]

    def f(n: int):
        log.append(n)

    with pytest.raises(RuntimeError, match="is a constant"):
        torch.jit.script(f)
    assert log == [1]


def test_a_fault_in_known_values_waits_for_the_path_to_run():
    f = torch.jit.CompilationUnit("def f(n: int):\n  return 1 // 0 if n else 5").f
    assert f(0) == 5
    with pytest.raises(torch.jit.Error, match="ZeroDivisionError"):
        f(1)


def test_deep_nesting_is_refused_and_length_is_not():
    printed = run_child("""
        ladder = "".join(f"  if n == {i}:\\n    return {i}\\n" for i in range(60))
        print(torch.jit.CompilationUnit(f"def f(n: int):\\n{ladder}  return -1").f(59))
        steps = "  n += 1\\n" * 5000
        print(torch.jit.CompilationUnit(f"def f(n: int):\\n{steps}  return n").f(0))
        deep = ["  return " + "-" * 5000 + "n", "  return " + "n + " * 5000 + "n"]
        deep += ["  return " + "(" * 5000 + "n" + ")" * 5000]
        deep += ["  return " + "1 if n else " * 150 + "2"]
        for body in deep:
            try:
                torch.jit.CompilationUnit(f"def f(n: int):\\n{body}")
            except RuntimeError as error:
                print("nest" in str(error) and len(str(error)) < 5000)
    """)
    assert printed.split() == ["59", "5000", "True", "True", "True", "True"]


def test_an_installed_library_still_imports(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    text = "import rushlight\n@rushlight.jit.script\ndef f(x):\n    return {x}\n"
    (folder / "odd_library.py").write_text(text)
    monkeypatch.syspath_prepend(folder)
    with pytest.warns(UserWarning, match="f stays a Python function"):
        import odd_library
    assert odd_library.f(1) == {1}
