"""A program written against a release keeps working: all of the snapshot in api/ still holds."""

import subprocess
import sys

import pytest

from tests.promises import snapshot
from tests.promises.native_surface import ROOT
from tests.promises.signatures import breach


def test_no_promise_is_broken():
    # A fresh process, so that what other tests imported or patched has no say.
    command = [sys.executable, "-m", snapshot.__name__]
    checked = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert checked.returncode == 0, checked.stderr


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("(a, b=1)", "(a, b=1, c=2, *, d=3)", None),
        ("(a, *, b=1)", "(a=0, b=1, **more)", None),
        ("(a, /)", "(other)", None),
        ("(Tensor a, int[2] b=[1, 1]) -> Tensor", "(Tensor? a, int[2] b=[1, 1]) -> Tensor", None),
        ("(a, b=1)", "(a)", "'b' is no longer taken by position"),
        ("(a, b=1)", "(a, *, b=1)", "'b' is no longer taken by position"),
        ("(a, *, b=1)", "(a)", "'b' is gone"),
        ("(a, b=1)", "(a, c=0, b=1)", "'b' has given its place to 'c'"),
        ("(a)", "(a, /)", "'a' has lost its name"),
        ("(a=',)')", "(a=',')", "'a' defaults to ','"),
        ("(a=1)", "(a)", "'a' has become required"),
        ("(a)", "(a, *, b)", "'b' is new and required"),
        ("(a, **more)", "(a)", "**arguments are no longer taken"),
        ("(*rest)", "(a=1, *rest)", "'a' takes the first of the *arguments"),
        ("(float a) -> Tensor", "(int a) -> Tensor", "'a' has become int"),
        ("(Tensor a) -> Tensor", "(Tensor a) -> Tensor[]", "it returns Tensor[]"),
    ],
)
def test_which_changes_to_a_signature_break_it(old, new, fault):
    assert breach(old, new) == fault


def test_a_lost_name_base_or_overload_is_reported():
    promised = {"m.f": [""], "m.C": ["(a)", " < m.B"], "aten::g": ["(int a)", "(str a)"]}
    assert snapshot.read(snapshot.written(promised)) == promised
    assert snapshot.broken(promised, promised | {"m.new": [""]}) == []
    assert snapshot.broken(promised, {"m.C": ["(a)"], "aten::g": ["(int a)"]}) == [
        "aten::g(str a): 'a' has become int",
        "m.C < m.B: no longer holds",
        "m.f is gone",
    ]
