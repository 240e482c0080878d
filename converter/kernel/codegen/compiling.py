"""A function's LLVM module, and its machine code."""

import threading
from typing import Any, NamedTuple

import llvmlite
from llvmlite import binding, ir

from converter.kernel.codegen.emitter import NULL, POINTER, Emitter
from converter.kernel.codegen.memory import read_argument, word_count
from converter.kernel.ir import Region
from converter.kernel.machine import VectorUnit

binding.initialize_native_target()
binding.initialize_native_asmprinter()

# What object code and support.ll expect of each other. Stored code with another number is compiled again.
_CONVENTION = 1

llvm_lock = threading.RLock()


class Processor(NamedTuple):
    triple: str
    name: str
    features: str


def host() -> Processor:
    return Processor(
        binding.get_process_triple(), binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    )


def toolchain() -> str:
    """All that must be the same for object code to be reused."""
    return f"llvmlite {llvmlite.__version__}, {host().name}, convention {_CONVENTION}"


def object_code(body: Region, unit: VectorUnit) -> bytes:
    """An object file that defines `entry(words, pool)`, and `handler(frame)` for XLA."""
    return assemble(_module(body, unit))


def assembly(body: Region, unit: VectorUnit, processor: Processor | None = None) -> str:
    with llvm_lock:
        machine, module = _optimised(_module(body, unit), processor or host())
        return machine.emit_assembly(module)


def assemble(source: str) -> bytes:
    with llvm_lock:
        machine, module = _optimised(source, host())
        return machine.emit_object(module)


def _module(body: Region, unit: VectorUnit) -> str:
    module = ir.Module()
    e = Emitter(module, "entry", [POINTER, POINTER], unit)
    arguments, position = [], 0
    for argument in body.arguments:
        arguments.append(read_argument(e, e.at(e.function.args[0], position), argument.type))
        position += word_count(argument.type)
    e.region(body, arguments)
    e.ret(NULL)
    handler = Emitter(module, "handler", [POINTER], unit)
    handler.ret(handler.external("scopefuse_call_from_xla", POINTER, handler.function.args[0], e.function))
    return str(module)


def _optimised(source: str, processor: Processor) -> tuple[Any, Any]:
    target = binding.Target.from_triple(processor.triple)
    machine = target.create_target_machine(processor.name, processor.features, opt=3, reloc="pic", codemodel="small")
    module = binding.parse_assembly(source, binding.create_context())
    module.triple, module.data_layout = processor.triple, str(machine.target_data)
    module.verify()
    tuning = binding.create_pipeline_tuning_options(speed_level=3)
    # Tiles are unrolled already, and more of it only makes the compiler slow and the registers spill.
    tuning.loop_unrolling = False
    passes = binding.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return machine, module
