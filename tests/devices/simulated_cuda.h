// Just enough of CUDA for a C++ compiler to run the kernels, with a fibre for each thread.
#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <ucontext.h>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads, groups)
#define __shared__ static
#define SHARED_ARENA(name) static Pair name[ARENA_BYTES / 16]
#define __align__(bytes) alignas(bytes)
#define __double_as_longlong std::bit_cast<long long>
#define __longlong_as_double std::bit_cast<double>
#define __float_as_uint std::bit_cast<unsigned>

static struct { unsigned x; } threadIdx, blockIdx, gridDim;
static ucontext_t scheduler, fibres[1024];
static char stacks[1024][1 << 15];
static std::function<void()> body;
static int at_barrier;

template <class T> static T atomicAdd(T *to, T x) { return (*to += x) - x; }
template <class T> static void atomicMin(T *to, T x) { *to = std::min(*to, x); }

static void __syncthreads() {
    at_barrier++;
    swapcontext(&fibres[threadIdx.x], &scheduler);
}

// The kernels shuffle only where every thread of the block does, so barriers can order it.
static long long __shfl_up_sync(unsigned, long long x, unsigned gap) {
    static long long registers[1024];
    registers[threadIdx.x] = x;
    __syncthreads();
    x = registers[threadIdx.x - (threadIdx.x % 32 < gap ? 0 : gap)];
    __syncthreads();
    return x;
}

// False if only some threads of a block reach a barrier. Blocks and threads run last to first,
// which is not the order of the SYCL CPU device.
template <class... Parameters>
static bool launch(void (*kernel)(Parameters...), int blocks, int threads, void **arguments) {
    body = [=] {
        void **next = arguments;
        std::apply(kernel, std::tuple<Parameters...>{*(Parameters *)*next++...});
    };
    gridDim.x = blocks;
    for (blockIdx.x = blocks; blockIdx.x--;) {
        for (int thread = 0; thread < threads; thread++) {
            if (!fibres[thread].uc_link) getcontext(&fibres[thread]);
            fibres[thread].uc_stack = {stacks[thread], 0, sizeof stacks[thread]};
            fibres[thread].uc_link = &scheduler;
            makecontext(&fibres[thread], [] { body(); }, 0);
        }
        do {
            at_barrier = 0;
            for (threadIdx.x = threads; threadIdx.x--;)
                swapcontext(&scheduler, &fibres[threadIdx.x]);
        } while (at_barrier == threads);
        if (at_barrier) return false;
    }
    return true;
}
