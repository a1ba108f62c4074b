# Compiler extensions for the kernels.

from libc.stdint cimport uint64_t

cdef extern from *:
    """
    #if defined(__x86_64__) && defined(__GLIBC__) && __GNUC__ >= 12
    #define MULTIVERSIONED \\
        __attribute__((flatten, target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
    #else
    #define MULTIVERSIONED
    #endif

    #if !defined(__GNUC__)
    static int __builtin_ctzll(unsigned long long bits) {
        return bits & 1 ? 0 : 1 + __builtin_ctzll(bits >> 1);
    }
    static int __builtin_popcountll(unsigned long long bits) {
        return bits ? 1 + __builtin_popcountll(bits & (bits - 1)) : 0;
    }
    #endif
    """
    # A function with this return type is compiled for AVX-512, AVX2 and the baseline, with its
    # callees inlined, and the loader selects one version. Vectorization does not reorder
    # floating-point operations, so all versions have equal results.
    ctypedef void multiversioned_void "MULTIVERSIONED void"

    int count_trailing_zeros "__builtin_ctzll"(uint64_t bits) noexcept nogil  # `bits` is not 0
    int count_set_bits "__builtin_popcountll"(uint64_t bits) noexcept nogil

cdef enum:
    CACHE_LINE_BYTES = 64

cdef inline void* align_pointer(void* pointer) noexcept nogil:
    # Round up to a cache line, since a vector load that spans two lines takes twice as long.
    return <char*>pointer + (-<size_t>pointer & (CACHE_LINE_BYTES - 1))
