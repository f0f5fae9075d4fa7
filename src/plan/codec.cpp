#include "plan/codec.h"

#include <algorithm>
#include <cstring>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "symbolic/restore.h"

namespace braze::plan {
namespace {

template <typename T, typename Record>
concept Is = std::same_as<std::remove_const_t<T>, Record>;

// The members of each record. This stops compiling when one is added, until it is named here.
#define BRAZE_FIELDS(Record, ...)        \
  auto fields(Is<Record> auto& record) { \
    auto& [__VA_ARGS__] = record;        \
    return std::tie(__VA_ARGS__);        \
  }
BRAZE_FIELDS(device::Header, name, text)
BRAZE_FIELDS(device::Source, name, text, options, headers, instantiations)
BRAZE_FIELDS(device::Binary, bytes, symbols, log)
BRAZE_FIELDS(device::Syntax, prelude, function_qualifiers, entry_point, parameters, unpack,
             global_qualifier, shared_qualifier, restrict_qualifier, shared_memory, thread, block,
             blocks, barrier, shuffle)
BRAZE_FIELDS(device::LibraryTraits, name, matmul_types, convolution_types, adds_bias,
             needs_alignment)
BRAZE_FIELDS(device::MatrixInstruction, operands, sums, m, n, k, threads_down, threads_across,
             warps)
BRAZE_FIELDS(device::Target, name, dialect, compute_units, max_unit_threads, unit_registers,
             max_unit_blocks, max_block_threads, usual_block_threads, max_block, max_grid,
             max_cluster_blocks, warp_size, vector_bytes, block_shared_bytes, unit_shared_bytes,
             cache_bytes, has_f64, buffers_have_addresses, has_async_copies, has_tensor_maps,
             matrix_instructions, compute_capability, triple, processor, features, libraries,
             syntax)
BRAZE_FIELDS(sym::Requirement, condition, message, shapes)
BRAZE_FIELDS(Input, name, type, shape, values, updated_by)
BRAZE_FIELDS(Buffer, kind, type, count, port, data)
BRAZE_FIELDS(Output, name, buffer, shape, may_replace, length)
BRAZE_FIELDS(Variant, name, condition, library, is_fallback, is_slow_to_compile, estimated_time)
BRAZE_FIELDS(Kernel, sizes, variants, checks_indices)
BRAZE_FIELDS(MatmulSizes<Expr>, batch, m, n, k, a_transposed, b_transposed)
BRAZE_FIELDS(ConvolutionSizes<Expr>::Axis, input, output, kernel, stride, dilation, before)
BRAZE_FIELDS(ConvolutionSizes<Expr>, batch, channels, filters, groups, axes, transposed)
BRAZE_FIELDS(LibraryOperation<Expr>, type, sizes)
BRAZE_FIELDS(LoadStep::Launch, kernel, description)
BRAZE_FIELDS(LoadStep::Interleaving, runs)
BRAZE_FIELDS(LoadStep, work, result, operands)
BRAZE_FIELDS(IndexChecks::Node, name, limit)
BRAZE_FIELDS(IndexChecks, tag, nodes)
BRAZE_FIELDS(Step, kernel, buffers, sizes, needed, can_share, overwritable, replaces, is_rare,
             checks)
BRAZE_FIELDS(LaunchRule, coverage, numbers)
BRAZE_FIELDS(TensorMap<Expr>::Window, lower, upper)
BRAZE_FIELDS(TensorMap<Expr>, type, offset, extents, strides, box, swizzle, steps, window)
BRAZE_FIELDS(Code::Map, buffer, layout)
BRAZE_FIELDS(Code::Launch, source, entry, blocks, threads, cluster, shared_bytes, buffers, sizes,
             rule, binary, is_dependent_launch, maps)
BRAZE_FIELDS(Code::Call, operation, buffers)
BRAZE_FIELDS(Code, scratch_bytes, commands)
BRAZE_FIELDS(TensorType, type, shape)
BRAZE_FIELDS(ControlStep::If, condition)
BRAZE_FIELDS(ControlStep::NewSeed, origin)
BRAZE_FIELDS(ControlStep::Loop, steps, carried, scanned, counter, is_conditional, empty, joined)
BRAZE_FIELDS(ControlStep, action, routines, operands, results, defines, types, requirements,
             context)
BRAZE_FIELDS(Control, steps, slot_count, outputs, sample, lengths)
BRAZE_FIELDS(Plan, inputs, outputs, guards, requirements, buffers, kernels, load_steps, steps,
             control, is_built)
BRAZE_FIELDS(Built, plan, code, routines)
BRAZE_FIELDS(Port, name, type, shape)
BRAZE_FIELDS(Stored::Routine, inputs, takes_other_ranks, plans, overloads)
BRAZE_FIELDS(Stored, target, compiler, outputs, routines, decoder_routines)

template <typename Record>
  requires std::is_empty_v<Record>
auto fields(Record& /*record*/) {
  return std::tuple();
}

template <typename Pair>
  requires requires(Pair pair) { pair.second; }
auto fields(Pair& pair) {
  return std::tie(pair.first, pair.second);
}

template <typename T>
concept Number = std::integral<T> || std::is_enum_v<T>;

/// What comes in place of an earlier string's or expression's position.
constexpr std::int64_t first_time = -1;

class Writer {
 public:
  explicit Writer(Sections& sections) : sections_(sections) {}

