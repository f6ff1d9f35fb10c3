"""Reads calendar fields and differences of inputs that hold seconds since 1970."""

cimport cython
from libc.math cimport NAN, fabs, floor
from libc.stdint cimport int64_t

from arrowgbm._kernels.columnar.batch cimport Batch, ValueReader
from arrowgbm._kernels.runtime.row_chunks cimport STACK_BUFFER_ROWS


# In the order of `features.temporal.CalendarField`.
cdef enum Field:
    HOUR
    MINUTE_OF_DAY
    WEEKDAY
    DAY_OF_MONTH
    MONTH
    DAY_OF_YEAR

cdef enum:
    SECONDS_PER_DAY = 86400
    DAYS_PER_ERA = 146097  # the Gregorian calendar repeats every 400 years, which is a whole number of weeks
    EPOCH_DAY = 719468  # 1970-01-01, counted from 0000-03-01

cdef double MAX_SECONDS = 1e15


cdef inline int64_t floor_modulo(int64_t value, int64_t divisor) noexcept nogil:
    cdef int64_t remainder = value % divisor
    return remainder + divisor if remainder < 0 else remainder


cdef inline int64_t compute_field(Field field, int64_t seconds) noexcept nogil:
    """Uses Howard Hinnant's `civil_from_days`, whose years start on 1 March and so end with the leap day."""
    cdef int64_t second_of_day = floor_modulo(seconds, SECONDS_PER_DAY)
    if field <= MINUTE_OF_DAY:
        return second_of_day // 3600 if field == HOUR else second_of_day // 60
    cdef unsigned int day = floor_modulo(
        (seconds - second_of_day) // SECONDS_PER_DAY + EPOCH_DAY, DAYS_PER_ERA
    )
    if field == WEEKDAY:
        return (day + 2) % 7 + 1
    cdef unsigned int year = (day - day // 1460 + day // 36524 - day // 146096) // 365
    day -= 365 * year + year // 4 - year // 100
    cdef unsigned int month = (5 * day + 2) // 153
    if field == DAY_OF_MONTH:
        return day - (153 * month + 2) // 5 + 1
    if field == MONTH:
        return month + 3 if month < 10 else month - 9
    # Counted as in a leap year, so that a fixed holiday has the same value in every year.
    return day + 61 if month < 10 else day - 305


@cython.final
cdef class CalendarReader(ValueReader):
    """Reads one field of the local time in `time_zone`, a `TimeZone` or None for UTC."""

    cdef Py_ssize_t source, n_transitions
    cdef Field field
    cdef bint has_zone
    cdef const int64_t[::1] transitions, offsets

    def __cinit__(self, Py_ssize_t source, int field, time_zone):
        self.source, self.field = source, <Field>field
        if time_zone is not None:
            self.transitions, self.offsets = time_zone.transitions, time_zone.offsets
            self.n_transitions, self.has_zone = self.transitions.shape[0], True

    cdef int64_t find_offset(self, int64_t seconds) noexcept nogil:
        cdef Py_ssize_t low = 0, high = self.n_transitions, middle
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if self.transitions[middle] <= seconds else (low, middle)
        return self.offsets[low]

    cdef void read_chunk(self, Batch batch, Py_ssize_t start, Py_ssize_t count, double* out) noexcept nogil:
        cdef Py_ssize_t row
        cdef int64_t seconds
        batch.read_numbers(self.source, start, count, out)
        for row in range(count):
            if fabs(out[row]) < MAX_SECONDS:
                seconds = <int64_t>floor(out[row])
                if self.has_zone:
                    seconds += self.find_offset(seconds)
                out[row] = compute_field(self.field, seconds)
            else:
                out[row] = NAN


@cython.final
cdef class DifferenceReader(ValueReader):
    """Reads `source` minus `subtrahend`."""

    cdef Py_ssize_t source, subtrahend

    def __cinit__(self, Py_ssize_t source, Py_ssize_t subtrahend):
        self.source, self.subtrahend = source, subtrahend

    cdef void read_chunk(self, Batch batch, Py_ssize_t start, Py_ssize_t count, double* out) noexcept nogil:
        cdef double[STACK_BUFFER_ROWS] subtrahends
        cdef Py_ssize_t row
        batch.read_numbers(self.source, start, count, out)
        batch.read_numbers(self.subtrahend, start, count, subtrahends)
        for row in range(count):
            out[row] -= subtrahends[row]
