"""Turn a kernel into machine code. Only a cache miss imports this module, and with it Numba.

Numba would optimise and assemble every helper on its own. Here it only translates them, and LLVM
sees each kernel once, whole, and for our target.
"""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterator
from typing import Any

import llvmlite.binding as llvm
import numba
from numba.core import codegen, compiler, errors, ir_utils, ssa, typed_passes, types, untyped_passes
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass
from numba.core.registry import cpu_target
from numba.core.typing import templates
from numba.extending import typeof_impl

from fastml._runtime import entry, lowering, target
from fastml._runtime.kernel import DEBUG, Entry, Helper, Operation
from fastml._runtime.kinds import TupleKind


class _UnoptimisedLibrary(codegen.JITCodeLibrary):
    """Links LLVM modules, and leaves out each step that would make machine code."""

    def _skip(self, *_: Any) -> None:
        pass

    _optimize_functions = _optimize_final_module = _finalize_final_module = _skip

    def finalize(self) -> None:
        super().finalize()
        self._finalized = True


@register_pass(mutates_CFG=True, analysis_only=False)
class _ToSsa(FunctionPass):
    """Numba's own pass also works out lifetimes, which are needed only once, for lowering."""

    _name = "fastml_ssa"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        state.func_ir = ssa.reconstruct_ssa(state.func_ir)
        state.func_ir._definitions = ir_utils.build_definitions(state.func_ir.blocks)
        return True


@register_pass(mutates_CFG=True, analysis_only=False)
class _FromSsa(typed_passes.PreLowerStripPhis):
    _name = "fastml_strip_phis"

    def run_pass(self, state: Any) -> bool:
        state.func_ir = self._strip_phi_nodes(state.func_ir)
        state.func_ir._definitions = ir_utils.build_definitions(state.func_ir.blocks)
        return True


class _PlainLoops(compiler.CompilerBase):
    """Leaves out the passes for closures, contexts, literals and arrays, which kernels lack."""

    def define_pipelines(self) -> list:
        manager = PassManager("plain loops")
        for step in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            untyped_passes.RewriteDynamicRaises,
            _ToSsa,
            typed_passes.NopythonTypeInference,
            _FromSsa,
            typed_passes.IRLegalization,
            typed_passes.AnnotateTypes,
            typed_passes.NativeLowering,
            typed_passes.NoPythonBackend,
        ):
            manager.add_pass(step)
        manager.finalize()
        return [manager]


@functools.cache
def _translate(function: Callable, arguments: tuple, inline: bool) -> Any:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.no_rewrites = True
    flags.error_model, flags.boundscheck, flags.forceinline = "numpy", DEBUG, inline
    typing, context = cpu_target.typing_context, cpu_target.target_context
    library = _UnoptimisedLibrary(context.codegen(), function.__qualname__)
    result = compiler.compile_extra(
        typing, context, function, arguments, None, flags, {}, library, _PlainLoops
    )
    if not inline:
        library.get_function(result.fndesc.llvm_func_name).add_function_attribute("noinline")
    return result


def _define_call(helper: Helper, *arguments: Any) -> tuple[Any, Callable]:
    result = _translate(helper.function, tuple(map(types.unliteral, arguments)), helper.inline)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        context.add_linking_libs([result.library])
        return context.call_internal(builder, result.fndesc, signature, values)

    return result.signature, emit


@functools.cache
def _template(helper: Helper) -> Any:
    if isinstance(helper, Operation):
        return lowering.template(helper, lowering.OPERATIONS[helper.function.__name__])
    return lowering.template(helper, functools.partial(_define_call, helper))


@typeof_impl.register(Helper)
def _type_of_helper(helper: Helper, _: Any) -> Any:
    return types.Function(_template(helper))


@templates.infer_getattr
class _Methods(templates.AttributeTemplate):
    """Lets a kernel call the methods of a NamedTuple; its class picks them at compile time."""

    key = types.BaseNamedTuple

    def generic_resolve(self, owner: Any, name: str) -> Any:
        method = getattr(owner.instance_class, name, None)
        return types.BoundFunction(_template(method), owner) if isinstance(method, Helper) else None


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """Python's collector would spend a tenth of the time on walking Numba's objects."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@global_compiler_lock
@_without_collection()
def optimised_module(function: Callable, kind: TupleKind, name: str) -> Any:
    """Return an LLVM module whose one public symbol is the kernel's entry."""
    body = _translate(function, entry.argument_types(kind), True)
    module = llvm.parse_assembly(str(entry.build(body, kind, name)))
    module.link_in(body.library._get_module_for_linking(), preserve=True)
    for symbol in (*module.functions, *module.global_variables):
        if symbol.name != name and not symbol.is_declaration:
            symbol.linkage = "internal"
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_unrolling = False  # hot loops are unrolled by hand; the rest only cost compile time
    passes = llvm.create_pass_builder(target.current().machine(), tuning)
    passes.getModulePassManager().run(module, passes)
    return module


def compile_object(function: Callable, kind: TupleKind, name: str) -> tuple[list[str], bytes]:
    """Return the outside symbols that a kernel needs, and its object code."""
    try:
        module = optimised_module(function, kind, name)
    except errors.NumbaRuntimeError:  # it allocates
        return ["NRT_Allocate"], b""
    symbols = (*module.functions, *module.global_variables)
    needed = [s.name for s in symbols if s.is_declaration and not s.name.startswith("llvm.")]
    return needed, target.current().machine().emit_object(module)


def jit(function: Callable, kind: TupleKind) -> Entry:
    """Compile a kernel the ordinary way, in which it can raise and allocate."""
    dispatcher = numba.njit(function, nogil=True, error_model="numpy", boundscheck=DEBUG)
    compiled = dispatcher.compile(entry.argument_types(kind))
    return lambda args: compiled(*args) or 0
