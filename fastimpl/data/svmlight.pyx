"""Parses the lines of an SVMlight file. scikit-learn's parser is many times slower."""

import numpy as np

from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint64_t
from libc.string cimport strncmp

cdef double[23] POWERS_OF_TEN = [float(10 ** power) for power in range(23)]


cdef inline bint is_blank(char c) noexcept:
    return c == b" " or (b"\t" <= c <= b"\r" and c != b"\n")


cdef inline bint ends_token(char c) noexcept:
    return is_blank(c) or c == b"\n" or c == b"#"


cdef inline const char* after_blanks(const char* at) noexcept:
    while is_blank(at[0]):
        at += 1
    return at


cdef inline const char* token_end(const char* at) noexcept:
    while not ends_token(at[0]):
        at += 1
    return at


cdef inline const char* read_digits(const char* at, uint64_t* number) noexcept:
    """Append digits to `number`. It overflows after 19, so the caller must count them."""
    while b"0" <= at[0] <= b"9":
        number[0] = 10 * number[0] + (at[0] - 48)
        at += 1
    return at


cdef inline const char* read_number(const char* start, double* value) except NULL:
    cdef uint64_t digits = 0
    cdef const char* first = start + (start[0] == b"-")
    cdef const char* point = read_digits(first, &digits)
    cdef bint has_point = point[0] == b"."
    cdef const char* end = read_digits(point + has_point, &digits)
    # Dividing two exact doubles rounds correctly. Python reads every other kind of number.
    if ends_token(end[0]) and 0 < end - first - has_point <= 19 and digits <= 9007199254740992:
        value[0] = <double><int64_t>digits / POWERS_OF_TEN[end - point - has_point]
        value[0] *= -1.0 if first > start else 1.0
        return end
    end = token_end(end)
    value[0] = float(start[:end - start])
    return end


def parse(bytes text):
    """Return the labels, query ids, numbers of entries, indices and values of whole lines."""
    text += b"\n"
    cdef Py_ssize_t most_rows = text.count(b"\n"), most_entries = text.count(b":")
    arrays = (np.empty(most_rows), np.empty(most_rows, np.int64), np.empty(most_rows, np.int64),
              np.empty(most_entries, np.int32), np.empty(most_entries))
    cdef double[::1] labels = arrays[0], values = arrays[4]
    cdef int64_t[::1] queries = arrays[1], sizes = arrays[2]
    cdef int32_t[::1] indices = arrays[3]
    cdef Py_ssize_t n_rows = 0, n_queries = 0, n_entries = 0, first_entry
    cdef const char* at = text
    cdef const char* stop = at + len(text)
    cdef const char* end
    cdef uint64_t index
    while at < stop:
        at = after_blanks(at)
        if not ends_token(at[0]):
            at, first_entry = after_blanks(read_number(at, &labels[n_rows])), n_entries
            if strncmp(at, b"qid:", 4) == 0:
                end = token_end(at)
                queries[n_queries] = int(at[4:end - at])
                at, n_queries = after_blanks(end), n_queries + 1
            while not ends_token(at[0]):
                index = 0
                end = read_digits(at + (at[0] == b"+"), &index)
                if (end[0] != b":" or not (at[0] == b"+") < end - at <= 19 or index >= INT32_MAX
                        or n_entries > first_entry and <int32_t>index <= indices[n_entries - 1]):
                    raise ValueError(f"{at[:token_end(at) - at].decode()!r} is out of place")
                indices[n_entries] = index
                at = after_blanks(read_number(end + 1, &values[n_entries]))
                n_entries += 1
            sizes[n_rows], n_rows = n_entries - first_entry, n_rows + 1
        while at[0] != b"\n":
            at += 1
        at += 1
    counts = n_rows, n_queries, n_rows, n_entries, n_entries
    return [array[:count] for array, count in zip(arrays, counts)]
