#include "plan/bundle.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "base/error.h"
#include "base/private_copy.h"
#include "base/staged_file.h"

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
  /// The checksum of all that follows the header.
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

std::uint64_t write_bundle(const std::string& path, const Sections& sections) {
  Header header{.version = bundle_version, .file_bytes = sizeof(Header)};
  std::ranges::copy(magic, header.start.begin());
  StagedFile file(path);
  file.append(bytes_of(header));

  Checksum checksum;
  const auto append = [&](const SharedBytes& data) {
    file.append(data.bytes);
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
  file.write_at(0, bytes_of(header));
  file.sync();
  file.publish();
  return header.file_bytes;
}

}  // namespace braze::plan
