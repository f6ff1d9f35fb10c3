/* Primitives that Cython cannot express: CPU feature detection, atomics and portable SIMD types. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#if defined(__x86_64__)
#define HAS_AVX2 (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2"))
#define HAS_AVX512 \
    (HAS_AVX2 && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") && \
     __builtin_cpu_supports("avx512vl"))
#define spin_pause() __builtin_ia32_pause()
#else
#define HAS_AVX2 0
#define HAS_AVX512 0
#define spin_pause() __asm__ volatile("yield")
#endif

/* Linux may wake a thread on the waking thread's core and keep both there for a second while another core is
   idle. `migrate_from_cpu` moves the calling thread off `cpu`, then restores its affinity mask. */
#if defined(__linux__)
#include <sched.h>
#define get_current_cpu() sched_getcpu()
static inline void migrate_from_cpu(int cpu) {
    cpu_set_t allowed, others;
    if (cpu != sched_getcpu() || sched_getaffinity(0, sizeof allowed, &allowed)) return;
    others = allowed;
    CPU_CLR(cpu, &others);
    if (!sched_setaffinity(0, sizeof others, &others)) sched_setaffinity(0, sizeof allowed, &allowed);
}
#else
#define get_current_cpu() 0
#define migrate_from_cpu(cpu)
#endif

/* Acquire exclusive ownership of the cache lines ahead of time; otherwise each store stalls on it in turn. */
static inline void prefetch_for_write(const void* address, size_t n_bytes) {
    for (size_t offset = 0; offset < n_bytes; offset += 64)
        __builtin_prefetch((const char*)address + offset, 1);
}

#define atomic_load_i64(address) __atomic_load_n(address, __ATOMIC_SEQ_CST)
#define atomic_store_i64(address, value) __atomic_store_n(address, value, __ATOMIC_SEQ_CST)
#define atomic_add_fetch_i64(address, value) __atomic_add_fetch(address, value, __ATOMIC_SEQ_CST)
#define atomic_compare_exchange_i64(address, expected, value) \
    __sync_bool_compare_and_swap(address, expected, value)

/* Kernels specialise by passing constants to inline functions, which only works if they are inlined. */
#undef CYTHON_INLINE
#define CYTHON_INLINE inline __attribute__((always_inline))

/* Vectors may be unaligned. Cython declares each as a scalar and emits the operators unchanged. */
#define VECTOR(name, type, bytes) typedef type name __attribute__((vector_size(bytes), aligned(1)))
VECTOR(i64x2, int64_t, 16);
VECTOR(i64x4, int64_t, 32);

/* The widest vector of the target instruction set, as bytes and as 64-bit words. For each index < 16,
   `lookup16` selects a byte from the same 16-byte lane of `table`. */
#if defined(__AVX512BW__)
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
VECTOR(byte_vector, int8_t, VECTOR_BYTES);
VECTOR(word_vector, uint64_t, VECTOR_BYTES);
#define broadcast_byte(value) ((byte_vector){0} + (int8_t)(value))
#define compare_greater_i8(a, b) ((byte_vector)((a) > (b)))
#define compare_equal_i8(a, b) ((byte_vector)((a) == (b)))
static inline byte_vector lookup16(byte_vector table, byte_vector index) {
    byte_vector result;
#if defined(__AVX2__)
    __asm__("vpshufb %2, %1, %0" : "=v"(result) : "v"(table), "v"(index));
#elif defined(__aarch64__)
    __asm__("tbl %0.16b, {%1.16b}, %2.16b" : "=w"(result) : "w"(table), "w"(index));
#else
    for (int lane = 0; lane < VECTOR_BYTES; lane++) result[lane] = table[index[lane]];
#endif
    return result;
}

/* Return a mask in which bit i is the sign bit of byte i. */
static inline uint64_t extract_sign_mask(byte_vector bytes) {
    uint64_t bits = 0;
#if defined(__AVX512BW__)
    __asm__("vpmovb2m %1, %0" : "=k"(bits) : "v"(bytes));
#elif defined(__AVX2__)
    __asm__("vpmovmskb %1, %k0" : "=r"(bits) : "x"(bytes));
#else
    for (int word = 0; word < 2; word++)
        bits |= (((word_vector)bytes)[word] & 0x8080808080808080) * 0x0002040810204081 >> 56 << 8 * word;
#endif
    return bits;
}

