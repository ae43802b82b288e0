/* The kernels' dialect, in CUDA. */
typedef long long i64;
typedef unsigned long long u64;
typedef unsigned int u32;

#define LS_FN static __device__ __forceinline__
#define LS_GLOBAL
#define LS_IN_ORDER
#define KERNEL(name, threads) \
    extern "C" __global__ void __launch_bounds__(threads, GROUPS_OF_##threads) name
/* So many groups must fit a multiprocessor at once, which limits a thread's registers. */
#define GROUPS_OF_THREADS 0
#define GROUPS_OF_SEARCH_THREADS 8
#define GROUPS_OF_SHAPED (1024 / SHAPED)
#define IN(type) const type *__restrict__
#define SHARED __shared__
#define LOCAL /* the address space of a pointer to shared memory */
#define ALIGNED(bytes) __align__(bytes)
#define THREAD ((int)threadIdx.x)
#define GROUP ((i64)blockIdx.x)
#define N_GROUPS ((i64)gridDim.x)
#define BARRIER() __syncthreads()
#define WARP 32 /* threads that can read one another's registers */
/* ARENA_BYTES of shared memory. More than 48 KiB must be asked for at the launch. */
#ifndef SHARED_ARENA
#define SHARED_ARENA(name) extern __shared__ Pair name[]
#endif

LS_FN u64 ls_bits(double x) { return (u64)__double_as_longlong(x); }
LS_FN double ls_from_bits(u64 bits) { return __longlong_as_double((i64)bits); }
LS_FN u32 float_bits(float x) { return __float_as_uint(x); }
LS_FN u32 add_shared(u32 *to, u32 x) { return atomicAdd(to, x); }
LS_FN i64 add_global(i64 *to, i64 x) { return (i64)atomicAdd((u64 *)to, (u64)x); }
LS_FN int count_global(int *to, int x) { return atomicAdd(to, x); }
LS_FN i64 from_earlier(i64 x, int gap) { return __shfl_up_sync(0xFFFFFFFFu, x, gap); }
LS_FN void lower_global(u32 *to, u32 x) { atomicMin(to, x); }
