"""UBJSON, in the dialect that XGBoost writes: 64-bit lengths and typed arrays of numbers."""

from cpython cimport array
from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBUF_FORMAT, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_Resize
from cpython.unicode cimport PyUnicode_AsUTF8AndSize, PyUnicode_DecodeUTF8
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

import array

cdef int MAX_NESTING = 64
cdef dict EMPTY_ARRAYS = {
    marker: array.array(code) for marker, code in zip(b"iUIlLdD", "bBhiqfd")
}


cdef inline int width_of(uint8_t marker) noexcept:
    """The bytes in a number of this type; 0 if it is not one."""
    if marker in b"iU":
        return 1
    if marker in b"ld":
        return 4
    if marker in b"LD":
        return 8
    return 2 if marker == b"I" else 0


cdef void swap_copy(uint8_t *to, const uint8_t *source, Py_ssize_t count, int width) noexcept:
    """Copy numbers between big-endian and the little-endian order of every supported machine."""
    cdef Py_ssize_t i
    cdef int byte
    cdef uint32_t word
    if width == 4:
        for i in range(count):
            memcpy(&word, source + 4 * i, 4)
            word = word >> 24 | (word >> 8 & 0xFF00) | (word & 0xFF00) << 8 | word << 24
            memcpy(to + 4 * i, &word, 4)
    else:
        for i in range(count):
            for byte in range(width):
                to[i * width + byte] = source[i * width + width - 1 - byte]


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

    cdef int typed_array(self, values) except -1:
        cdef Py_buffer view
        cdef uint8_t marker
        PyObject_GetBuffer(values, &view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)
        try:
            if view.format[0] in b"fd":
                marker = b"d" if view.itemsize == 4 else b"D"
            elif view.itemsize == 1:
                marker = b"i" if view.format[0] == b"b" else b"U"
            else:
                marker = b"I" if view.itemsize == 2 else b"l" if view.itemsize == 4 else b"L"
            memcpy(self.reserve(2), b"[$", 2)
            self.mark(marker)
            self.mark(b"#")
            self.integer(b"L", view.len // view.itemsize)
            swap_copy(
                self.reserve(view.len), <uint8_t *>view.buf, view.len // view.itemsize,
                view.itemsize,
            )
        finally:
            PyBuffer_Release(&view)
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
            memcpy(self.reserve(2), b"[#", 2)
            self.integer(b"L", len(value))
            for item in <list>value:
                self.value(item)
        elif isinstance(value, int):
            self.integer(b"i" if -128 <= value < 128 else b"L", value)
        else:
            self.typed_array(value)
        return 0


cdef class Reader:
    cdef const uint8_t *at
    cdef const uint8_t *end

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
        """Every item takes a byte or more, so a declared size never costs more than the file."""
        cdef int64_t count = self.integer(self.take(1)[0])
        if not 0 <= count <= self.end - self.at:
            raise ValueError(f"it declares {count} items, with {self.end - self.at} bytes left")
        return count

    cdef str text(self):
        cdef Py_ssize_t size = self.length()
        return PyUnicode_DecodeUTF8(<const char *>self.take(size), size, NULL)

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

    cdef object value(self, int depth):
        cdef uint8_t marker = self.take(1)[0]
        cdef dict fields
        if depth > MAX_NESTING:
            raise ValueError(f"it nests more than {MAX_NESTING} levels deep")
        if marker == b"{":
            fields = {}
            while not self.skip(b"}"):
                key = self.text()
                fields[key] = self.value(depth + 1)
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
    """A bytearray, from dicts, lists, strings, integers and contiguous arrays of numbers."""
    cdef Writer writer = Writer()
    writer.out = bytearray()
    writer.value(document)
    PyByteArray_Resize(writer.out, writer.size)
    return writer.out


def loads(const uint8_t[::1] raw):
    """The document, with typed arrays as `array.array`. Anything malformed is a ValueError."""
    cdef Reader reader = Reader()
    if raw.shape[0] == 0:
        raise ValueError("it is empty")
    reader.at = &raw[0]
    reader.end = reader.at + raw.shape[0]
    document = reader.value(0)
    if reader.at != reader.end:
        raise ValueError("more bytes follow its end")
    return document
