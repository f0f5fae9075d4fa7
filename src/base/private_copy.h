// A file's contents, safe from whatever happens to the file later.
#pragma once

#include <vector>

#include "base/descriptor.h"
#include "base/file.h"

namespace braze {

/// Of the first `size` bytes. A large copy ends up in a file that has no name, and is mapped from
/// there. `path` is the file's, for errors and to find a place beside it.
SharedBytes private_copy(const Descriptor& file, off_t size, const std::string& path);

/// Whether they lie in such a large copy.
bool is_mapped(const SharedBytes& data);

/// Moves bytes from memory to a file of the same kind, if they are many.
/// They do not count as is_mapped, since their addresses tell nothing of their origin.
void move_to_disk(const std::vector<SharedBytes*>& parts);

/// For bytes that have been copied and will hardly be read again. If they lie in a mapped file,
/// they stop counting as the process's memory, and can still be read. Otherwise this does nothing.
void release_pages(const SharedBytes& data);

}  // namespace braze
