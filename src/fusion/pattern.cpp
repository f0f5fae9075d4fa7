#include "fusion/pattern.h"

namespace braze::fusion {

Pattern pattern_of(const graph::Shape& shape, const graph::Shape& small) {
  Pattern runs = {1};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const bool kept = shape[axis] == small[axis];
    if (shape[axis] != 1 && kept != (runs.size() % 2 == 1)) {
      runs.emplace_back(1);
    }
    runs.back() = runs.back() * shape[axis];
  }
  return runs.size() == 1 ? Pattern() : runs;
}

bool cross(const Pattern& a, const Pattern& b) {
  const Pattern& along = a.size() < b.size() ? a : b;
  const Pattern& across = a.size() < b.size() ? b : a;
  return along.size() == 2 && across == Pattern{1, along[0], along[1]};
}

}  // namespace braze::fusion
