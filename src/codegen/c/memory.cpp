#include "codegen/c/memory.h"

#include <algorithm>

#include "base/error.h"
#include "base/format.h"
#include "loops/shared_layout.h"
#include "loops/walk.h"

namespace braze::codegen::c {
namespace {

using loops::Access;
using loops::BufferId;
using loops::Space;

constexpr int max_chunk_bytes = 16;

/// How a vector is cut into chunks, and a chunk into words of up to 32 bits.
struct Chunk {
  explicit Chunk(const Type& type)
      : element_bytes(static_cast<int>(size_of(type.element))),
        lanes(std::min(type.lanes, max_chunk_bytes / element_bytes)),
        bytes(lanes * element_bytes),
        words(std::max(bytes / 4, 1)) {}

  /// The word of a variable that holds the byte.
  std::string word(const std::string& variable, int byte) const {
    return words == 1 ? variable : variable + "." + "xyzw"[byte / 4];
  }

  std::string declaration(const std::string& variable, const std::vector<std::string>& from) const {
    return words == 1 ? format("bytes{} {} = {};", bytes, variable, from[0])
                      : format("bytes{} {} = {{{}}};", bytes, variable, join(from));
  }

  int element_bytes;
  int lanes;
  int bytes;
  int words;
};

std::string shifted(const std::string& word, const char* direction, int byte) {
  return byte % 4 == 0 ? word : format("({} {} {})", word, direction, byte % 4 * 8);
}

/// The lanes of a chunk that is not packed.
std::string unpack_lane(const Dialect& dialect, const Chunk& chunk, const std::string& variable,
                        DType type, int lane) {
  const int byte = lane * chunk.element_bytes;
  const std::string bits = chunk.element_bytes == 8
                               ? fill(dialect.join_words, type,
                                      {chunk.word(variable, byte + 4), chunk.word(variable, byte)})
                               : shifted(chunk.word(variable, byte), ">>", byte);
  return type == f32 || type == f64 ? format("as_{}({})", type, bits)
         : type == boolean          ? format("(u8){} != 0", bits)
                                    : format("({}){}", type, bits);
}

std::vector<std::string> words_of(const Type& type, const Parts& parts, int first) {
  const Chunk chunk(type);
  if (is_packed(type)) {
    return {parts.begin() + first / 2, parts.begin() + first / 2 + chunk.words};
  }

  std::vector<std::string> words(chunk.words);
  for (int lane = 0; lane < chunk.lanes; ++lane) {
    const int byte = lane * chunk.element_bytes;
    const std::string& part = parts[first + lane];
    const std::string bits = type.element == f32 || type.element == f64
                                 ? format("bits_{}({})", type.element, part)
                                 : format("(u{}){}", 8 * chunk.element_bytes, part);
    if (chunk.element_bytes == 8) {
      words[byte / 4] = "(u32)" + bits;
      words[byte / 4 + 1] = format("(u32)({} >> 32)", bits);
    } else {
      words[byte / 4] += byte % 4 == 0 ? "" : " | ";
      words[byte / 4] += shifted(chunk.element_bytes == 4 ? bits : "(u32)" + bits, "<<", byte);
    }
  }
  return words;
}

/// Whether the access touches its first `lanes` lanes.
Expr reaches(const Access& access, int lanes) {
  return access.count ? both(access.condition, sym::less_equal(lanes, *access.count))
                      : access.condition;
}

}  // namespace

Memory::Memory(const loops::Kernel& kernel, const Dialect& dialect, const Library& library,
               const Indices& indices, Writer& writer)
    : kernel_(kernel), dialect_(dialect), library_(library), indices_(indices), writer_(writer) {
  for (const loops::Buffer& buffer : kernel.buffers) {
    uses_.push_back({.paired = buffer.space == Space::local && is_half(buffer.element)});
  }

  for_each_statement(kernel.body, [&](const loops::Statement& statement) {
    loops::for_each<loops::Role::write>(statement, [&](BufferId id) { uses_[id].written = true; });
    if (const Access* access = access_of(statement)) {
      const auto* store = loops::as<loops::Store>(statement);
      const Type& type = (store ? store->value : loops::as<loops::Let>(statement)->value).type;
      uses_[access->buffer].paired &=
          is_packed(type) && access->index.divisor() % 2 == 0 && !access->count;
    }
  });
}

std::string Memory::name(BufferId id) const {
  // The prefix keeps a buffer's name from being a keyword, a helper or a variable.
  return format("b{}_{}", id, kernel_.buffers[id].name);
}

std::string Memory::pointer_type(BufferId id, const std::string& pointee) const {
  const bool global = kernel_.buffers[id].space == Space::global;
  return format("{}{}{}*", global ? dialect_.global_qualifier : dialect_.shared_qualifier,
                uses_[id].written ? "" : "const ", pointee);
}

void Memory::allocate(BufferId id) {
  const loops::Buffer& buffer = kernel_.buffers[id];
  const std::string element = storage_type(buffer.element);
  const std::int64_t extent = std::max<std::int64_t>(buffer.extent.value(), 1);

  if (buffer.space == Space::shared) {
    writer_.line(format("{0} const {1} = ({0})(shared_memory + {2});", pointer_type(id, element),
                        name(id), buffer.offset));
  } else if (uses_[id].paired) {
    writer_.line(format("u32 {}[{}];", name(id), (extent + 1) / 2));
  } else {
    writer_.line(format("{} {}[{}];", element, name(id), extent));
  }
}

std::string Memory::guard(const Expr& condition) const {
  return condition == 1 ? "" : indices_.condition(condition);
}

std::string Memory::swizzled(BufferId id, const Expr& index) const {
  const loops::Buffer& buffer = kernel_.buffers[id];
  const std::size_t mask = (buffer.tile->swizzle - max_chunk_bytes) / size_of(buffer.element);

  // The pattern repeats, so a loop over whole periods can work out the rest once. Accesses to one
  // chunk of a line then share an address.
  const auto [periods, lines, rest] = swizzle_parts(buffer, index);
  const auto chunk = static_cast<std::int64_t>(max_chunk_bytes / size_of(buffer.element));
  const Expr first = rest / chunk * chunk;
  if (first.constant() && 0 <= first.value() && first.value() <= static_cast<std::int64_t>(mask)) {
    return format("({} + ({} ^ ({} >> 3 & {})) + {})", indices_.operand(periods + lines), first,
                  indices_.operand(lines), mask, indices_.operand(rest - first));
  }
  return format("({2} + ({0} ^ ({0} >> 3 & {1})))", indices_.operand(lines + rest), mask,
                indices_.operand(periods));
}

std::string Memory::shared_address(BufferId id, const Expr& index) const {
  const loops::Buffer& buffer = kernel_.buffers[id];
  return format("({} + {} + {} * (u32){})",
                kernel_.maps.empty() ? "shared_address(shared_memory)" : "shared_start",
                buffer.offset, size_of(buffer.element), indices_.operand(index));
}

std::string Memory::address_of(const Access& access, int lane) const {
  const std::optional<loops::TileLayout>& tile = kernel_.buffers[access.buffer].tile;
  return tile && tile->swizzle != 0
             ? format("{} + {}", name(access.buffer), swizzled(access.buffer, access.index + lane))
             : indices_.address(name(access.buffer), access.index + lane);
}

std::string Memory::memory_at(const Access& access, int lane, int bytes) const {
  return format("({})({})", pointer_type(access.buffer, format("bytes{}", bytes)),
                address_of(access, lane));
}

std::string Memory::element_at(const Access& access, int lane) const {
  if (kernel_.buffers[access.buffer].space != Space::local) {
    return format("*({})", address_of(access, lane));
  }
  const Expr index = access.index + lane;
  return format("{}[{}]", name(access.buffer),
                indices_.text(uses_[access.buffer].paired ? index / 2 : index));
}

/// The helper's name, or nothing if the dialect has none for this buffer.
std::string Memory::predicated_load(BufferId id, int bytes) const {
  const bool may_move = !uses_[id].written && !kernel_.buffers[id].is_constant;
  const std::string helper = format("load_{}if_bytes{}", may_move ? "constant_" : "", bytes);
  return kernel_.buffers[id].space == Space::global && library_.has(helper) ? helper : "";
}

/// A constant is loaded early on purpose. A compiler would move a plain load down to its use, and
/// ptxas moves any load through the read-only cache below the wait for prior kernels.
bool Memory::is_pinned(BufferId id) const {
  return kernel_.buffers[id].is_constant && !predicated_load(id, max_chunk_bytes).empty();
}

Parts Memory::load(const Access& access, const Type& type) {
  if (access.skip) {
    fail(ErrorKind::unsupported, "kernel {} has a load that skips lanes, which only a CPU has",
         kernel_.name);
  }
  const Chunk chunk(type);
  const bool can_realign = chunk.bytes == max_chunk_bytes && !access.count &&
                           !uses_[access.buffer].written && library_.has("load_unaligned_if");
  if (kernel_.buffers[access.buffer].space == Space::local ||
      (type.lanes == 1 ? reaches(access, 1) == 1 && !is_pinned(access.buffer)
                       : !access.aligned && !can_realign)) {
    return load_elements(access, type);
  }

  Parts parts;
  for (int first = 0; first < type.lanes; first += chunk.lanes) {
    load_chunk(access, type, first, parts);
  }
  return parts;
}

void Memory::store(const Access& access, const Type& type, const Parts& parts) {
  if (kernel_.buffers[access.buffer].space == Space::local || type.lanes == 1) {
    store_elements(access, type, parts);
    return;
  }
  for (int first = 0; first < type.lanes; first += Chunk(type).lanes) {
    store_chunk(access, type, first, parts);
  }
}

void Memory::add_atomically(std::string_view function, const Access& access,
                            const std::string& value) {
  const DType element = kernel_.buffers[access.buffer].element;
  const std::string type = is_float(element)       ? to_string(element)
                           : size_of(element) == 4 ? "unsigned"
                                                   : "unsigned long long";
  writer_.guarded(guard(access.condition),
                  format("{0}(({1}*)({2}), ({1}){3});", function, type, address_of(access), value));
}

void Memory::start_copy(const loops::AsyncCopy& copy) {
  writer_.line(format("start_copy({}, {}, {});", address_of(copy.to), address_of(copy.from),
                      indices_.condition(copy.from.condition)));
}

Parts Memory::load_elements(const Access& access, const Type& type) const {
  const bool paired = uses_[access.buffer].paired;
  Parts parts;
  for (int lane = 0; lane < type.lanes; lane += paired ? 2 : 1) {
    const std::string wanted = guard(reaches(access, lane + 1));
    const std::string element = element_at(access, lane);
    parts.push_back(wanted.empty() ? element : format("({}) ? {} : 0", wanted, element));
  }
  return paired ? parts : from_lanes(type, std::move(parts));
}

void Memory::store_elements(const Access& access, const Type& type, const Parts& parts) {
  const bool paired = uses_[access.buffer].paired;
  for (int lane = 0; lane < type.lanes; lane += paired ? 2 : 1) {
    writer_.guarded(guard(reaches(access, lane + 1)),
                    format("{} = {};", element_at(access, lane),
                           paired ? parts[lane / 2] : lane_of(type, parts, lane)));
  }
}

/// Where the count falls inside the chunk, writes `move(memory, byte)` for each lane below it, or
/// for each word of a wider lane. `byte` is that memory's place in the chunk.
template <typename Move>
void Memory::move_cut_chunk(const Access& access, const Type& type, int first, const Move& move) {
  const Chunk chunk(type);
  const Expr is_cut =
      access.count ? both(reaches(access, first + 1), less(*access.count, first + chunk.lanes)) : 0;
  if (is_cut == 0 || chunk.lanes == 1) {
    return;
  }

  const int unit = std::min(chunk.element_bytes, 4);
  const std::string pointer = writer_.temporary();
  writer_.open(format("if ({})", indices_.condition(is_cut)));
  writer_.line(format("{} const {} = {};", pointer_type(access.buffer, format("bytes{}", unit)),
                      pointer, memory_at(access, first, unit)));
  for (int byte = 0; byte < chunk.bytes - chunk.element_bytes; byte += unit) {
    const int lane = byte / chunk.element_bytes;
    writer_.guarded(lane == 0 ? "" : indices_.compare(first + lane, "<", *access.count),
                    move(format("{}[{}]", pointer, byte / unit), byte));
  }
  writer_.close();
}

void Memory::load_chunk(const Access& access, const Type& type, int first, Parts& parts) {
  const Chunk chunk(type);
  const std::string variable = writer_.temporary();
  const std::string address = memory_at(access, first, chunk.bytes);
  const std::string whole = guard(reaches(access, first + chunk.lanes));

  if (!access.aligned && type.lanes > 1) {
    writer_.line(format("const bytes16 {} = load_unaligned_if({}, {}, {});", variable,
                        address_of(access, first), chunk.element_bytes,
                        whole.empty() ? "true" : whole));
  } else if (whole.empty() && !is_pinned(access.buffer)) {
    writer_.line(format("const bytes{} {} = *{};", chunk.bytes, variable, address));
  } else if (const std::string helper = predicated_load(access.buffer, chunk.bytes);
             !helper.empty()) {
    writer_.line(format("bytes{} {} = {}({}, {});", chunk.bytes, variable, helper, address,
                        whole.empty() ? "true" : whole));
  } else {
    writer_.line(chunk.declaration(variable, Parts(chunk.words, "0")));
    writer_.guarded(whole, format("{} = *{};", variable, address));
  }
  move_cut_chunk(access, type, first, [&](const std::string& memory, int byte) {
    return format("{} |= {};", chunk.word(variable, byte), shifted("(u32)" + memory, "<<", byte));
  });

  for (int lane = 0; lane < chunk.lanes; lane += is_packed(type) ? 2 : 1) {
    parts.push_back(is_packed(type) ? chunk.word(variable, 2 * lane)
                                    : unpack_lane(dialect_, chunk, variable, type.element, lane));
  }
}

void Memory::store_chunk(const Access& access, const Type& type, int first, const Parts& parts) {
  const Chunk chunk(type);
  const std::string variable = writer_.temporary();
  writer_.line("const " + chunk.declaration(variable, words_of(type, parts, first)));
  writer_.guarded(guard(reaches(access, first + chunk.lanes)),
                  format("*{} = {};", memory_at(access, first, chunk.bytes), variable));
  move_cut_chunk(access, type, first, [&](const std::string& memory, int byte) {
    return format("{} = {};", memory, shifted(chunk.word(variable, byte), ">>", byte));
  });
}

}  // namespace braze::codegen::c
