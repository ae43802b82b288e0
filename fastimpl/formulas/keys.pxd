from libc.stdint cimport uint32_t


cdef extern from "keys.h" nogil:
    const uint32_t LS_ZERO_KEY
    const uint32_t LS_INFINITY_KEY
    uint32_t ls_key_of_bits(uint32_t bits)
    uint32_t ls_bits_of_key(uint32_t key)
    int ls_descending_key(uint32_t bits)
