/* The kernels' dialect, in OpenCL C. */
#pragma OPENCL FP_CONTRACT OFF
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
typedef long i64;
typedef ulong u64;
typedef uint u32;

#define LS_FN static inline __attribute__((always_inline))
#define LS_GLOBAL __global
/* Intel's CPU driver vectorises sums of floats, which reorders them, whatever the options say. */
#define LS_IN_ORDER _Pragma("clang loop vectorize(disable)")
#define KERNEL(name, threads) \
    __kernel __attribute__((reqd_work_group_size(threads, 1, 1))) void name
#define IN(type) __global const type *restrict
#define SHARED __local
#define LOCAL __local
#define ALIGNED(bytes) __attribute__((aligned(bytes)))
#define THREAD ((int)get_local_id(0))
#define GROUP ((i64)get_group_id(0))
#define N_GROUPS ((i64)get_num_groups(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define SHARED_ARENA(name) __local Pair name[ARENA_BYTES / 16]

LS_FN u64 ls_bits(double x) { return as_ulong(x); }
LS_FN double ls_from_bits(u64 bits) { return as_double(bits); }
LS_FN u32 float_bits(float x) { return as_uint(x); }
LS_FN u32 add_shared(__local u32 *to, u32 x) { return atomic_add(to, x); }
LS_FN i64 add_global(__global i64 *to, i64 x) { return atom_add(to, x); }
LS_FN int count_global(__global int *to, int x) { return atomic_add(to, x); }
LS_FN void lower_global(__global u32 *to, u32 x) { atomic_min(to, x); }
