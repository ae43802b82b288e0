"""UBJSON, in the dialect that XGBoost writes: 64-bit lengths and typed arrays of numbers."""

from cpython cimport array
from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBUF_FORMAT, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_Resize
from cpython.unicode cimport PyUnicode_AsUTF8AndSize, PyUnicode_DecodeUTF8
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy

from fastimpl.runtime.buffers cimport address

import array

import numpy as np

from fastimpl.formats.records import Records, Runs

cdef extern from *:
    uint64_t swap_bytes "__builtin_bswap64"(uint64_t word)

cdef enum:
    MAX_NESTING = 64
    KNOWN_TEXTS = 256

# Were this a constant, the compiler would see a byte swap, which SSE2 cannot vectorise.
cdef volatile uint32_t EVEN_BYTES = 0x00FF00FF

MARKERS, TYPECODES = b"iUIlLdD", "bBhiqfd"
cdef dict EMPTY_ARRAYS = {marker: array.array(code) for marker, code in zip(MARKERS, TYPECODES)}


cdef inline int width_of(uint8_t marker) noexcept:
    """Return the size in bytes of the numeric type with this marker, or 0 for any other marker."""
    if marker in b"iU":
        return 1
    if marker in b"ld":
        return 4
    if marker in b"LD":
        return 8
    return 2 if marker == b"I" else 0


cdef inline void swap_copy(uint8_t *to, const uint8_t *source, Py_ssize_t count,
                           int width) noexcept:
    """Copy numbers between big-endian and the little-endian order of every supported machine."""
    cdef Py_ssize_t i
    cdef int byte
    cdef uint32_t word, even_bytes = EVEN_BYTES
    cdef uint64_t long_word
    if width == 8:
        for i in range(count):
            memcpy(&long_word, source + 8 * i, 8)
            long_word = swap_bytes(long_word)
            memcpy(to + 8 * i, &long_word, 8)
    elif width == 1 and count:
        memcpy(to, source, count)
    elif width == 4:
        for i in range(count):
            memcpy(&word, source + 4 * i, 4)
            word = word >> 16 | word << 16
            word = (word >> 8 & even_bytes) | (word & even_bytes) << 8
            memcpy(to + 4 * i, &word, 4)
    else:
        for i in range(count):
            for byte in range(width):
                to[i * width + byte] = source[i * width + width - 1 - byte]


cdef class Numbers:
    """A contiguous array of numbers, whose buffer is acquired once and then written in slices."""

    cdef Py_buffer view
    cdef uint8_t marker
    cdef const int64_t[::1] starts

    def __init__(self, values):
        PyObject_GetBuffer(values, &self.view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)
        cdef Py_ssize_t width = self.view.itemsize
        if self.view.format[0] in b"fd":
            self.marker = b"d" if width == 4 else b"D"
        elif width == 1:
            self.marker = b"i" if self.view.format[0] == b"b" else b"U"
        else:
            self.marker = b"I" if width == 2 else b"l" if width == 4 else b"L"

    def __dealloc__(self):
        PyBuffer_Release(&self.view)


