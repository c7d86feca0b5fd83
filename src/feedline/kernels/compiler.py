"""numba's compiler, without the work that kernels do not need, since a first run waits for all of it.

numba wraps every function for Python and makes machine code of it, and does so again for each constant that it is
called with. Here a callee gets machine code only as a part of the kernel that calls it.
"""

import gc
import inspect
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from numba.core import compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.extending import intrinsic

NOTICE = "feedline is compiling the kernels that this job needs. Later runs start at once."

# These serve what kernels do without: closures, `with`, `raise`, literals, inlining and expressions on whole arrays.
_SKIPPED = {
    "InlineClosureLikes",
    "MakeFunctionToJitFunction",
    "WithLifting",
    "RewriteDynamicRaises",
    "FindLiterallyCalls",
    "LiteralUnroll",
    "LiteralPropagationSubPipelinePass",
    "InlineInlinables",
    "InlineOverloads",
    "NopythonRewrites",
    "NoPythonSupportedFeatureValidation",
}


class Compiler(compiler.Compiler):  # type: ignore[misc]
    """Compiles a function that Python calls."""

    def define_pipelines(self) -> list[Any]:
        if self.state.library is None:
            self.state.library = _KernelCode(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
            self.state.library.enable_object_caching()
        passes = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.passes = [each for each in passes.passes if each[0].__name__ not in _SKIPPED]
        passes.finalize()
        return [passes]

    def compile_extra(self, func: Callable[..., Any]) -> Any:
        _say_so()
        collecting = gc.isenabled()
        gc.disable()  # compiling makes many objects that stay, and collections would go through them again and again
        try:
            return super().compile_extra(func)
        finally:
            if collecting:
                gc.enable()


@cache
def _say_so() -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print(NOTICE, file=sys.stderr)


def callee(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    """`function` for other kernels to call. It is translated once for each list of types, whatever the constants."""

    @cache
    def translated(types: tuple[Any, ...]) -> Any:
        flags = cpu_target.options.parse_as_flags(compiler.Flags(), {"nopython": True, **options})
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        contexts = cpu_target.typing_context, cpu_target.target_context
        code = _CalleeCode(contexts[1].codegen(), function.__qualname__)
        return compiler.compile_extra(*contexts, function, types, None, flags, {}, code, Compiler)

    def typed(typing: Any, *types: Any) -> Any:
        result = translated(types)

        def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            context.add_linking_libs([result.library])
            return context.call_internal(builder, result.fndesc, signature, values)

        return result.signature, call

    own = inspect.signature(function).parameters.values()
    first = inspect.Parameter("typing", inspect.Parameter.POSITIONAL_ONLY)
    vars(typed)["__signature__"] = inspect.Signature([first, *own])
    typed.__name__ = typed.__qualname__ = function.__name__
    return intrinsic(typed)


class _KernelCode(JITCodeLibrary):  # type: ignore[misc]
    def add_ir_module(self, module: Any) -> None:
        """The wrapper for Python is long, and runs only once a call, so it is not optimised."""
        for function in module.functions:
            if not function.is_declaration and function.name.startswith("_ZN7cpython"):
                function.attributes.add("noinline")
                function.attributes.add("optnone")
        super().add_ir_module(module)


class _CalleeCode(JITCodeLibrary):  # type: ignore[misc]
    """It is still optimised alone, as some loops are vectorised only after that."""

    def _finalize_final_module(self) -> None:
        self._finalized = True
