"""IREE loads code for any processor of the same architecture, and dies at the first instruction that this one lacks."""

import re

OTHER_PROCESSOR = re.compile(r"it was compiled for a processor with [\w.-]+, which this one lacks")
_FAILED_PRECONDITION = 9


def with_processor_guard(module: str, device: str) -> str:
    """Puts an initialiser first that asks for each instruction set in `device`, IREE's description of the target.

    Any program that loads the code runs it. IREE's runtime knows only the vector extensions, and the rest pass.
    """
    lines = [
        "util.initializer {",
        "%first = arith.constant 0 : index",
        "%device = hal.devices.get %first : !hal.device",
        "%fine = arith.constant 0 : i32",
        f"%lacking = arith.constant {_FAILED_PRECONDITION} : i32",
    ]
    listed = re.search(r'cpu_features = "(.*?)"', device)
    for n, feature in enumerate(re.findall(r"\+([\w.-]+)", listed[1] if listed else "")):
        query = f'hal.device.query<%device : !hal.device> key("hal.cpu" :: "{feature}")'
        lines += [
            f"%known{n}, %has{n} = {query} : i1, i1 = true",
            f"%status{n} = arith.select %has{n}, %fine, %lacking : i32",
            f'util.status.check_ok %status{n}, "it was compiled for a processor with {feature}, which this one lacks"',
        ]
    guard = "\n".join([*lines, "util.return", "}"])
    return re.sub(
        r'^(module|"builtin.module").*\{\n', lambda start: f"{start[0]}{guard}\n", module, count=1, flags=re.M
    )
