"""The Python names that there are now, as facts of a snapshot.

Helpers and imports are visible in Python, so a rule says what is public:

- Where PyTorch has the module or class, the names that it has too, but for its imports.
- Where it has not, a module's `__all__` or else what it defines, and a class's own members.
- What the manual spells out as `owner.name`, and what was promised before.

A stand-in for a missing name is never promised.
"""

import functools
import importlib
import inspect
import pkgutil
import re
import sys
from enum import Enum
from types import FunctionType, ModuleType

import rushlight
from rushlight._missing import is_missing
from rushlight._private_names import HOMES
from rushlight.serialization import names, policy
from tests.promises.native_surface import manual

ABSENT = object()
# The special names that say nothing about a class.
INERT = {*dir(object), "__annotations__", "__dict__", "__module__", "__slots__", "__weakref__"}
INERT |= {"__abstractmethods__", "__orig_bases__", "__parameters__", "_abc_impl"}


@functools.cache
def find(path):
    """What a dotted name gives, through attributes and then imports."""
    parent, _, name = path.rpartition(".")
    if parent:
        for owner in find(parent), sys.modules.get(parent, ABSENT):
            if owner is not ABSENT and hasattr(owner, name):
                return getattr(owner, name)
    try:
        return importlib.import_module(path)
    except ImportError:
        return ABSENT


def _theirs(path):
    """PyTorch's module or class at the same place."""
    found = find(path := "torch" + path.removeprefix("rushlight"))
    return sys.modules.get(path, found)


def _home(value):
    return getattr(value, "__module__", None) or type(value).__module__


def _is_ours(value):
    return _home(value).partition(".")[0] in ("rushlight", "torch", "nanobind")


def _is_lazy_device(path):
    """PyTorch/XLA is not there to be asked."""
    return names.is_inside(path, "rushlight.xla") and "._" not in path.replace("._XLAC", "")


@functools.cache
def _modules():
    """By each of their paths. The commands have a part of their own."""
    for found in pkgutil.walk_packages(rushlight.__path__, "rushlight."):
        importlib.import_module(found.name.removesuffix(".__main__"))
    return {
        path: module
        for path, module in sorted(sys.modules.items())
        if names.is_inside(path, "rushlight") and not names.is_inside(path, "rushlight.cli")
    }


@functools.cache
def _in_manual():
    return set(re.findall(r"(?=\b(\w+\.\w+))", manual().replace("torch.", "rushlight.")))


def _is_shared(name, theirs):
    """Both libraries' files import `Tensor` or `Any`, which makes neither file their home."""
    if name in vars(theirs).get("__all__", ()):
        return True
    value = getattr(theirs, name, ABSENT)
    if value is ABSENT or isinstance(value, ModuleType) or _home(value) in ("typing", "__future__"):
        return False
    if not isinstance(value, type | FunctionType):
        return True
    is_package = hasattr(theirs, "__path__") or theirs.__name__.startswith("torch._C")
    return _is_ours(value) if is_package else _home(value) == theirs.__name__


def _is_exported(name, path, module):
    if not _is_lazy_device(path) and path != "rushlight.utils.tfrecord":
        return False
    if hasattr(module, "__all__") or path.endswith("._XLAC"):
        return name in getattr(module, "__all__", dir(module))
    value = getattr(module, name)
    is_own = _home(value) == path or _home(value).startswith("rushlight.xla._")
    return name[0] != "_" and (is_own or isinstance(value, str))


def _module_members(path, module):
    theirs = _theirs(path)
    loaded_later = HOMES if module is rushlight._C else getattr(module, "_HOMES", ())
    for name in {*dir(module), *loaded_later} - {"TYPE_CHECKING"}:
        if name.startswith("__") and name != "__version__":
            continue
        if (
            (isinstance(theirs, ModuleType) and _is_shared(name, theirs))
            or _is_exported(name, path, module)
            or (f"{path.rpartition('.')[2]}.{name}" in _in_manual() and ".xla." not in path)
        ):
            yield f"{path}.{name}"


def _class_members(path, kind, homes):
    """What a public base has in the same form stands with the base."""
    theirs, bases = _theirs(path), [base for base in kind.__mro__[1:] if base in homes]
    shows_private = isinstance(theirs, type) and not bases and not issubclass(kind, Enum | tuple)
    own = {name for owner in kind.__mro__ if _is_ours(owner) for name in vars(owner)}
    for name in own - INERT:
        if name[0] == "_" and not shows_private:
            continue
        if isinstance(theirs, type) and not hasattr(theirs, name):
            continue
        inherited = (f"{homes[base]}.{name}" for base in bases if hasattr(base, name))
        if _signatures(f"{path}.{name}") not in map(_signatures, inherited):
            yield f"{path}.{name}"