  std::string bytes() && { return std::move(bytes_); }

  /// Seven bits to a byte, with the sign in the lowest.
  template <Number T>
  void put(const T& number) {
    const auto value = static_cast<std::int64_t>(number);
    auto bits = static_cast<std::uint64_t>(value) << 1 ^ static_cast<std::uint64_t>(value >> 63);
    for (; bits >= 128; bits >>= 7) {
      bytes_ += static_cast<char>(bits | 128);
    }
    bytes_ += static_cast<char>(bits);
  }

  void put(const std::string& text) {
    const auto [entry, is_new] = strings_.try_emplace(text, strings_.size());
    put(is_new ? first_time : entry->second);
    if (is_new) {
      put(text.size());
      bytes_ += text;
    }
  }

  /// Expressions are told apart by address, since two symbols of one name may differ in range.
  void put(const Expr& expr) {
    put(expr.kind());
    if (expr.constant()) {
      return put(expr.value());
    }
    const bool is_symbol = expr.kind() == sym::Kind::symbol;
    const void* node = is_symbol ? static_cast<const void*>(&expr.name()) : expr.operands().data();
    if (const auto known = exprs_.find(node); known != exprs_.end()) {
      return put(known->second);
    }

    put(first_time);
    if (is_symbol) {
      put_each(expr.name(), expr.bounds().lower, expr.bounds().upper, expr.divisor());
    } else {
      put_each(expr.operands(), expr.coefficients(), expr.value());
    }
    exprs_.emplace(node, exprs_.size());
  }

  void put(const SharedBytes& data) {
    put(data.bytes.size());
    if (data.bytes.empty()) {
      return;
    }
    const auto holds = [&](const Section& section) {
      const std::less_equal<const char*> up_to;
      const std::string_view whole = section.data.bytes;
      return up_to(whole.data(), data.bytes.data()) &&
             up_to(data.bytes.data() + data.bytes.size(), whole.data() + whole.size());
    };
    if (const auto found = std::ranges::find_if(sections_, holds); found != sections_.end()) {
      return put_each(found - sections_.begin(), data.bytes.data() - found->data.bytes.data());
    }

    // Each plan folds its constants for itself.
    const auto twin = std::ranges::find(sections_, data.bytes,
                                        [](const Section& section) { return section.data.bytes; });
    put_each(twin - sections_.begin(), 0);
    if (twin == sections_.end()) {
      sections_.push_back({"constant", data});
    }
  }

  template <typename T>
  void put(const T& value) {
    if constexpr (requires { fields(value); }) {
      std::apply([&](const auto&... members) { put_each(members...); }, fields(value));
    } else if constexpr (requires { value.index(); }) {
      put(value.index());
      std::visit([&](const auto& chosen) { put(chosen); }, value);
    } else if constexpr (requires { *value; }) {
      put(static_cast<bool>(value));
      if (value) {
        put(*value);
      }
    } else {
      put(value.size());
      for (const auto& item : value) {
        put(item);
      }
    }
  }

 private:
  void put_each(const auto&... values) { (put(values), ...); }

  Sections& sections_;
  std::string bytes_;
  std::unordered_map<std::string_view, std::int64_t> strings_;
  std::unordered_map<const void*, std::int64_t> exprs_;
};

class Reader {
 public:
  Reader(std::string_view bytes, const Sections& sections) : rest_(bytes), sections_(sections) {}

  template <typename T>
  T read() {
    T value = blank(std::type_identity<T>());
    get(value);
    return value;
  }

