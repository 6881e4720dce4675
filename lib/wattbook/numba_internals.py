"""Everything that Wattbook needs of numba beyond its documented interface.

numba may change any of this in a release, which is why ``pyproject.toml`` gives its version an upper limit. To raise
that limit, run the tests and mend this file. No other file may reach into numba, and ``tests/test_layout.py`` checks
that. Each section says what numba would otherwise do, and why that is not enough:

1. switching off reference counting;
2. compiling for given types, and calling the result directly;
3. the cache on disk;
4. stopping compiled code;
5. passing a function by its address;
6. passing a named tuple by its address.

A *dispatcher* is what ``numba.njit`` returns. It keeps one compiled version of a function for each list of argument
types, and picks among them at every call. This file imports nothing from Wattbook.
"""

import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, TypeAlias, TypeVar

import llvmlite.binding
import llvmlite.ir
import numba
import numpy as np
from numba import extending
from numba.core import caching, cgutils, compiler, compiler_machinery, errors, ir, untyped_passes
from numba.core.environment import Environment
from numba.core.imputils import impl_ret_borrowed
from numba.core.runtime import rtsys
from numba.core.typing.templates import AttributeTemplate
from numba.experimental.function_type import FunctionModel
from numba.np.unsafe import ndarray as unsafe_arrays

Dispatcher: TypeAlias = numba.core.dispatcher.Dispatcher
Signature: TypeAlias = numba.core.typing.Signature
NumbaType: TypeAlias = numba.types.Type
Options: TypeAlias = dict[str, bool]  # keywords for ``numba.njit``
NamedTupleClass = TypeVar("NamedTupleClass", bound=type)

# What numba raises for Python that it cannot compile.
COMPILE_ERRORS = (errors.NumbaError, errors.UnsupportedBytecodeError, KeyError, NotImplementedError)
# In compiled code, ``to_fixed_tuple(array, n)`` gives the first n values as a tuple. n must be a constant.
to_fixed_tuple = unsafe_arrays.to_fixed_tuple


# 1. Switching off reference counting
#
# Compiled code counts the references to each array that it handles. The engines hand on dozens of arrays for every
# event, so counting would double their time. Code that does not count cannot make arrays.


def reference_counting(is_on: bool) -> Options:
    """The option that switches reference counting on or off. A function without it does as its caller does."""
    return {"_nrt": is_on}


# 2. Compiling for given types, and calling the result directly
#
# A dispatcher works out the types of its arguments at every call. For the engines' records, that takes longer than a
# short run. The *entry point* of a compiled version skips that step, so its caller must pass exactly the right types.


def compile_for(function: Dispatcher, types: Signature | Sequence[NumbaType]) -> Callable:
    """Compile a function for these types, or load it from its cache, and return the entry point."""
    return function.compile(types)


def compile_no_more(function: Dispatcher) -> None:
    """Make a function keep to the versions that it has, so that it has a single type as an argument."""
    function.disable_compile()


def entry_point(function: Dispatcher) -> Callable:
    """The entry point of a function that has one compiled version."""
    (version,) = function.overloads.values()
    return version.entry_point


def return_type(function: Dispatcher) -> NumbaType:
    """The type that the first compiled version of a function returns."""
    return function.nopython_signatures[0].return_type


def with_any_strides(columns: NumbaType) -> NumbaType:
    """The type of a named tuple of arrays, changed so that those of one dimension need not be contiguous."""
    relaxed = [column.copy(layout="A") if column.ndim == 1 else column for column in columns]
    return numba.types.NamedTuple(relaxed, columns.instance_class)


def intercept_new_types(function: Dispatcher, decide: Callable[[Callable, tuple], Callable]) -> None:
    """Let `decide` say what is called when a function gets arguments of types for which it has no code yet.

    It is called as ``decide(load, arguments)``, where ``load()`` does what numba would have done: it loads or
    compiles the code, and returns the entry point.
    """
    load = function._compile_for_args
    function._compile_for_args = lambda *arguments: decide(partial(load, *arguments), arguments)
    # This hook would search every installed package for extensions of numba. Compiling does that by itself.
    function._compilation_chain_init_hook = lambda: None


