#include "kernel_argument.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <stdexcept>

#include "elements.h"

namespace braze::tools {
namespace {

/// A block of 1024 threads that each write 16 bytes stays inside it, and it keeps any alignment.
constexpr std::size_t guard_bytes = std::size_t{16} << 10;

[[noreturn]] void refuse(const std::string& cause) {
  throw std::invalid_argument(cause);
}

std::string parse_hex(const std::string& text) {
  if (text.empty() || text.size() % 2 != 0 ||
      text.find_first_not_of("0123456789abcdefABCDEF") != std::string::npos) {
    refuse("expected two hexadecimal digits for each byte");
  }
  std::string bytes;
  for (std::size_t at = 0; at < text.size(); at += 2) {
    bytes += static_cast<char>(std::stoi(text.substr(at, 2), nullptr, 16));
  }
  return bytes;
}

/// The least value, and the one after the greatest.
std::pair<Number, Number> random_range(DType type, const std::string& fill) {
  if (fill == "random") {
    return is_float(type) ? std::pair(-1, 1) : std::pair(0, type == boolean ? 2 : 100);
  }
  const std::vector<std::string> ends = split(fill.substr(7, fill.size() - 8), ',');
  if (!fill.ends_with(')') || ends.size() != 2) {
    refuse("expected random(LOW,HIGH)");
  }
  const Number low = parse_number(type, ends[0]);
  const Number high = parse_number(type, ends[1]);
  if (!(low <= high) || !std::isfinite(high - low)) {
    refuse(fmt::format("there is no range from {} to {}", ends[0], ends[1]));
  }
  return {low, is_float(type) ? high : high + 1};
}

std::string filled(DType type, std::int64_t count, const std::string& fill,
                   std::mt19937_64& random) {
  std::string bytes;
  bytes.reserve(count * size_of(type));
  if (fill == "random" || fill.starts_with("random(")) {
    const auto [low, end] = random_range(type, fill);
    while (count-- > 0) {
      // The standard's distributions differ from one library to the next; its engines do not.
      const Number value = low + (end - low) * (random() >> 11) * 0x1p-53;
      bytes += encode_element(type, is_float(type) ? value : std::min(std::floor(value), end - 1));
    }
    return bytes;
  }

  const std::string element = encode_element(type, parse_number(type, fill));
  while (count-- > 0) {
    bytes += element;
  }
  return bytes;
}

Array parse_buffer(const std::string& head, const std::string& fill, const Device& device,
                   std::mt19937_64& random) {
  const std::size_t bracket = head.find('[');
  Array array{.dtype = parse_dtype(head.substr(0, bracket))};
  for (const std::string& size : split(head.substr(bracket + 1, head.size() - bracket - 2), ',')) {
    array.shape.push_back(static_cast<std::int64_t>(parse_number(i64, size)));
  }
  // The device refuses a shape that is wrong or too large before the host spends time on it.
  const std::int64_t count = Tensor::empty(device, array.dtype, array.shape).element_count();
  array.bytes = filled(array.dtype, count, fill, random);
  return array;
}

/// A view that stays within the buffer, or that a tensor map refuses.
Tensor view_of(const Tensor& buffer, const std::vector<std::int64_t>& shape,
               const std::vector<std::int64_t>& strides) {
  Tensor view = Tensor::wrap(buffer.device(), buffer.dtype(), shape, buffer.data(), strides);
  std::int64_t last = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    last += (shape[axis] - 1) * view.strides()[axis];
  }
  if (last >= buffer.element_count()) {
    refuse(
        fmt::format("the map reaches element {} of a buffer of {}", last, buffer.element_count()));
  }
  return view;
}

MappedTensor parse_map(const Tensor& buffer, const std::string& text) {
  std::map<std::string, std::vector<std::string>> settings = {
      {"box", {}},   {"swizzle", {"0"}}, {"steps", {}},  {"lower", {}},
      {"upper", {}}, {"shape", {}},      {"strides", {}}};
  for (const std::string& setting : split(text, ';')) {
    const std::vector<std::string> sides = split(setting, '=');
    if (sides.size() != 2 || sides[1].empty() || !settings.contains(sides[0])) {
      refuse(
          fmt::format("expected box, swizzle, steps, lower, upper, shape or strides, and "
                      "'=NUMBERS', not '{}'",
                      setting));
    }
    settings[sides[0]] = split(sides[1], ',');
  }

  const auto numbers = [&]<typename Integer = int>(const char* name, Integer /*type*/ = 0) {
    std::vector<Integer> parsed;
    for (const std::string& number : settings[name]) {
      parsed.push_back(static_cast<Integer>(parse_number(dtype_of<Integer>(), number)));
    }
    return parsed;
  };
  std::vector shape = numbers("shape", std::int64_t());
  if (shape.empty()) {
    shape.assign(buffer.shape().begin(), buffer.shape().end());
  }
  return {view_of(buffer, shape, numbers("strides", std::int64_t())),
          {numbers("box"), numbers("swizzle")[0], numbers("steps"), numbers("lower"),
           numbers("upper")}};
}

std::string describe(const Array& array) {
  return fmt::format("{}[{}]", to_string(array.dtype), fmt::join(array.shape, ","));
}

std::string coordinates(const std::vector<std::int64_t>& shape, std::int64_t index) {
  std::vector<std::int64_t> position(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; index /= shape[axis]) {
    position[axis] = index % shape[axis];
  }
  return fmt::format("[{}]", fmt::join(position, ","));
}

}  // namespace

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  for (std::size_t start = 0; !text.empty() && start <= text.size();) {
    const std::size_t end = std::min(text.find(separator, start), text.size());
    pieces.emplace_back(text.substr(start, end - start));
    start = end + 1;
  }
  return pieces;
}