 private:
  template <typename T>
  static T blank(std::type_identity<T>) {
    return T{};
  }

  /// Clang deletes the default constructor of a variant of nested classes with initialisers.
  template <typename First, typename... Others>
  static std::variant<First, Others...> blank(std::type_identity<std::variant<First, Others...>>) {
    return First{};
  }

  static void check(bool is_sound) {
    if (!is_sound) {
      fail_argument("the bundle is damaged: its plans make no sense");
    }
  }

  std::string_view take(std::size_t count) {
    check(count <= rest_.size());
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

  template <typename Items>
  static const auto& at(const Items& items, std::size_t index) {
    check(index < items.size());
    return items[index];
  }

  template <Number T>
  void get(T& number) {
    std::uint64_t bits = 0;
    for (int shift = 0;; shift += 7) {
      check(shift < 64);
      const std::uint64_t byte = static_cast<unsigned char>(take(1)[0]);
      bits |= (byte & 127) << shift;
      if (byte < 128) {
        break;
      }
    }
    number = static_cast<T>(static_cast<std::int64_t>(bits >> 1 ^ -(bits & 1)));
  }

  void get(std::string& text) {
    const auto index = read<std::int64_t>();
    text = index == first_time ? strings_.emplace_back(take(read<std::size_t>()))
                               : at(strings_, index);
  }

  void get(Expr& expr) {
    const auto kind = read<sym::Kind>();
    const auto number = read<std::int64_t>();
    if (kind == sym::Kind::constant || number != first_time) {
      expr = kind == sym::Kind::constant ? number : at(exprs_, number);
    } else if (kind == sym::Kind::symbol) {
      const auto name = read<std::string>();
      const sym::Interval range{read<std::int64_t>(), read<std::int64_t>()};
      expr = exprs_.emplace_back(sym::symbol(name, range, read<std::int64_t>()));
    } else {
      const auto operands = read<std::vector<Expr>>();
      const auto coefficients = read<std::vector<std::int64_t>>();
      expr = exprs_.emplace_back(restore(kind, operands, coefficients, read<std::int64_t>()));
    }
  }

  void get(SharedBytes& data) {
    if (const auto size = read<std::size_t>(); size != 0) {
      const SharedBytes& whole = at(sections_, read<std::size_t>()).data;
      const auto offset = read<std::size_t>();
      check(offset <= whole.bytes.size() && size <= whole.bytes.size() - offset);
      data = {whole.owner, whole.bytes.substr(offset, size)};
    }
  }

  template <typename T>
  void get(std::vector<T>& items) {
    for (auto count = read<std::size_t>(); count > 0; --count) {
      items.push_back(read<T>());
    }
  }

  template <typename T, std::size_t Count>
  void get(std::array<T, Count>& items) {
    check(read<std::size_t>() == Count);
    std::ranges::for_each(items, [&](T& item) { get(item); });
  }

  template <typename T>
  void get(std::optional<T>& value) {
    if (read<bool>()) {
      value = read<T>();
    }
  }

  template <typename T>
  void get(std::shared_ptr<const T>& value) {
    if (read<bool>()) {
      value = std::make_shared<const T>(read<T>());
    }
  }

  template <typename... Choices>
  void get(std::variant<Choices...>& value) {
    auto index = read<std::size_t>();
    check(((index-- == 0 && (value = read<Choices>(), true)) || ...));
  }

  template <typename Record>
  void get(Record& record) {
    std::apply([&](auto&... members) { (get(members), ...); }, fields(record));
  }

  std::string_view rest_;
  const Sections& sections_;
  std::vector<std::string_view> strings_;
  std::vector<Expr> exprs_;
};

std::string bytes_of(const auto& value, Sections& sections) {
  Writer writer(sections);
  writer.put(value);
  return std::move(writer).bytes();
}

}  // namespace

std::string_view release() {
  return BRAZE_PLAN_RELEASE;
}

std::string encode(const Stored& stored, Sections& sections) {
  return bytes_of(stored, sections);
}

Stored decode(std::string_view bytes, const Sections& sections) {
  return Reader(bytes, sections).read<Stored>();
}

std::string encode(const std::optional<Code>& code) {
  Sections none;
  return bytes_of(code, none);
}

std::optional<Code> decode_code(std::string_view bytes) {
  return Reader(bytes, {}).read<std::optional<Code>>();
}

std::string encode(const device::Target& target) {
  Sections none;
  return bytes_of(target, none);
}

}  // namespace braze::plan