/* Native-width doubles. Comparisons set a lane to all ones or all zeros; either operand may be a scalar. */
#define F64_LANES (VECTOR_BYTES / 8)
VECTOR(f64v, double, VECTOR_BYTES);
VECTOR(i64v, int64_t, VECTOR_BYTES);
#define compare_less_equal_f64(a, b) ((i64v)((a) <= (b)))
#define compare_equal_f64(a, b) ((i64v)((a) == (b)))
#define mask_lanes_f64(mask, value) ((f64v)((mask) & (i64v)((value) - (f64v){0})))
/* Inclusive prefix sum over the lanes, and broadcast of the last lane. */
#if defined(__clang__)
#define shuffle_lanes(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define shuffle_lanes(a, b, ...) __builtin_shuffle(a, b, (i64v){__VA_ARGS__})
#endif
static inline i64v compute_prefix_sum(i64v x) {
    const i64v zero = {0};
#if VECTOR_BYTES == 64
    x += shuffle_lanes(zero, x, 7, 8, 9, 10, 11, 12, 13, 14);
    x += shuffle_lanes(zero, x, 6, 7, 8, 9, 10, 11, 12, 13);
    return x + shuffle_lanes(zero, x, 4, 5, 6, 7, 8, 9, 10, 11);
#define broadcast_last_lane(x) shuffle_lanes(x, x, 7, 7, 7, 7, 7, 7, 7, 7)
#elif VECTOR_BYTES == 32
    x += shuffle_lanes(zero, x, 0, 4, 2, 6);
    return x + shuffle_lanes(zero, x, 0, 1, 5, 5);
#define broadcast_last_lane(x) shuffle_lanes(x, x, 3, 3, 3, 3)
#else
    return x + shuffle_lanes(zero, x, 0, 2);
#define broadcast_last_lane(x) shuffle_lanes(x, x, 1, 1)
#endif
}
VECTOR(f32x8, float, 32);
VECTOR(i32x8, int32_t, 32);
#if defined(__AVX2__)
#define permute_i32x8(values, index) ((i32x8)__builtin_ia32_permvarsi256(values, index))
#else
#define permute_i32x8(values, index) \
    ({ i32x8 result; for (int lane = 0; lane < 8; lane++) result[lane] = (values)[(index)[lane]]; result; })
#endif
/* max(x, 0) via the sign bit, because GCC scalarises comparisons of vectors wider than the native width. */
#define zero_negative_lanes(x) ((f32x8)((i32x8)(x) & ~((i32x8)(x) >> 31)))

/* Native-width floats, 32-bit integers and 16-bit integers. */
#define F32_LANES (VECTOR_BYTES / 4)
VECTOR(f32v, float, VECTOR_BYTES);
VECTOR(i32v, int32_t, VECTOR_BYTES);
VECTOR(i16v, int16_t, VECTOR_BYTES);
static const int16_t LANE_INDICES[32] = {0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15,
                                         16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31};
#define get_i16_lane_indices() (*(const i16v*)LANE_INDICES)
#define get_i32_lane_indices() ((i32v)get_i16_lane_indices() >> 17)
#define compare_greater_f32(a, b) ((i32v)((f32v)(a) > (f32v)(b)))
#define compare_equal_f32(a, b) ((i32v)((f32v)(a) == (f32v)(b)))
/* Select lanes from the concatenation of `low` and `high`. Indices wrap modulo its length. */
#if defined(__clang__)
#define permute_lanes(low, high, index) \
    ({ __typeof__((low) + 0) both[2] = {low, high}, lanes = index; \
       const int n = sizeof lanes / sizeof lanes[0]; \
       for (int i = 0; i < n; i++) lanes[i] = both[(lanes[i] & n) != 0][lanes[i] & (n - 1)]; lanes; })
#define HAS_FAST_PERMUTE 0
#else
#define permute_lanes(low, high, index) __builtin_shuffle(low, high, index)
#define HAS_FAST_PERMUTE (VECTOR_BYTES > 16)
#endif
