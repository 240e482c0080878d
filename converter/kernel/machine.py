"""What kernels are shaped for: the host's vector registers."""

from typing import NamedTuple

from numpy._core._multiarray_umath import __cpu_features__


class VectorUnit(NamedTuple):
    name: str
    lanes: int
    """Elements of float32 in one register."""
    registers: int

    def accumulator(self, itemsize: int = 4) -> tuple[int, int]:
        """The shape of the tile that a matrix product should keep in registers, leaving some for its operands."""
        rows, vectors = (4, 3) if self.registers == 16 else (8, 3)
        return rows, vectors * self.lanes * 4 // itemsize


AVX512 = VectorUnit("avx512", 16, 32)
AVX2 = VectorUnit("avx2", 8, 16)
NEON = VectorUnit("neon", 4, 32)
BASELINE = VectorUnit("baseline", 4, 16)


def host_unit() -> VectorUnit:
    """Asks NumPy, so that kernels can be built and printed without llvmlite."""
    if __cpu_features__.get("AVX512_SKX"):
        return AVX512
    if __cpu_features__.get("AVX2") and __cpu_features__.get("FMA3"):
        return AVX2
    return NEON if __cpu_features__.get("ASIMD") else BASELINE