def _default(value):
    plain = type(None), bool, int, float, str, rushlight.dtype, rushlight.memory_format
    parts = value if isinstance(value, tuple | list) else [value]
    if isinstance(value, Enum):
        return value.name
    return repr(value) if all(isinstance(part, plain) for part in parts) else "..."


def _is_method(path):
    parent, _, name = path.rpartition(".")
    if not isinstance(owner := find(parent), type):
        return False
    member = inspect.getattr_static(owner, name, None)
    return hasattr(member, "__get__") and not isinstance(member, staticmethod | classmethod)


@functools.cache
def _signatures(path):
    """Empty for C++ functions. Those that are operators have their schemas in another part."""
    value = find(path)
    try:
        parameters = [*inspect.signature(value).parameters.values()]
    except (TypeError, ValueError):
        return []
    if isinstance(value, type) and issubclass(value, Enum):
        return []
    if _is_method(path) and parameters and parameters[0].kind < inspect.Parameter.VAR_POSITIONAL:
        del parameters[0]
    bare = [each.replace(annotation=each.empty, default=each.empty) for each in parameters]
    defaults = {p.name: f"={_default(p.default)}" for p in parameters if p.default is not p.empty}
    text = re.sub(r"\w+", lambda m: m[0] + defaults.get(m[0], ""), str(inspect.Signature(bare)))
    return [] if text == "(*args, **kwargs)" else [text]


def _bases(path, kind, homes, promised):
    """The nearest that PyTorch's class has too, and any further ones that were promised."""
    theirs = _theirs(path)
    shared = {base.__name__ for base in (theirs if isinstance(theirs, type) else kind).__mro__}
    facts = {
        base: f" < {homes.get(base, base.__name__)}"
        for base in kind.__mro__[1:-1]
        if base in homes or base.__module__ == "builtins"
    }
    named = [base for base in facts if base.__name__ in shared]
    nearest = {*named} - {each for base in named for each in base.__mro__[1:]}
    return [fact for base, fact in facts.items() if base in nearest or fact in promised]


def _class_homes(values, promised):
    """The one name under which each class's facts stand. A promised one stays."""
    named = {fact[3:] for facts in promised.values() for fact in facts if fact[:1] == " "}

    def rank(path):
        is_new = path not in promised or promised[path][0].startswith(" =")
        is_renamed = not path.endswith(f".{values[path].__name__}")
        return path not in named, is_new, "._" in path, is_renamed, path.count("."), path

    classes = [path for path, value in values.items() if isinstance(value, type)]
    return {values[path]: path for path in sorted(classes, key=rank, reverse=True)}


def _found(paths):
    return {path: x for path in paths if (x := find(path)) is not ABSENT and not is_missing(x)}


def public_facts(promised):
    members = (name for item in _modules().items() for name in _module_members(*item))
    values = _found({*members, *promised})
    homes = _class_homes(values, promised)
    for kind, path in homes.items():
        if "._" not in path[path.rindex(".") :]:
            values |= _found(_class_members(path, kind, homes))
    facts = {}
    for path, value in values.items():
        home = homes.get(value) if isinstance(value, type) else None
        if home == path:
            facts[path] = _signatures(path) + _bases(path, value, homes, promised.get(path, ()))
        elif home and home.rpartition(".")[2] == path.rpartition(".")[2]:
            facts[path] = [f" = {home}"]
        else:
            facts[path] = _signatures(path)
    return {path: found or [""] for path, found in facts.items()}


def _descendants(kind):
    return {kind, *(each for child in kind.__subclasses__() for each in _descendants(child))}


def pickled_names(promised):
    """The paths that pickles hold and PyTorch lacks: a class's is that of the file it is in."""
    modules, nn, distributions = _modules(), rushlight.nn, rushlight.distributions
    roots = nn.Module, rushlight.Tensor, rushlight.optim.Optimizer, distributions.Distribution
    roots += rushlight.optim.lr_scheduler.LRScheduler, distributions.Transform
    hooks = vars(modules["rushlight.nn.utils._norms"]).values()
    kinds = {each for root in roots for each in _descendants(root)}
    kinds |= {each for each in hooks if isinstance(each, type) and _is_ours(each)}
    # A private base has no instances of its own.
    public = {*dir(nn), *dir(distributions)}
    things = {kind for kind in kinds if kind.__name__ in public or not kind.__subclasses__()}
    things |= {rushlight.storage._from_bytes, rushlight._missing.missing_name}
    paths = {names.name_in_file(each.__module__, each.__qualname__) for each in things}
    own = {path for path in {*paths, *policy.allowed_globals()} if find(path) is ABSENT}

    def opens(path):
        module, _, name = path.rpartition(".")
        return find(f"{names.module_here(module, name)}.{name}") is not ABSENT

    return {path: [""] for path in own | promised.keys() if opens(path)}