cdef class Writer:
    cdef bytearray out
    cdef Py_ssize_t size

    cdef uint8_t *reserve(self, Py_ssize_t count) except NULL:
        if self.size + count > len(self.out):
            PyByteArray_Resize(self.out, 2 * (self.size + count))
        self.size += count
        return <uint8_t *>PyByteArray_AS_STRING(self.out) + self.size - count

    cdef int mark(self, uint8_t marker) except -1:
        self.reserve(1)[0] = marker
        return 0

    cdef int integer(self, uint8_t marker, int64_t value) except -1:
        self.mark(marker)
        swap_copy(self.reserve(width_of(marker)), <uint8_t *>&value, 1, width_of(marker))
        return 0

    cdef int text(self, value) except -1:
        cdef Py_ssize_t size
        cdef const char *utf8 = PyUnicode_AsUTF8AndSize(value, &size)
        self.integer(b"L", size)
        memcpy(self.reserve(size), utf8, size)
        return 0

    cdef int typed_array(self, Numbers numbers, Py_ssize_t begin, Py_ssize_t end) except -1:
        cdef int width = numbers.view.itemsize
        memcpy(self.reserve(2), b"[$", 2)
        self.mark(numbers.marker)
        self.mark(b"#")
        self.integer(b"L", end - begin)
        swap_copy(self.reserve((end - begin) * width), <uint8_t *>numbers.view.buf + begin * width,
                  end - begin, width)
        return 0

    cdef int open_list(self, Py_ssize_t count) except -1:
        memcpy(self.reserve(2), b"[#", 2)
        return self.integer(b"L", count)

    cdef int records(self, records) except -1:
        cdef dict columns = dict(records.columns)
        cdef Numbers runs
        cdef Py_ssize_t i, size = 0
        for key, column in records.columns.items():
            if isinstance(column, Runs):
                columns[key] = runs = Numbers(column.values)
                runs.starts = column.starts
                size += runs.view.len
        # This grows the buffer once instead of many times, with room for the keys and what follows.
        size += self.size + 1024 * (records.count + 4)
        if size > len(self.out):
            PyByteArray_Resize(self.out, size)
        self.open_list(records.count)
        for i in range(records.count):
            self.mark(b"{")
            for key, column in columns.items():
                self.text(key)
                if type(column) is Numbers:
                    runs = column
                    self.typed_array(runs, runs.starts[i], runs.starts[i + 1])
                else:
                    self.value(column[i])
            self.mark(b"}")
        return 0

    cdef int value(self, value) except -1:
        if isinstance(value, dict):
            self.mark(b"{")
            for key, item in (<dict>value).items():
                self.text(key)
                self.value(item)
            self.mark(b"}")
        elif isinstance(value, str):
            self.mark(b"S")
            self.text(value)
        elif isinstance(value, list):
            self.open_list(len(value))
            for item in <list>value:
                self.value(item)
        elif isinstance(value, int):
            self.integer(b"i" if -128 <= value < 128 else b"L", value)
        elif isinstance(value, Records):
            self.records(value)
        else:
            self.typed_array(Numbers(value), 0, len(value))
        return 0


cdef class Column:
    """Collects one key's values while a list of dicts is read.

    Typed arrays are noted by their place in the input and copied at the end. Other values are
    collected in `items`.
    """

    cdef str key
    cdef uint8_t marker
    cdef list items
    cdef object start_array, source_array
    cdef int64_t *starts
    cdef size_t *sources

    def __init__(self, key, first_value, Py_ssize_t count):
        self.key, self.items = key, []
        if type(first_value) is array.array:
            self.marker = MARKERS[TYPECODES.index(first_value.typecode)]
            self.start_array, self.source_array = np.zeros((2, count + 1), np.int64)
            self.starts = <int64_t *>address(self.start_array)
            self.sources = <size_t *>address(self.source_array)

    cdef object finished(self):
        if not self.marker:
            return self.items
        cdef Py_ssize_t i, count = len(self.start_array) - 1
        cdef int width = width_of(self.marker)
        values = np.empty(self.starts[count], EMPTY_ARRAYS[self.marker].typecode)
        cdef uint8_t *to = <uint8_t *>address(values)
        for i in range(count):
            swap_copy(to + self.starts[i] * width, <uint8_t *>self.sources[i],
                      self.starts[i + 1] - self.starts[i], width)
        return Runs(values, self.start_array)


