"""A binary max-heap. Among equal priorities, the smallest `tiebreak` is popped first."""

from libc.stdint cimport int32_t, int64_t, uint64_t

cdef struct HeapEntry:
    int64_t priority
    uint64_t tiebreak
    int32_t index


cdef inline bint precedes(HeapEntry a, HeapEntry b) noexcept nogil:
    return a.priority > b.priority or (a.priority == b.priority and a.tiebreak < b.tiebreak)


cdef inline void heap_push(HeapEntry* heap, Py_ssize_t* size, HeapEntry entry) noexcept nogil:
    cdef Py_ssize_t position = size[0]
    size[0] += 1
    while position and precedes(entry, heap[(position - 1) // 2]):
        heap[position] = heap[(position - 1) // 2]
        position = (position - 1) // 2
    heap[position] = entry


cdef inline HeapEntry heap_pop(HeapEntry* heap, Py_ssize_t* size) noexcept nogil:
    size[0] -= 1
    cdef HeapEntry top = heap[0], last = heap[size[0]]
    cdef Py_ssize_t position = 0, child = 1
    while child < size[0]:
        child += child + 1 < size[0] and precedes(heap[child + 1], heap[child])
        if not precedes(heap[child], last):
            break
        heap[position], position, child = heap[child], child, 2 * child + 1
    heap[position] = last
    return top
