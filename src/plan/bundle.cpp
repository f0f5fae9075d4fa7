#include "plan/bundle.h"

#define XXH_INLINE_ALL
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <random>

#include "base/error.h"
#include "base/mapped_pages.h"

namespace braze::plan {
namespace {

static_assert(std::endian::native == std::endian::little);

/// As PNG's, it does not survive being handled as text.
constexpr std::string_view magic =
    "\x89"
    "BRZ\r\n\x1a\n";
constexpr std::uint64_t alignment = 64;

/// A large bundle is checked a piece at a time, and need never be in memory at once.
constexpr std::size_t piece_bytes = std::size_t{16} << 20;

struct Header {
  std::array<char, magic.size()> start;
  std::uint64_t version;
  std::uint64_t file_bytes;
  /// Of all that follows the header.
  std::uint64_t checksum;
};

/// The name follows, and then the data, from the next multiple of the alignment.
struct SectionHeader {
  std::uint64_t name_bytes;
  std::uint64_t data_bytes;
};

std::uint64_t padding_after(std::uint64_t offset) {
  return -offset % alignment;
}

template <typename Record>
std::string_view bytes_of(const Record& record) {
  return {reinterpret_cast<const char*>(&record), sizeof record};
}

class Checksum {
 public:
  Checksum() { XXH3_64bits_reset(&state_); }

  void add(const SharedBytes& data) {
    for (std::size_t at = 0; at < data.bytes.size(); at += piece_bytes) {
      const std::string_view piece = data.bytes.substr(at, piece_bytes);
      XXH3_64bits_update(&state_, piece.data(), piece.size());
      release_pages({data.owner, piece});
    }
  }

  std::uint64_t value() const { return XXH3_64bits_digest(&state_); }

 private:
  XXH3_state_t state_{};
};

class Cursor {
 public:
  explicit Cursor(std::string_view bytes) : bytes_(bytes) {}

  bool at_end() const { return offset_ == bytes_.size(); }
  void align() { take(padding_after(offset_)); }

  std::string_view take(std::uint64_t count) {
    if (count > bytes_.size() - offset_) {
      fail_argument("the bundle is damaged: it is cut short at {} bytes", bytes_.size());
    }
    offset_ += count;
    return bytes_.substr(offset_ - count, count);
  }

  template <typename Record>
  Record read() {
    Record record{};
    const std::string_view bytes = take(sizeof record);
    std::memcpy(&record, bytes.data(), bytes.size());
    return record;
  }

 private:
  std::string_view bytes_;
  std::size_t offset_ = 0;
};

struct Close {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

using File = std::unique_ptr<std::FILE, Close>;

}  // namespace

bool is_bundle(std::string_view bytes) {
  return bytes.starts_with(magic.substr(0, 4));
}

Sections read_bundle(const SharedBytes& file) {
  if (!is_bundle(file.bytes)) {
    fail_argument("it is {}", file.bytes.empty() ? "empty" : "not a bundle, or a damaged one");
  }
  Cursor cursor(file.bytes);
  const auto header = cursor.read<Header>();
  if (!file.bytes.starts_with(magic)) {
    fail_argument("the bundle is damaged, as if it had been copied as text");
  }
  if (header.version != bundle_version) {
    fail(ErrorKind::unsupported,
         "the bundle is damaged or from a later release: its format is {}, and this one reads {}",
         header.version, bundle_version);
  }
  if (header.file_bytes != file.bytes.size()) {
    fail_argument("the bundle is damaged: it has {} bytes, and was written with {}",
                  file.bytes.size(), header.file_bytes);
  }
  Checksum checksum;
  checksum.add({file.owner, file.bytes.substr(sizeof header)});
  if (checksum.value() != header.checksum) {
    fail_argument("the bundle is damaged: its checksum does not match");
  }

  Sections sections;
  while (!cursor.at_end()) {
    const auto [name_bytes, data_bytes] = cursor.read<SectionHeader>();
    const std::string_view name = cursor.take(name_bytes);
    cursor.align();
    sections.push_back({std::string(name), {file.owner, cursor.take(data_bytes)}});
  }
  return sections;
}

const SharedBytes* find_section(const Sections& sections, std::string_view name) {
  const auto found = std::ranges::find(sections, name, &Section::name);
  return found != sections.end() ? &found->data : nullptr;
}

BundleFile::BundleFile(std::string path)
    : path_(std::move(path)), temporary_(format("{}.{:08x}.part", path_, std::random_device()())) {
  std::error_code ignored;
  if (const auto status = std::filesystem::status(path_, ignored);
      path_.empty() || (exists(status) && !is_regular_file(status))) {
    fail_argument("cannot write '{}': it is not a regular file", path_);
  }
  // It is made again when there is something to write: compiling is long, and may be interrupted.
  if (!File(std::fopen(temporary_.c_str(), "wbxe"))) {
    fail_to_write();
  }
  std::remove(temporary_.c_str());
}

BundleFile::~BundleFile() {
  std::remove(temporary_.c_str());
}

std::uint64_t BundleFile::write(const Sections& sections) {
  const File file(std::fopen(temporary_.c_str(), "wbxe"));
  const auto put = [&](std::string_view bytes) {
    if (!file || (!bytes.empty() && std::fwrite(bytes.data(), bytes.size(), 1, file.get()) != 1)) {
      fail_to_write();
    }
  };

  Header header{.version = bundle_version, .file_bytes = sizeof(Header)};
  std::ranges::copy(magic, header.start.begin());
  put(bytes_of(header));

  Checksum checksum;
  const auto append = [&](const SharedBytes& data) {
    put(data.bytes);
    checksum.add(data);
    header.file_bytes += data.bytes.size();
  };
  for (const auto& [name, data] : sections) {
    append({nullptr, bytes_of(SectionHeader{name.size(), data.bytes.size()})});
    append({nullptr, name});
    append({nullptr, std::string(padding_after(header.file_bytes), '\0')});
    append(data);
  }

  header.checksum = checksum.value();
  if (std::fseek(file.get(), 0, SEEK_SET) != 0) {
    fail_to_write();
  }
  put(bytes_of(header));
  if (std::fflush(file.get()) != 0 || fsync(fileno(file.get())) != 0 ||
      std::rename(temporary_.c_str(), path_.c_str()) != 0) {
    fail_to_write();
  }
  return header.file_bytes;
}

void BundleFile::fail_to_write() const {
  const int cause = errno;
  fail(cause == ENOENT ? ErrorKind::not_found : ErrorKind::invalid_argument,
       "cannot write '{}': {}", path_, std::generic_category().message(cause));
}

}  // namespace braze::plan
