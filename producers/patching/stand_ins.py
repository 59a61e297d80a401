"""Objects that take the place of built-in functions and methods, for Python and for C code alike.

C code may fetch `time.time` or `datetime.now` and, without checking its type, treat it as the C
struct of a built-in function. time-machine does, and writes through a pointer that it finds there.
With a Python function in that place, this corrupts memory.

So a stand-in is an object of our own type whose memory begins with a copy of the original's struct.
Code that checks the type finds an ordinary callable, and calls it. Code that does not check finds
the original's pointers, so what it changes is the original, which the stand-in goes on calling. The
stand-in keeps the original alive, and with it all that the copied fields point to. No field is
interpreted here, so nothing depends on how a version of CPython lays them out.

To Python code a stand-in answers as the original would: `isinstance`, `inspect`, `==`, `repr`,
`copy` and `pickle`.
"""

import copyreg
import ctypes
import functools
import gc
import inspect
import sys
from collections.abc import Callable
from types import (
    BuiltinFunctionType,
    ClassMethodDescriptorType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    WrapperDescriptorType,
)
from typing import Any

Function = Callable[..., Any]

if sys.implementation.name != "cpython":
    raise ImportError("built-in functions can be replaced safely only in CPython")

_HEADER = sys.getsizeof(object())
_C_METHODS: tuple[type, ...] = (MethodDescriptorType, ClassMethodDescriptorType)
_C_FUNCTIONS: list[type] = type.__subclasses__(BuiltinFunctionType)
_ROOM = max(kind.__basicsize__ for kind in (BuiltinFunctionType, *_C_FUNCTIONS, *_C_METHODS))
_IMMUTABLE, _BASE_TYPE, _METHOD_DESCRIPTOR = 1 << 8, 1 << 10, 1 << 17  # of Py_TPFLAGS
_FLAGS_OFFSET = _HEADER + 19 * ctypes.sizeof(ctypes.c_void_p)
_copy = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(
    ctypes.cast(ctypes.memmove, ctypes.c_void_p).value or 0
)
_homes: dict[int, str] = {}
"""By the id of each replaced function, the module in which its stand-in is found."""
_replaced: list[object] = []  # so that those ids stay theirs


class _Spec(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("basicsize", ctypes.c_int),
        ("itemsize", ctypes.c_int),
        ("flags", ctypes.c_uint),
        ("slots", ctypes.c_char_p),
    )


def _c_type(name: bytes, base: type, size: int, flags: int) -> Any:
    """Make a type through the stable ABI: a class statement cannot reserve bytes or set flags."""
    make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.POINTER(_Spec), ctypes.py_object)
    spec = _Spec(name, size, 0, flags, bytes(16))
    return make(("PyType_FromSpecWithBases", ctypes.pythonapi))(spec, (base,))


_Struct = _c_type(b"runreel.Struct", object, _ROOM, _BASE_TYPE)


