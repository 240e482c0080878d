"""A function's LLVM module, and its machine code."""

import io
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import llvmlite
from llvmlite import binding

from converter.kernel.codegen.emitter import NULL, POINTER, Emitter, Module
from converter.kernel.codegen.handler import define_handler
from converter.kernel.codegen.memory import read_argument, word_count
from converter.kernel.ir import Clause
from converter.kernel.machine import VectorUnit

binding.initialize_native_target()
binding.initialize_native_asmprinter()

# What object code and support.ll expect of each other. Stored code with another number is compiled again.
_CONVENTION = 2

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


def object_code(body: Clause, unit: VectorUnit) -> bytes:
    """Object files that define `entry(words, pool)`, and `handler(frame)` for XLA. Each follows its length."""
    callees = dict.fromkeys(each.attributes["callee"] for each in body.walk() if each.name == "call")
    files = [assemble(_module(body, unit, host())), *(callee.object_file for callee in callees)]
    return b"".join(len(file).to_bytes(8) + file for file in files)


def object_files(code: bytes) -> Iterator[bytes]:
    stream = io.BytesIO(code)
    while length := stream.read(8):
        yield stream.read(int.from_bytes(length))


def shared_object_file(body: Clause, unit: VectorUnit, symbol: str) -> bytes:
    return assemble(str(_function(body, unit, symbol, host()).module))


def assembly(body: Clause, unit: VectorUnit, processor: Processor | None = None) -> str:
    with llvm_lock:
        machine, module = _optimised(_module(body, unit, processor or host()), processor or host())
        return machine.emit_assembly(module)


def assemble(source: str) -> bytes:
    with llvm_lock:
        machine, module = _optimised(source, host())
        return machine.emit_object(module)


def _module(body: Clause, unit: VectorUnit, processor: Processor) -> str:
    entry = _function(body, unit, "entry", processor)
    define_handler(entry, [argument.type for argument in body.arguments])
    return str(entry.module)


def _function(body: Clause, unit: VectorUnit, name: str, processor: Processor) -> Emitter:
    e = Emitter(Module(processor.features), name, [POINTER, POINTER], unit)
    arguments, position = [], 0
    for argument in body.arguments:
        arguments.append(read_argument(e, e.at(e.function.args[0], position), argument.type))
        position += word_count(argument.type)
    e.clause(body, arguments)
    e.ret(NULL)
    return e


def _optimised(source: str, processor: Processor) -> tuple[Any, Any]:
    target = binding.Target.from_triple(processor.triple)
    machine = target.create_target_machine(processor.name, processor.features, opt=3, reloc="pic", codemodel="small")
    module = binding.parse_assembly(source, binding.create_context())
    module.triple, module.data_layout = processor.triple, str(machine.target_data)
    module.verify()
    tuning = binding.create_pipeline_tuning_options(speed_level=2)
    # Tiles are unrolled already, and more of it only makes the compiler slow and the registers spill.
    tuning.loop_unrolling = False
    passes = binding.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return machine, module
