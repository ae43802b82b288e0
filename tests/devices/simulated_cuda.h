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
static void *scheduler[5], *fibres[1024][5];
static char stacks[1024][1 << 15];
static std::function<void()> body;
static int n_fibres, at_barrier;

// `swapcontext` makes a system call each time, so it only starts a fibre, and these switch them.
[[gnu::noinline]] static void resume(void **place) { __builtin_longjmp(place, 1); }
[[gnu::noinline]] static void switch_over(void **from, void **to) {
    if (!__builtin_setjmp(from)) resume(to);
}

static void serve_launches() {
    for (;; body()) switch_over(fibres[threadIdx.x], scheduler);
}

[[gnu::noinline]] static void start_fibre() {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stacks[n_fibres], 0, sizeof stacks[0]};
    makecontext(&context, serve_launches, 0);
    threadIdx.x = n_fibres++;
    if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

template <class T> static T atomicAdd(T *to, T x) { return (*to += x) - x; }
template <class T> static void atomicMin(T *to, T x) { *to = std::min(*to, x); }

static void __syncthreads() {
    at_barrier++;
    switch_over(fibres[threadIdx.x], scheduler);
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
    while (n_fibres < threads) start_fibre();
    gridDim.x = blocks;
    for (blockIdx.x = blocks; blockIdx.x--;) {
        do {
            at_barrier = 0;
            for (threadIdx.x = threads; threadIdx.x--;) switch_over(scheduler, fibres[threadIdx.x]);
        } while (at_barrier == threads);
        if (at_barrier) {
            n_fibres = 0;  // Those that still wait cannot serve another launch.
            return false;
        }
    }
    return true;
}
