"""Handing a large named tuple from one compiled function to another by its address.

numba copies every field of a tuple for each call. For the state that a policy sees, that is over a hundred words, and
takes longer than first fit's answer. This code is compiled into kernels, so an edit here renews the cache of `wattbook.jit`.
"""

from typing import Any, TypeVar

import numba
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr_generic,
    models,
    register_model,
    typeof_impl,
    unbox,
)

T = TypeVar("T", bound=type)


def by_reference(named_tuple: T) -> T:
    """Let compiled code pass this class by its address. There it can read the fields by name, and do nothing else."""

    @typeof_impl.register(named_tuple)
    def type_of(value: tuple, _context: Any) -> Reference:
        return Reference(numba.types.NamedTuple([numba.typeof(field) for field in value], named_tuple))

    return named_tuple


class Reference(numba.types.Type):
    """The type of the address of a named tuple, whose own type is `target`."""

    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"&{target}")


@register_model(Reference)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Reference) -> None:
        super().__init__(manager, kind, manager.lookup(kind.target).get_value_type().as_pointer())


@unbox(Reference)
def _unbox(kind: Reference, given: Any, boxing: Any) -> NativeValue:
    """The tuple is kept on the stack of the call from Python, which outlasts all the compiled code that gets it."""
    fields = boxing.unbox(kind.target, given)
    address = cgutils.alloca_once_value(boxing.builder, fields.value)
    return NativeValue(address, fields.is_error, fields.cleanup)


@infer_getattr
class _Fields(AttributeTemplate):
    key = Reference

    def generic_resolve(self, kind: Reference, name: str) -> Any:
        return dict(zip(kind.target.fields, kind.target.types, strict=True)).get(name)


@lower_getattr_generic(Reference)
def _read_field(context: Any, builder: Any, kind: Reference, address: Any, name: str) -> Any:
    place = kind.target.fields.index(name)
    field = builder.load(cgutils.gep_inbounds(builder, address, 0, place))
    return impl_ret_borrowed(context, builder, kind.target.types[place], field)
