#include <cstring>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <vector>

#include "tests/fuzz/load.h"

namespace braze::fuzz {
namespace {

using protozero::pbf_wire_type;

struct Field {
  protozero::pbf_tag_type tag;
  pbf_wire_type type;
  std::int64_t number = 0;
  std::string bytes = {};
};

/// None unless the bytes are a message.
std::vector<Field> fields_of(const std::string& message) {
  std::vector<Field> fields;
  try {
    for (protozero::pbf_reader reader(message); reader.next();) {
      Field& field = fields.emplace_back(Field{reader.tag(), reader.wire_type()});
      if (field.type == pbf_wire_type::fixed64) {
        return {};
      }
      if (field.type == pbf_wire_type::length_delimited) {
        field.bytes = reader.get_bytes();
      } else {
        field.number =
            field.type == pbf_wire_type::varint ? reader.get_int64() : reader.get_sfixed32();
      }
    }
  } catch (const protozero::exception&) {
    return {};
  }
  return fields;
}

std::string message_of(const std::vector<Field>& fields) {
  std::string message;
  protozero::pbf_writer writer(message);
  for (const auto& [tag, type, number, bytes] : fields) {
    if (type == pbf_wire_type::length_delimited) {
      writer.add_bytes(tag, bytes);
    } else if (type == pbf_wire_type::varint) {
      writer.add_int64(tag, number);
    } else {
      writer.add_sfixed32(tag, static_cast<std::int32_t>(number));
    }
  }
  return message;
}

/// Changes, drops or repeats one field at any depth, or one i64 of a tensor's data.
std::string mutated(std::string bytes, Dice& dice) {
  std::vector<Field> fields = fields_of(bytes);
  if (fields.empty()) {
    const std::int64_t number = dice.number();
    if (bytes.empty() || bytes.size() % sizeof number != 0) {
      return "";
    }
    std::memcpy(&bytes[dice.below(bytes.size() / sizeof number) * sizeof number], &number,
                sizeof number);
    return bytes;
  }

  // Names are many, and changing one only breaks the graph.
  auto field = fields.begin() + dice.below(fields.size());
  while (!field->bytes.empty() && field->bytes.size() % 8 != 0 && fields_of(field->bytes).empty() &&
         !dice.one_in(8)) {
    field = fields.begin() + dice.below(fields.size());
  }

  if (dice.one_in(16)) {
    fields.erase(field);
  } else if (dice.one_in(16)) {
    fields.insert(field, Field(*field));
  } else {
    field->number = dice.number();
    field->bytes = mutated(field->bytes, dice);
  }
  return message_of(fields);
}

}  // namespace
}  // namespace braze::fuzz

std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t room, unsigned seed) {
  using namespace braze::fuzz;
  constexpr protozero::pbf_tag_type graph_tag = 7;

  Dice dice(seed);
  std::vector<Field> model = fields_of({data, size});
  const auto graph = std::ranges::find(model, graph_tag, &Field::tag);
  if (graph == model.end() || dice.one_in(8)) {
    return deliver(dice.one_in(2) ? mutated({data, size}, dice) : "", data, size, room);
  }
  graph->bytes = mutated(graph->bytes, dice);
  return deliver(message_of(model), data, size, room);
}

int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  return braze::fuzz::load({data, size});
}
