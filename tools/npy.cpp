#include "npy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <optional>
#include <string_view>

#include "base/staged_file.h"
#include "braze/error.h"
#include "files.h"

namespace braze::tools {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view magic = "\x93NUMPY";
/// NumPy pads the header so that the data starts at a multiple of this.
constexpr std::size_t data_alignment = 64;
constexpr std::size_t max_rank = 8;

struct TypeCode {
  std::string_view code;
  DType dtype;
};

constexpr std::array<TypeCode, 15> type_codes = {{
    {"b1", boolean},
    {"i1", i8},
    {"i2", i16},
    {"i4", i32},
    {"i8", i64},
    {"u1", u8},
    {"u2", u16},
    {"u4", u32},
    {"u8", u64},
    {"f2", f16},
    {"V2", bf16},
    {"f4", f32},
    {"f8", f64},
    {"V1", f8e4m3},
    {"f1", f8e5m2},
}};

[[noreturn]] void refuse(const std::string& cause, ErrorKind kind = ErrorKind::invalid_argument) {
  throw Error(kind, cause);
}

struct Header {
  std::string type;
  bool column_major = false;
  std::vector<std::int64_t> shape;
};

/// Reads the Python dictionary {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3)}.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  Header parse() {
    std::optional<std::string> type;
    std::optional<bool> column_major;
    std::optional<std::vector<std::int64_t>> shape;

    sequence("{", "}", [&] {
      const std::string key = quoted();
      expect(":");
      if (key == "descr") {
        if (accept("[")) {
          refuse("it holds records, and a tensor has one type", ErrorKind::unsupported);
        }
        type = quoted();
      } else if (key == "fortran_order") {
        column_major = truth();
      } else if (key == "shape") {
        sequence("(", ")", [&sizes = shape.emplace(), this] { sizes.push_back(size()); });
      } else {
        damaged("'descr', 'fortran_order' or 'shape'");
      }
    });

    if (!type || !column_major || !shape) {
      damaged("'descr', 'fortran_order' and 'shape'");
    }
    return {*type, *column_major, *shape};
  }

 private:
  [[noreturn]] static void damaged(std::string_view expected) {
    refuse("its header is damaged: expected " + std::string(expected));
  }

  void skip_spaces() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool accept(std::string_view token) {
    skip_spaces();
    const bool found = rest_.starts_with(token);
    rest_.remove_prefix(found ? token.size() : 0);
    return found;
  }

  void expect(std::string_view token) {
    if (!accept(token)) {
      damaged("'" + std::string(token) + "'");
    }
  }

  template <typename ReadItem>
  void sequence(std::string_view open, std::string_view close, ReadItem read_item) {
    expect(open);
    while (!accept(close)) {
      read_item();
      if (!accept(",")) {
        expect(close);
        return;
      }
    }
  }

  std::string quoted() {
    const std::string_view quote = accept("\"") ? "\"" : "'";
    if (quote == "'") {
      expect(quote);
    }
    std::string text(rest_.substr(0, rest_.find(quote)));
    if (!std::ranges::all_of(text, [](char letter) { return letter >= ' ' && letter <= '~'; })) {
      damaged("plain text");
    }
    rest_.remove_prefix(text.size());
    expect(quote);
    return text;
  }

  bool truth() {
    if (accept("True")) {
      return true;
    }
    expect("False");
    return false;
  }

  std::int64_t size() {
    skip_spaces();
    std::int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc() || value < 0) {
      damaged("a size");
    }
    rest_.remove_prefix(end - rest_.data());
    accept("L");  // Python 2 wrote this after a long integer.
    return value;
  }

  std::string_view rest_;
};

/// Removes all that precedes the data, and returns the dictionary's text.
std::string take_header(std::string& bytes) {
  std::string_view rest = bytes;
  const auto take = [&rest](std::size_t count) {
    if (rest.size() < count) {
      refuse("it is cut off within its header");
    }
    const std::string_view piece = rest.substr(0, count);
    rest.remove_prefix(count);
    return piece;
  };

  if (rest.empty()) {
    refuse("it is empty");
  }
  if (!magic.starts_with(rest.substr(0, magic.size()))) {
    refuse(rest.starts_with("PK") ? "it is a zip archive, not a .npy file"
                                  : "it is not a .npy file");
  }
  take(magic.size());

  const int version = static_cast<unsigned char>(take(2).front());
  if (version < 1 || version > 3) {
    refuse("it is of .npy version " + std::to_string(version) + ", and 1 to 3 are known",
           ErrorKind::unsupported);
  }
  const std::string_view length_field = take(version == 1 ? 2 : 4);
  std::uint32_t length = 0;
  std::memcpy(&length, length_field.data(), length_field.size());

  std::string header(take(length));
  bytes.erase(0, bytes.size() - rest.size());
  return header;
}