# 3. The cache on disk
#
# numba's own ``cache=True`` takes its folder from a global setting, fails on a damaged file, and spends half a second
# on setting up and importing things that cached code does not need.

_cache_setting_lock = threading.Lock()


def keep_on_disk(function: Dispatcher, folder: str, on_miss: Callable[[], None]) -> None:
    """Cache a function's compiled versions in a folder. `on_miss` is called before compiling, and may raise to stop it."""
    function._cache = _HealingCache(function.py_func, folder, on_miss)


class _WithoutImports(caching.CompileResultCacheImpl):
    """Saves a kernel so that loading it imports none of numba's own modules.

    numba notes the module of each function that a kernel calls, such as its `sum`, and imports it again for global
    names that compiled code never reads. One of those modules brings in SciPy, which takes a fifth of a second.
    """

    def reduce(self, compiled: Any) -> tuple:
        *rest, environments = super().reduce(compiled)
        return *rest, tuple(map(_without_module, environments))


def _without_module(environment: Environment) -> Environment:
    if not environment.globals["__name__"].startswith("numba."):
        return environment
    bare = Environment(vars(numba))
    bare.consts[:] = environment.consts
    bare.env_name = environment.env_name
    return bare


class _HealingCache(caching.FunctionCache):
    """numba's cache, in a folder of our choice. A damaged file counts as missing, so its kernel is compiled again."""

    _impl_class = _WithoutImports

    def __init__(self, function: Callable, folder: str, on_miss: Callable[[], None]) -> None:
        self._on_miss = on_miss
        with _cache_setting_lock:
            users_folder = numba.config.CACHE_DIR
            numba.config.CACHE_DIR = folder
            try:
                super().__init__(function)
            finally:
                numba.config.CACHE_DIR = users_folder

    def load_overload(self, signature: Signature, context: Any) -> Any:
        # numba's own method first sets up its whole compiler, which takes a third of a second.
        # Code that is compiled already needs only the runtime.
        rtsys.initialize(context)
        try:
            found = self._load_overload(signature, context)
        except Exception:  # unpickling a damaged file can raise almost anything
            self.flush()
            found = None
        if found is None:
            self._on_miss()
        return found


# 4. Stopping compiled code
#
# Compiled code does not see Ctrl-C, and takes global values as constants. So it needs a flag that it reads from memory
# each time, and a user's loops need a look at that flag added to them. The module `stopping` puts these to use.

stop_flag = np.zeros(1, np.uint8)
# Compiled code finds the flag by this name, since a kernel that held its address could not be cached.
_STOP_SYMBOL = "wattbook_stop"
llvmlite.binding.add_symbol(_STOP_SYMBOL, stop_flag.ctypes.data)


@extending.intrinsic
def load_stop_flag(_typing_context: Any) -> tuple[Signature, Callable]:
    """In compiled code, ``load_stop_flag()`` gives the present value of ``stop_flag[0]``."""

    def generate(
        _context: Any, builder: llvmlite.ir.IRBuilder, _signature: Signature, _arguments: tuple
    ) -> Any:
        flag = builder.module.globals.get(_STOP_SYMBOL)
        if flag is None:
            flag = llvmlite.ir.GlobalVariable(builder.module, llvmlite.ir.IntType(8), _STOP_SYMBOL)
        return builder.load_atomic(flag, "monotonic", 1)  # atomic, or the optimiser would read it only once

    return numba.uint8(), generate


def calling_in_every_loop(check: Callable[[], None]) -> type:
    """A `pipeline_class` for ``numba.njit``: the usual compiler, which also calls `check` at the head of every loop."""

    @compiler_machinery.register_pass(mutates_CFG=False, analysis_only=False)
    class CheckInLoops(compiler_machinery.FunctionPass):
        _name = f"wattbook_{check.__name__}_in_loops"

        def __init__(self) -> None:  # numba declares it abstract
            super().__init__()

        def run_pass(self, state: Any) -> bool:
            heads = _loop_heads(state.func_ir.blocks)
            for block in heads:
                _call_first(check, block)
            return bool(heads)

    class Compiler(compiler.CompilerBase):
        def define_pipelines(self) -> list[compiler_machinery.PassManager]:
            passes = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
            passes.add_pass_after(CheckInLoops, untyped_passes.InlineClosureLikes)
            passes.finalize()
            return [passes]

    return Compiler


