"""Declarations of the primitives in intrinsics.h."""

from libc.stdint cimport int64_t, uint64_t


cdef extern from "intrinsics.h" nogil:
    int get_current_cpu()
    void migrate_from_cpu(int cpu)
    void spin_pause()
    int64_t atomic_load_i64(int64_t* address)
    void atomic_store_i64(int64_t* address, int64_t value)
    int64_t atomic_add_fetch_i64(int64_t* address, int64_t value)
    bint atomic_compare_exchange_i64(int64_t* address, int64_t expected, int64_t value)

    void prefetch "__builtin_prefetch"(const void* address)
    void prefetch_for_write(const void* address, size_t n_bytes)
    int count_trailing_zeros "__builtin_ctzll"(uint64_t bits)
    int count_leading_zeros "__builtin_clzll"(uint64_t bits)
    int count_set_bits "__builtin_popcountll"(uint64_t bits)

    ctypedef int64_t i64x2
    ctypedef int64_t i64x4

    enum: VECTOR_BYTES
    ctypedef int64_t byte_vector
    ctypedef uint64_t word_vector
    byte_vector broadcast_byte(int value)
    byte_vector compare_greater_i8(byte_vector a, byte_vector b)
    byte_vector compare_equal_i8(byte_vector a, byte_vector b)
    byte_vector lookup16(byte_vector table, byte_vector index)
    uint64_t extract_sign_mask(byte_vector bytes)

    enum: F64_LANES
    ctypedef double f64v
    ctypedef int64_t i64v
    i64v compare_less_equal_f64(f64v a, f64v b)
    i64v compare_equal_f64(f64v a, f64v b)
    f64v mask_lanes_f64(i64v mask, f64v value)
    i64v compute_prefix_sum(i64v x)
    i64v broadcast_last_lane(i64v x)
    ctypedef int i32x8
    i32x8 permute_i32x8(i32x8 values, i32x8 index)
    ctypedef float f32x8
    f32x8 zero_negative_lanes(f32x8 x)

    enum: F32_LANES
    enum: HAS_FAST_PERMUTE
    ctypedef int i32v
    ctypedef int i16v
    i32v get_i32_lane_indices()
    i16v get_i16_lane_indices()
    i32v compare_greater_f32(i32v a, i32v b)
    i32v compare_equal_f32(i32v a, i32v b)
    i32v permute_i32 "permute_lanes"(i32v low, i32v high, i32v index)
    i16v permute_i16 "permute_lanes"(i16v low, i16v high, i16v index)