cdef class Reader:
    cdef const uint8_t *at
    cdef const uint8_t *end
    cdef object table_key
    cdef list known  # Strings are cached by a rough hash, since every tree repeats the same keys.

    cdef const uint8_t *take(self, Py_ssize_t count) except NULL:
        if count > self.end - self.at:
            raise ValueError("it ends too early")
        self.at += count
        return self.at - count

    cdef bint skip(self, uint8_t marker) noexcept:
        cdef bint found = self.at < self.end and self.at[0] == marker
        self.at += found
        return found

    cdef int64_t integer(self, uint8_t marker) except? -1:
        cdef uint64_t bits = 0
        if marker not in b"iUIlL":
            raise ValueError(f"byte {marker} stands where a type should")
        swap_copy(<uint8_t *>&bits, self.take(width_of(marker)), 1, width_of(marker))
        if marker == b"i":
            return <int8_t>bits
        if marker == b"I":
            return <int16_t>bits
        return <int32_t>bits if marker == b"l" else <int64_t>bits

    cdef Py_ssize_t length(self) except -1:
        """Read a count of items. Each takes a byte or more, so it cannot exceed the bytes left."""
        cdef int64_t count = self.integer(self.take(1)[0])
        if not 0 <= count <= self.end - self.at:
            raise ValueError(f"it declares {count} items, with {self.end - self.at} bytes left")
        return count

    cdef str text(self):
        cdef Py_ssize_t known_size, size = self.length()
        cdef const uint8_t *utf8 = self.take(size)
        cdef Py_ssize_t slot = size and (17 * size + 5 * utf8[0] + utf8[size - 1]) % KNOWN_TEXTS
        cdef const char *known = PyUnicode_AsUTF8AndSize(self.known[slot], &known_size)
        if known_size != size or memcmp(known, utf8, size):
            self.known[slot] = PyUnicode_DecodeUTF8(<const char *>utf8, size, NULL)
        return self.known[slot]

    cdef array.array numbers(self, uint8_t marker, Py_ssize_t count):
        cdef const uint8_t *source = self.take(count * width_of(marker))
        cdef array.array values = array.clone(EMPTY_ARRAYS[marker], count, False)
        swap_copy(values.data.as_uchars, source, count, width_of(marker))
        return values

    cdef object sequence(self, int depth):
        cdef uint8_t marker
        cdef list items = []
        if self.skip(b"$"):
            marker = self.take(1)[0]
            if not width_of(marker) or not self.skip(b"#"):
                raise ValueError("a typed array lacks its type or its length")
            return self.numbers(marker, self.length())
        if self.skip(b"#"):
            for _ in range(self.length()):
                items.append(self.value(depth))
        else:
            while not self.skip(b"]"):
                items.append(self.value(depth))
        return items

    cdef object table(self, int depth):
        """Read a list of dicts with the same keys as `Records`, and any other value as usual."""
        cdef const uint8_t *start = self.at
        self.table_key = None  # Try only once, since nested retries could multiply the work.
        if self.skip(b"[") and self.skip(b"#") and (count := self.length()):
            if (records := self.records(count, depth + 1)) is not None:
                return records
        self.at = start
        return self.value(depth)

    cdef object records(self, Py_ssize_t count, int depth):
        cdef const uint8_t *start = self.at
        first = self.value(depth)
        if type(first) is not dict or len(first) * count > self.end - start:
            return None
        cdef list columns = [Column(key, value, count) for key, value in first.items()]
        cdef Column column
        cdef Py_ssize_t i
        self.at = start
        for i in range(count):
            if not self.skip(b"{"):
                return None
            for column in columns:
                if self.skip(b"}") or self.text() != column.key:
                    return None
                if not column.marker:
                    column.items.append(self.value(depth + 1))
                    continue
                if not (self.skip(b"[") and self.skip(b"$") and self.skip(column.marker)
                        and self.skip(b"#")):
                    return None
                column.starts[i + 1] = column.starts[i] + self.length()
                column.sources[i] = <size_t>self.take(
                    (column.starts[i + 1] - column.starts[i]) * width_of(column.marker))
            if not self.skip(b"}"):
                return None
        return Records(count, {column.key: column.finished() for column in columns})

    cdef object value(self, int depth):
        cdef uint8_t marker = self.take(1)[0]
        cdef dict fields
        if depth > MAX_NESTING:
            raise ValueError(f"it nests more than {MAX_NESTING} levels deep")
        if marker == b"{":
            fields = {}
            while not self.skip(b"}"):
                key = self.text()
                is_table = key == self.table_key
                fields[key] = self.table(depth + 1) if is_table else self.value(depth + 1)
            return fields
        if marker == b"[":
            return self.sequence(depth + 1)
        if marker == b"S":
            return self.text()
        if marker in b"dD":
            return self.numbers(marker, 1)[0]
        if marker in b"ZTF":
            return None if marker == b"Z" else marker == b"T"
        return self.integer(marker)


def dumps(document):
    """Encode dicts, lists, strings, integers, `Records` and contiguous arrays as a bytearray."""
    cdef Writer writer = Writer()
    writer.out = bytearray()
    writer.value(document)
    PyByteArray_Resize(writer.out, writer.size)
    return writer.out


def loads(const uint8_t[::1] raw, table_key=None):
    """Decode a document, with typed arrays as `array.array`. Malformed input raises a ValueError.

    The first value under `table_key` becomes `Records` if it is a list of dicts with equal keys.
    """
    cdef Reader reader = Reader()
    if raw.shape[0] == 0:
        raise ValueError("it is empty")
    reader.known, reader.table_key = [""] * KNOWN_TEXTS, table_key
    reader.at = &raw[0]
    reader.end = reader.at + raw.shape[0]
    document = reader.value(0)
    if reader.at != reader.end:
        raise ValueError("more bytes follow its end")
    return document