KernelArgument::KernelArgument(const std::string& text, std::size_t position, const Device& device,
                               std::mt19937_64& random)
    : position_(position) {
  const std::size_t semicolon = text.ends_with(".npy") ? std::string::npos : text.find(';');
  parse(text.substr(0, semicolon), device, random);
  if (semicolon != std::string::npos) {
    if (!is_buffer()) {
      refuse("only a buffer can have a tensor map's settings");
    }
    mapped_ = parse_map(*passed_, text.substr(semicolon + 1));
  }
}

void KernelArgument::parse(const std::string& text, const Device& device, std::mt19937_64& random) {
  const std::size_t colon = text.find(':');
  const std::string head = text.substr(0, colon);
  const std::string value = colon == std::string::npos ? "" : text.substr(colon + 1);

  if (text.ends_with(".npy")) {
    initial_ = read_npy(text);
    allocate(device);
  } else if (text == "null") {
    initial_.bytes.resize(sizeof(void*));
  } else if (colon == std::string::npos) {
    refuse("expected TYPE:VALUE, TYPE[SHAPE]:FILL, FILE.npy, bytes:HEX or null");
  } else if (head == "bytes") {
    initial_.bytes = parse_hex(value);
  } else if (head.ends_with(']')) {
    initial_ = parse_buffer(head, value, device, random);
    allocate(device);
  } else {
    is_number_ = true;
    initial_.dtype = parse_dtype(head);
    initial_.bytes = encode_element(initial_.dtype, parse_number(initial_.dtype, value));
  }
}

void KernelArgument::allocate(const Device& device) {
  const std::size_t bytes = initial_.bytes.size() + 2 * guard_bytes;
  room_ = Tensor::empty(device, initial_.dtype,
                        {static_cast<std::int64_t>(bytes / size_of(initial_.dtype))});
  passed_ = room_;
  // A buffer with no address can be passed only from its start, so both guards come after it.
  if (room_->data() != nullptr) {
    front_bytes_ = guard_bytes;
    passed_ = Tensor::wrap(device, initial_.dtype, initial_.shape,
                           static_cast<char*>(room_->data()) + front_bytes_);
  }
}

