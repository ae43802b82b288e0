from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

ctypedef fused Code:
    uint8_t
    uint16_t
    uint32_t


cdef extern from "intrinsics.h" nogil:
    ctypedef struct Pair:
        int32_t grad, hess

    ctypedef struct Cell:
        int64_t grad, hess

    ctypedef struct WidePair:
        pass

    WidePair ls_widen(const Pair* pair)
    void ls_add(Cell* cell, WidePair pair)
    enum: LS_COUNTS_QUICKLY
    void ls_cell_offsets(const void* codes, int size, const uint16_t* firsts, uint16_t words,
                         uint16_t* low, uint16_t* high)
    void ls_add_to_each(Cell* cells, const uint16_t* offsets, int count, WidePair pair)
    void ls_tally_in_each(int64_t* tallies, const uint16_t* offsets, int count, int64_t number)
    void ls_pick_bytes(const uint8_t* bytes, const uint8_t* places, uint8_t* picked)
    void ls_transpose_bytes(const uint8_t** lanes, int64_t begin, int64_t end, uint8_t* tile,
                            int64_t width)
    int ls_count_at_most(const float* numbers, float value)
    double ls_to_double(int64_t x)
    int ls_deal(const uint16_t* rows, const uint8_t* goes_right, int count, uint16_t* left,
                uint16_t* right)
    int32_t ls_float_bits(float x)
    int ls_find_at_least(const int32_t* numbers, int at, int count, int32_t bar)
    Cell ls_shifted_prefix_sums(const Cell* cells, int count, int grad_shift, int hess_shift,
                                int32_t* grad, int32_t* hess)
    void prefetch "__builtin_prefetch"(const void* address)
    void ls_clear(Cell* cells, int64_t count)
    void ls_prefetch_early(const void* address)
    int64_t fetch_and_add "__sync_fetch_and_add"(int64_t* at, int64_t step)
    int lowest_bit "__builtin_ctzll"(uint64_t bits)