class StandIn(_Struct):  # type: ignore[misc,valid-type]
    """Calls `call`, and is like `original` in all else. It does not become a method in a class."""

    # As a slot, `__call__` is reached with no frame of ours between.
    __slots__ = ("__call__", "__weakref__", "_original")

    def __init__(self, original: Any, call: Function) -> None:
        _set_original(self, original)
        _set_call(self, call)
        kind = type(original)
        if issubclass(kind, (BuiltinFunctionType, *_C_METHODS)):
            size = min(kind.__basicsize__, _ROOM) - _HEADER
            _copy(id(self) + _HEADER, id(original) + _HEADER, size)

    def __getattribute__(self, name: str) -> Any:
        if name in ("__call__", "__reduce__", "__reduce_ex__", "__deepcopy__", "__get__"):
            return object.__getattribute__(self, name)
        return getattr(original_of(self), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(original_of(self), name, value)

    def __dir__(self) -> list[str]:
        return dir(original_of(self))

    def __repr__(self) -> str:
        return repr(original_of(self))

    def __eq__(self, other: object) -> bool:
        return bool(original_of(self) == other)

    def __hash__(self) -> int:
        return hash(original_of(self))

    def __copy__(self) -> "StandIn":
        return self

    def __deepcopy__(self, _: object) -> "StandIn":
        return self

    def __reduce_ex__(self, _: object) -> Any:
        return _reduced(original_of(self), self)

    def __reduce__(self) -> Any:
        return _reduced(original_of(self), self)


original_of: Callable[[StandIn], Any] = vars(StandIn)["_original"].__get__
_set_original, _set_call = vars(StandIn)["_original"].__set__, vars(StandIn)["__call__"].__set__


class _Method(StandIn):
    """Stands in for a method of a C class and, once bound, for the bound built-in method."""

    __slots__ = ()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        bound = original_of(self).__get__(instance, type(instance))  # CPython needs the class
        return StandIn(bound, MethodType(self.__call__, instance))


# With this flag `connection.execute(...)` makes no bound method, as with the original.
_QuickMethod = _c_type(b"runreel.Method", _Method, 0, _METHOD_DESCRIPTOR)


def _class_method(original: Any, call: Function) -> StandIn:
    bound: dict[type, StandIn] = {}

    class ClassMethod(StandIn):
        __slots__ = ()

        def __get__(self, instance: object, owner: type | None = None) -> StandIn:
            owner = owner or type(instance)
            if type(owner) is type and (found := bound.get(owner)):
                return found
            made = StandIn(original.__get__(None, owner), MethodType(call, owner))
            if owner.__module__ == original.__objclass__.__module__:  # any other may be freed
                bound[owner] = made
            return made

    return ClassMethod(original, call)


def stand_in(original: Function, call: Function, home: str | None = None) -> Function:
    """Make what takes a function's place: it looks like `original`, and calls `call`.

    `home` is the module in which it will be found.
    """
    if type(original) is FunctionType:
        return functools.wraps(original)(call)
    if issubclass(type(original), StandIn):  # another patch has been here
        original = original_of(original)  # type: ignore[arg-type]
    if home:
        _homes[id(original)] = home
        _replaced.append(original)
        copyreg.dispatch_table.setdefault(BuiltinFunctionType, _reduced)
    return StandIn(original, call)


def set_method(owner: type, name: str, call: Function) -> None:
    """Replace a method, also of a C class, where a subclass would miss the instances that exist.

    For a C class method, `call` takes the class first. Raises TypeError where it is not safe.
    """
    original = vars(owner).get(name)
    if issubclass(type(original), StandIn):  # another patch has been here
        original = original_of(original)  # type: ignore[arg-type]
    if type(original) is MethodDescriptorType:
        set_attribute(owner, name, _QuickMethod(original, call))
    elif type(original) is ClassMethodDescriptorType:
        set_attribute(owner, name, _class_method(original, call))
    elif type(original) is WrapperDescriptorType:
        _set_special_method(owner, name, call)
    else:
        set_attribute(owner, name, call)


def wrap_method(owner: type, name: str, wrap: Callable[[Function], Function]) -> None:
    """Replace a method by what `wrap` makes of it, as `set_method` does."""
    set_method(owner, name, wrap(called_by(inspect.getattr_static(owner, name))))


def called_by(function: Any) -> Function:
    """What a stand-in calls, or else the function itself."""
    inner: Function = function.__call__ if issubclass(type(function), StandIn) else function
    return inner


def set_attribute(owner: type, name: str, value: object) -> None:
    """Set an attribute of a class, also of one that may not be changed."""
    _replaced.append(vars(owner).get(name))  # CPython's caches can hold it until the last line
    try:
        setattr(owner, name, value)
    except TypeError:
        (attributes,) = gc.get_referents(vars(owner))
        attributes[name] = value
        ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyType_Modified", ctypes.pythonapi))(owner)


def _set_special_method(owner: type, name: str, call: Function) -> None:
    """CPython reaches such a method through a slot, which only its own `setattr` updates."""
    flags = ctypes.c_ulong.from_address(id(owner) + _FLAGS_OFFSET)
    if flags.value != owner.__flags__:
        raise TypeError("this CPython lays a class out in another way")
    immutable = flags.value & _IMMUTABLE
    flags.value &= ~_IMMUTABLE
    try:
        setattr(owner, name, call)
    finally:
        flags.value |= immutable


def _reduced(original: Any, pickled: object = None) -> Any:
    """Pickle a replaced function as a look-up by name, which loads without runreel.

    Pickle itself refuses a function that its own module does not hold, such as one taken before
    `init`.
    """
    reduced, home = original.__reduce__(), _homes.get(id(original))
    if not (home and isinstance(reduced, str)):
        return reduced
    found = getattr(sys.modules.get(original.__module__), reduced, None)
    if found is (original if pickled is None else pickled):
        return reduced
    import pkgutil

    return pkgutil.resolve_name, (f"{home}:{reduced}",)
