#include "device/parameter_type.h"

#include "base/dtype.h"
#include "base/error.h"

namespace braze::device {
namespace {

bool can_read(DType parameter, DType given) {
  if (parameter == given || is_byte(parameter) || is_byte(given)) {
    return true;
  }
  return is_integer(parameter) && size_of(parameter) == size_of(given) &&
         (is_integer(given) || is_half(given));
}

}  // namespace

void check_type(std::string_view kernel, const FunctionFacts& facts, std::size_t index,
                ParameterType given) {
  const auto& types = facts.parameter_types;
  const std::optional<ParameterType> wanted = index < types.size() ? types[index] : std::nullopt;
  if (wanted && wanted->is_pointer == given.is_pointer &&
      !can_read(wanted->element, given.element)) {
    fail_argument("argument {} of {} is {}{}, but the parameter {} {}", index + 1, kernel,
                  given.is_pointer ? "a tensor of " : "", given.element,
                  given.is_pointer ? "points to" : "is", wanted->element);
  }
}

}  // namespace braze::device
