#include "base/mapped_pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>

namespace braze {

void Unmap::operator()(void* start) const {
  munmap(start, size);
}

void release_pages(const SharedBytes& data) {
  if (is_mapped(data)) {
    const std::size_t before =
        reinterpret_cast<std::uintptr_t>(data.bytes.data()) % sysconf(_SC_PAGESIZE);
    madvise(const_cast<char*>(data.bytes.data()) - before, before + data.bytes.size(),
            MADV_DONTNEED);
  }
}

}  // namespace braze
