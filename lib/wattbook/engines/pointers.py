"""Handing a compiled function to a kernel by its address.

numba looks up the address of a function argument on every call, which takes far longer than the engine needs from one
tick to the next. A `Pointer` is called as numba's own function type is, but the kernel is given the address itself.
This code is compiled into kernels, so an edit here renews the cache of `wattbook.jit`.
"""

from functools import cache
from typing import Any

import numba
from numba.core import cgutils
from numba.experimental.function_type import FunctionModel
from numba.extending import NativeValue, register_model, unbox


class Pointer(numba.types.FunctionType):
    """The type of an argument that is given as the `address` of a function with this signature."""


register_model(Pointer)(FunctionModel)


@unbox(Pointer)
def _unbox(kind: Pointer, given: Any, boxing: Any) -> NativeValue:
    function = cgutils.create_struct_proxy(kind)(boxing.context, boxing.builder)
    function.jit_addr = boxing.pyapi.long_as_voidptr(given)
    return NativeValue(function._getvalue())


@cache
def address(function: Any, signature: Any) -> int:
    """Where the function's code is, compiled for this signature. The cache keeps that code alive."""
    compiled = function.get_compile_result(signature)
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