def _loop_heads(blocks: dict[int, ir.Block]) -> list[ir.Block]:
    """Every loop has a jump to a block that is numbered no higher than the block that the jump comes from."""
    heads: set[int] = set()
    for label, block in blocks.items():
        heads.update(target for target in block.terminator.get_targets() if target <= label)
    return [blocks[label] for label in heads]


def _call_first(function: Callable[[], None], block: ir.Block) -> None:
    """Put a call of a function at the start of a block of numba's intermediate code."""
    callee = block.scope.redefine("$check", block.loc)
    result = block.scope.redefine("$checked", block.loc)
    block.body[:0] = [
        ir.Assign(ir.Global(function.__name__, function, block.loc), callee, block.loc),
        ir.Assign(ir.Expr.call(callee, (), (), block.loc), result, block.loc),
    ]


# 5. Passing a function by its address
#
# numba looks up the address of a function argument at every call from Python. That takes far longer than the event
# engine needs from one tick to the next. So we look it up once, and pass the number.


class Pointer(numba.types.FunctionType):
    """The type of an argument that is given as the `address` of a function. Compiled code calls it like any function."""


extending.register_model(Pointer)(FunctionModel)


@extending.unbox(Pointer)
def _unbox_pointer(kind: Pointer, given: Any, boxing: Any) -> extending.NativeValue:
    function = cgutils.create_struct_proxy(kind)(boxing.context, boxing.builder)
    function.jit_addr = boxing.pyapi.long_as_voidptr(given)
    return extending.NativeValue(function._getvalue())


@cache
def address(function: Dispatcher, signature: Signature) -> int:
    """Where the function's code is, compiled for this signature. The cache keeps that code alive."""
    compiled = function.get_compile_result(signature)
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


# 6. Passing a named tuple by its address
#
# numba copies every field of a tuple for each call. For the state that a policy sees, that is over a hundred words,
# and takes longer than first fit's answer.


def by_reference(named_tuple: NamedTupleClass) -> NamedTupleClass:
    """Let compiled code pass this class by its address. There it can read the fields by name, and do nothing else."""

    @extending.typeof_impl.register(named_tuple)
    def type_of(value: tuple, _context: Any) -> Reference:
        return Reference(numba.types.NamedTuple([numba.typeof(field) for field in value], named_tuple))

    return named_tuple


class Reference(numba.types.Type):
    """The type of the address of a named tuple, whose own type is `target`."""

    def __init__(self, target: NumbaType) -> None:
        self.target = target
        super().__init__(f"&{target}")


@extending.register_model(Reference)
class _ReferenceModel(extending.models.PrimitiveModel):
    """In machine code, a `Reference` is a pointer to the tuple's fields."""

    def __init__(self, manager: Any, kind: Reference) -> None:
        super().__init__(manager, kind, manager.lookup(kind.target).get_value_type().as_pointer())


@extending.unbox(Reference)
def _unbox_reference(kind: Reference, given: Any, boxing: Any) -> extending.NativeValue:
    """The tuple is kept on the stack of the call from Python, which outlasts all the compiled code that gets it."""
    fields = boxing.unbox(kind.target, given)
    on_stack = cgutils.alloca_once_value(boxing.builder, fields.value)
    return extending.NativeValue(on_stack, fields.is_error, fields.cleanup)


@extending.infer_getattr
class _FieldTypes(AttributeTemplate):
    """Tells numba the type of ``reference.name``."""

    key = Reference

    def generic_resolve(self, kind: Reference, name: str) -> NumbaType | None:
        return dict(zip(kind.target.fields, kind.target.types, strict=True)).get(name)


@extending.lower_getattr_generic(Reference)
def _read_field(
    context: Any, builder: llvmlite.ir.IRBuilder, kind: Reference, pointer: Any, name: str
) -> Any:
    """Makes the machine code for ``reference.name``."""
    place = kind.target.fields.index(name)
    field = builder.load(cgutils.gep_inbounds(builder, pointer, 0, place))
    return impl_ret_borrowed(context, builder, kind.target.types[place], field)