std::int64_t KernelArgument::element_count() const {
  return initial_.bytes.size() / size_of(initial_.dtype);
}

Argument KernelArgument::argument() const {
  if (is_number_) {
    return {initial_.dtype, initial_.bytes.data()};
  }
  if (mapped_) {
    return *mapped_;
  }
  return is_buffer() ? Argument(*passed_) : Argument(initial_.bytes.data(), initial_.bytes.size());
}

/// A float is a signalling NaN, which shows in the results if it is read, and which arithmetic
/// changes. Each argument has its own, so a copy from one guard to another is seen too.
std::string KernelArgument::guard() const {
  const DType type = initial_.dtype;
  const std::uint64_t high = type == f16    ? 0xfc00
                             : type == bf16 ? 0xff80
                             : type == f32  ? 0xff80'0000
                             : type == f64  ? 0xfff0'0000'0000'0000
                                            : 0xa5a5'a5a5'a5a5'a580;
  const std::uint64_t bits = high | (1 + position_ % 63);
  return {reinterpret_cast<const char*>(&bits), size_of(type)};
}

void KernelArgument::reset() const {
  if (!is_buffer()) {
    return;
  }
  std::string guards = guard();
  while (guards.size() < 2 * guard_bytes) {
    guards += guards;
  }
  room_->write(guards.insert(front_bytes_, initial_.bytes).data());
}

void KernelArgument::check_guards() const {
  if (!is_buffer()) {
    return;
  }
  std::string guards(room_->byte_count(), '\0');
  room_->read(guards.data());
  guards.erase(front_bytes_, initial_.bytes.size());

  const std::size_t size = size_of(initial_.dtype);
  const std::string untouched = guard();
  for (std::size_t at = 0; at < guards.size(); ++at) {
    if (guards[at] != untouched[at % size]) {
      const std::int64_t element = static_cast<std::int64_t>(at / size - front_bytes_ / size) +
                                   (at < front_bytes_ ? 0 : element_count());
      throw std::runtime_error(fmt::format("the kernel wrote element {} of {}, which has {}",
                                           element, describe(initial_), element_count()));
    }
  }
}

Array KernelArgument::read() const {
  Array array{initial_.dtype, initial_.shape, std::string(passed_->byte_count(), '\0')};
  passed_->read(array.bytes.data());
  array.bytes.resize(initial_.bytes.size());
  return array;
}

void compare(const Array& actual, const Array& expected, double tolerance) {
  const DType type = actual.dtype;
  if (type != expected.dtype || actual.shape != expected.shape) {
    refuse(fmt::format("it is {}, but {} is expected", describe(actual), describe(expected)));
  }
  if (tolerance < 0) {
    tolerance = type == f64 ? 1e-12 : type == f32 ? 1e-5 : type == f16 ? 1e-3 : 8e-3;
  }

  const std::size_t count = actual.bytes.size() / size_of(type);
  std::size_t wrong = 0;
  std::string first;
  for (std::size_t index = 0; index < count; ++index) {
    const Number got = load_element(type, actual.bytes, index);
    const Number wanted = load_element(type, expected.bytes, index);
    const bool close = is_float(type) && std::isfinite(wanted) &&
                       std::abs(got - wanted) <= tolerance * (1 + std::abs(wanted));
    if (got != wanted && !close && !(std::isnan(got) && std::isnan(wanted)) && wrong++ == 0) {
      const int digits = type == f64 ? 17 : is_float(type) ? 9 : 20;
      first = fmt::format("{} is {:.{}g} instead of {:.{}g}", coordinates(actual.shape, index), got,
                          digits, wanted, digits);
    }
  }
  if (wrong > 0) {
    throw std::runtime_error(fmt::format("{} of {} elements differ: {}", wrong, count, first));
  }
}

}  // namespace braze::tools
