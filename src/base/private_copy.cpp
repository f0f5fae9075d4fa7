#include "base/private_copy.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/vfs.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "base/error.h"
#include "base/fork_guard.h"
#include "base/rounding.h"

namespace braze {
namespace {

namespace fs = std::filesystem;

/// A smaller file is not worth a copy on disk.
constexpr off_t least_mapped_bytes = 1 << 20;
/// Reading into huge pages is four times as fast as copying to a file, so this much of the end goes
/// to memory first, and to the disk behind the caller's back.
constexpr off_t most_staged_bytes = 512 << 20;
/// What moves from memory to the disk at once: a few huge pages, and a millisecond or two.
constexpr off_t piece_bytes = 8 << 20;
/// A cache line, which suits every kernel that reads weights where they lie.
constexpr off_t part_alignment = 64;

struct Range {
  off_t begin;
  off_t end;
};

/// The parts of the range that are no holes of a sparse file.
std::vector<Range> data_within(const Descriptor& file, Range range) {
  std::vector<Range> parts;
  for (off_t at = range.begin; at < range.end; at = parts.back().end) {
    const off_t begin = lseek(file.get(), at, SEEK_DATA);
    if (begin >= range.end || (begin < 0 && errno == ENXIO)) {
      break;
    }
    const off_t end = lseek(file.get(), begin, SEEK_HOLE);
    parts.push_back({std::max(begin, at), end > begin ? std::min(end, range.end) : range.end});
  }
  return parts;
}

/// Repeats `move(offset, bytes)`, which returns how many it has moved. False if it stops short.
template <typename Move>
bool move_all(Range range, Move move) {
  for (ssize_t count = 0; range.begin < range.end; range.begin += count) {
    count = TEMP_FAILURE_RETRY(move(range.begin, range.end - range.begin));
    if (count <= 0) {
      errno = count == 0 ? 0 : errno;
      return false;
    }
  }
  return true;
}

/// Returns where the file ended, if that was before the range did.
off_t read_range(const Descriptor& file, Range range, char* start, const std::string& path) {
  off_t reached = range.begin;
  const bool is_whole = move_all(range, [&](off_t offset, off_t bytes) {
    reached = offset;
    return pread(file.get(), start + offset, bytes, offset);
  });
  if (!is_whole && errno != 0) {
    fail_on_file("read", path);
  }
  return is_whole ? range.end : reached;
}

/// A copy in tmpfs would be memory all the same, and one that fills a disk would harm others.
bool has_room_on_disk(const Descriptor& copy, off_t size) {
  struct statfs disk{};
  rlimit largest{};
  return fstatfs(copy.get(), &disk) == 0 && disk.f_type != TMPFS_MAGIC &&
         disk.f_bavail * disk.f_bsize / 2 >= size && getrlimit(RLIMIT_FSIZE, &largest) == 0 &&
         largest.rlim_cur >= size;
}

/// Addresses that show a copy on disk up to some point, and memory from there on.
class Mapping {
 public:
  Mapping(off_t size, const std::string& path)
      : size_(size),
        start_(static_cast<char*>(
            mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {
    if (start_ == MAP_FAILED) {
      fail_on_file("map", path);
    }
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() { munmap(start_, size_); }

  std::string_view bytes() const { return {start_, static_cast<std::size_t>(size_)}; }
  bool has_pieces_to_move() const { return copy_ && on_disk_ < size_; }

  bool start_copy_in(const fs::path& folder, const Descriptor& file) {
    const Descriptor& copy = open_copy_in(folder);
    const auto send = [&](off_t offset, off_t bytes) -> ssize_t {
      return lseek(copy.get(), offset, SEEK_SET) < 0
                 ? -1
                 : sendfile(copy.get(), file.get(), &offset, bytes);
    };

    const off_t head = round_up(std::max<off_t>(size_ - most_staged_bytes, 0), piece_bytes);
    const bool has_started =
        copy &&
        (ioctl(copy.get(), FICLONE, file.get()) == 0
             ? show_disk_up_to(size_)
             : make_room() && write(data_within(file, {0, head}), send) && show_disk_up_to(head));
    if (!has_started || on_disk_ == size_) {
      copy_.reset();
    }
    return has_started;
  }

  /// Memory for all the bytes, which the caller fills. Null if there is no room.
  char* stage_in(const fs::path& folder) {
    if (!open_copy_in(folder) || !make_room() ||
        mprotect(start_, size_, PROT_READ | PROT_WRITE) != 0) {
      return nullptr;
    }
    staged_ = {{0, size_}};
    madvise(start_, size_, MADV_HUGEPAGE);
    return start_;
  }

  /// All that the disk does not have yet.
  void read_rest(const Descriptor& file, const std::string& path) {
    if (on_disk_ == size_) {
      return;
    }
    if (mprotect(start_ + on_disk_, size_ - on_disk_, PROT_READ | PROT_WRITE) != 0) {
      fail_on_file("make room for", path);
    }
    staged_ = data_within(file, {on_disk_, size_});
    // A huge page for each scrap of a sparse file would be a waste.
    madvise(start_ + on_disk_, size_ - on_disk_,
            staged_.size() == 1 ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    for (const Range part : staged_) {
      if (read_range(file, part, start_, path) != part.end) {
        fail_argument("cannot read '{}': it became shorter meanwhile", path);
      }
    }
  }

  /// If the disk fails, the rest stays in memory.
  void move_piece_to_disk() {
    const off_t end = std::min(on_disk_ + piece_bytes, size_);
    std::vector<Range> parts;
    for (const Range part : staged_) {
      if (part.begin < end && part.end > on_disk_) {
        parts.push_back({std::max<off_t>(part.begin, on_disk_), std::min(part.end, end)});
      }
    }
    const auto store = [&](off_t offset, off_t bytes) {
      return pwrite(copy_->get(), start_ + offset, bytes, offset);
    };
    if (!write(parts, store) || !show_disk_up_to(end) || end == size_) {
      copy_.reset();
    }
  }

  void release(std::string_view part) const {
    const off_t offset = part.data() - start_;
    const off_t begin = offset - offset % sysconf(_SC_PAGESIZE);
    if (const off_t end = std::min<off_t>(offset + std::ssize(part), on_disk_); begin < end) {
      madvise(start_ + begin, end - begin, MADV_DONTNEED);
    }
  }

 private:
  /// Nobody else can open a file that has no name, and it is gone with its last mapping.
  const Descriptor& open_copy_in(const fs::path& folder) {
    return copy_.emplace(open(folder.c_str(), O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, S_IRUSR));
  }

  bool make_room() const {
    return has_room_on_disk(*copy_, size_) && ftruncate(copy_->get(), size_) == 0;
  }

  template <typename Move>
  bool write(const std::vector<Range>& parts, Move move) const {
    return std::ranges::all_of(parts, [&](Range part) {
      // Only for speed: ext4 takes a third longer if it must reserve each page.
      fallocate(copy_->get(), 0, part.begin, part.end - part.begin);
      return move_all(part, move);
    });
  }

  /// The bytes stay the same, so other threads may go on reading them.
  bool show_disk_up_to(off_t end) {
    if (end > on_disk_ && mmap(start_ + on_disk_, end - on_disk_, PROT_READ,
                               MAP_PRIVATE | MAP_FIXED, copy_->get(), on_disk_) == MAP_FAILED) {
      return false;
    }
    on_disk_ = end;
    return true;
  }

  const off_t size_;
  char* const start_;
  /// For as long as there is more to write to it.
  std::optional<Descriptor> copy_;
  std::atomic<off_t> on_disk_ = 0;
  std::vector<Range> staged_;
};

/// The deleter of a large copy, by which its bytes can be told from others. The thread that moves
/// it to the disk shares the state, and stops once the mapping is gone.
struct Unmap {
  struct State {
    std::mutex mutex;
    std::optional<Mapping> mapping;
  };

  void operator()(const void* /*start*/) const {
    const ForkGuard guard;
    const std::scoped_lock lock(state->mutex);
    state->mapping.reset();
  }

  /// Returns whether there may be more to move.
  bool move_piece() const {
    const ForkGuard guard;
    const std::scoped_lock lock(state->mutex);
    if (!state->mapping || !state->mapping->has_pieces_to_move()) {
      return false;
    }
    state->mapping->move_piece_to_disk();
    return true;
  }

  bool is_of_a_file = true;
  std::shared_ptr<State> state = std::make_shared<State>();
};

std::vector<fs::path> temporary_folders() {
  std::error_code ignored;
  return {fs::temp_directory_path(ignored), "/var/tmp"};
}

/// Starts to move what the mapping has staged.
SharedBytes publish(const Unmap& unmap) {
  const Mapping& mapping = *unmap.state->mapping;
  if (mapping.has_pieces_to_move()) {
    std::thread([unmap] {
      while (unmap.move_piece()) {
        std::this_thread::yield();
      }
    }).detach();
  }
  return {std::shared_ptr<const void>(static_cast<const void*>(mapping.bytes().data()), unmap),
          mapping.bytes()};
}

}  // namespace

SharedBytes private_copy(const Descriptor& file, off_t size, const std::string& path) {
  if (size < least_mapped_bytes) {
    std::string bytes(size, '\0');
    bytes.resize(read_range(file, {0, size}, bytes.data(), path));
    return SharedBytes::own(std::move(bytes));
  }

  const Unmap unmap;
  Mapping& mapping = unmap.state->mapping.emplace(size, path);
  // The file's own folder comes first: there a copy may share its blocks.
  std::error_code ignored;
  std::vector<fs::path> folders = temporary_folders();
  folders.insert(folders.begin(), fs::canonical(path, ignored).parent_path());
  for (const fs::path& folder : folders) {
    if (mapping.start_copy_in(folder, file)) {
      break;
    }
  }
  mapping.read_rest(file, path);
  return publish(unmap);
}

bool is_mapped(const SharedBytes& data) {
  const Unmap* unmap = std::get_deleter<Unmap>(data.owner);
  return unmap != nullptr && unmap->is_of_a_file;
}

void move_to_disk(const std::vector<SharedBytes*>& parts) {
  std::vector<off_t> starts = {0};
  for (const SharedBytes* part : parts) {
    starts.push_back(starts.back() + round_up<off_t>(std::ssize(part->bytes), part_alignment));
  }
  if (starts.back() < least_mapped_bytes) {
    return;
  }

  const Unmap unmap{.is_of_a_file = false};
  Mapping& mapping = unmap.state->mapping.emplace(starts.back(), "weights");
  char* staged = nullptr;
  for (const fs::path& folder : temporary_folders()) {
    staged = staged != nullptr ? staged : mapping.stage_in(folder);
  }
  if (staged == nullptr) {
    return;
  }

  // Each is freed once it is copied, so there are never two of all.
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const std::string_view bytes = parts[i]->bytes;
    *parts[i] = {nullptr, {staged + starts[i], bytes.copy(staged + starts[i], bytes.size())}};
  }
  const SharedBytes all = publish(unmap);
  std::ranges::for_each(parts, [&](SharedBytes* part) { part->owner = all.owner; });
}

void release_pages(const SharedBytes& data) {
  if (const Unmap* unmap = std::get_deleter<Unmap>(data.owner)) {
    unmap->state->mapping->release(data.bytes);
  }
}

}  // namespace braze
