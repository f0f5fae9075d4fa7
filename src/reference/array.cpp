#include "reference/array.h"

#include "base/error.h"

namespace braze::reference {

Element Element::from_scalar(Scalar scalar) {
  return is_float(scalar.type()) ? from_real(scalar.as_double())
                                 : from_integer(scalar.as_integer());
}

Scalar Element::to_scalar(DType type) const {
  return is_float(type) ? Scalar::from_double(type, real()) : Scalar::from_integer(type, integer());
}

std::int64_t element_count(const Sizes& shape) {
  std::int64_t count = 1;
  for (const std::int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(count, size, &count)) {
      fail_argument("no array can have the shape [{}]", join(shape));
    }
  }
  return count;
}

Array Array::zeros(DType type, const Sizes& shape) {
  return {type, shape, std::vector<Element>(element_count(shape))};
}

Array Array::from_doubles(DType type, const Sizes& shape, const std::vector<double>& values) {
  if (values.size() != element_count(shape)) {
    fail_argument("{} values do not make {}[{}]", values.size(), type, join(shape));
  }

  Array array = zeros(type, shape);
  for (std::size_t i = 0; i < values.size(); ++i) {
    array.elements[i] = Element::from_scalar(Scalar::from_double(type, values[i]));
  }
  return array;
}

Array Array::from_bytes(DType type, const Sizes& shape, std::string_view bytes) {
  const std::size_t size = size_of(type);
  if (bytes.size() != element_count(shape) * size) {
    fail_argument("{} bytes do not make {}[{}]", bytes.size(), type, join(shape));
  }

  Array array = zeros(type, shape);
  for (std::size_t i = 0; i < array.elements.size(); ++i) {
    array.elements[i] = Element::from_scalar(Scalar::load(type, bytes.data() + i * size));
  }
  return array;
}

std::vector<double> Array::to_doubles() const {
  std::vector<double> values;
  values.reserve(elements.size());
  for (const Element element : elements) {
    values.push_back(is_float(type) ? element.real() : element.to_scalar(type).as_double());
  }
  return values;
}

std::string Array::to_bytes() const {
  const std::size_t size = size_of(type);
  std::string bytes(elements.size() * size, '\0');
  for (std::size_t i = 0; i < elements.size(); ++i) {
    elements[i].to_scalar(type).store(bytes.data() + i * size);
  }
  return bytes;
}

}  // namespace braze::reference
