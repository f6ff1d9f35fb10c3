"""Runtime detection of the CPU's instruction sets."""

cdef extern from "intrinsics.h":
    bint HAS_AVX2
    bint HAS_AVX512


def get_supported_isas():
    """Return the instruction sets that this CPU supports, slowest first."""
    is_supported = {"baseline": True, "avx2": HAS_AVX2, "avx512": HAS_AVX512}
    return [isa for isa in is_supported if is_supported[isa]]
