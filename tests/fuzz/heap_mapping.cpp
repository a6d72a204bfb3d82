// These take the place of mmap and munmap. ASan sees a read past a block of the heap, but not one past a mapped file.

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <utility>

extern "C" void* mapOnHeap(void* /*address*/, size_t bytes, int /*protection*/, int /*flags*/, int file, off_t offset) {
    void* block = std::malloc(bytes);
    if (std::cmp_equal(pread(file, block, bytes, offset), bytes)) return block;
    std::free(block);
    return MAP_FAILED;
}

extern "C" int unmapFromHeap(void* block, size_t /*bytes*/) {
    std::free(block);
    return 0;
}
