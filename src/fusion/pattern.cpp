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

}  // namespace braze::fusion