DType dtype_of(const std::string& type) {
  const std::string code = type.substr(std::min(type.find_first_not_of("<>|="), type.size()));
  const auto* found = std::ranges::find(type_codes, code, &TypeCode::code);
  if (found != type_codes.end()) {
    return found->dtype;
  }
  refuse(code.starts_with('O')
             ? "it holds Python objects; save an array of numbers"
             : "its type '" + type + "' is not a boolean, integer or float of up to 64 bits",
         ErrorKind::unsupported);
}

void check_length(const Array& array) {
  if (array.shape.size() > max_rank) {
    refuse("it has " + std::to_string(array.shape.size()) + " axes, and a tensor has at most " +
               std::to_string(max_rank),
           ErrorKind::unsupported);
  }

  std::size_t needed = std::ranges::count(array.shape, 0) > 0 ? 0 : size_of(array.dtype);
  for (const std::int64_t size : array.shape) {
    if (__builtin_mul_overflow(needed, size, &needed)) {
      refuse("its shape is too large");
    }
  }
  if (array.bytes.size() != needed) {
    refuse(std::string(array.bytes.size() < needed ? "it is cut off" : "more follows the array") +
           ": its shape takes " + std::to_string(needed) + " bytes, and it holds " +
           std::to_string(array.bytes.size()));
  }
}

void swap_byte_order(Array& array) {
  const auto width = static_cast<std::ptrdiff_t>(size_of(array.dtype));
  for (auto element = array.bytes.begin(); element != array.bytes.end(); element += width) {
    std::reverse(element, element + width);
  }
}

void make_row_major(Array& array) {
  const std::size_t width = size_of(array.dtype);
  std::string result(array.bytes.size(), '\0');
  for (std::size_t source = 0; source < result.size() / width; ++source) {
    // The first axis is the fastest in the source and the slowest in the result.
    std::size_t rest = source;
    std::size_t target = 0;
    for (const std::int64_t size : array.shape) {
      target = target * size + rest % size;
      rest /= size;
    }
    std::memcpy(&result[target * width], &array.bytes[source * width], width);
  }
  array.bytes = std::move(result);
}

}  // namespace

Array parse_npy(std::string bytes, const std::string& origin) {
  try {
    const Header header = HeaderParser(take_header(bytes)).parse();
    Array array{dtype_of(header.type), header.shape, std::move(bytes)};
    check_length(array);

    if (header.type.starts_with('>')) {
      swap_byte_order(array);
    }
    if (header.column_major) {
      make_row_major(array);
    }
    if (array.dtype == boolean) {
      std::ranges::replace_if(array.bytes, [](char byte) { return byte != 0; }, 1);
    }
    return array;
  } catch (const Error& error) {
    throw Error(error.kind(), "cannot read " + origin + ": " + error.what());
  }
}

std::string npy_header(const Array& array) {
  std::string text = size_of(array.dtype) == 1 ? "{'descr': '|" : "{'descr': '<";
  text += std::ranges::find(type_codes, array.dtype, &TypeCode::dtype)->code;
  text += "', 'fortran_order': False, 'shape': (";
  for (const std::int64_t size : array.shape) {
    text += std::to_string(size) + ", ";
  }
  text += "), }";

  std::string start = std::string(magic) + '\1' + '\0';
  const std::size_t unpadded = start.size() + sizeof(std::uint16_t) + text.size() + 1;
  text.append((data_alignment - unpadded % data_alignment) % data_alignment, ' ');
  text += '\n';
  start += static_cast<char>(text.size() & 0xff);
  start += static_cast<char>(text.size() >> 8);
  return start + text;
}

Array read_npy(const std::string& path) {
  return parse_npy(read_file(path), "'" + path + "'");
}

void write_npy(const std::string& path, const Array& array) {
  StagedFile file(path);
  file.append(npy_header(array));
  file.append(array.bytes);
  file.publish();
}

}  // namespace braze::tools
