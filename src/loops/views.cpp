#include "loops/views.h"

#include "symbolic/facts.h"

namespace braze::loops {
namespace {

/// Where a window starts, along each of the view's axes but the first.
std::vector<Expr> corner_of(const View& view, Expr window) {
  std::vector<Expr> corner;
  for (const auto& [count, before, step] : view.windows) {
    corner.push_back(window % count * step - before);
    window = window / count;
  }
  corner.push_back(window);
  return corner;
}

/// The element of the view that goes to a place in the tile.
std::vector<Expr> element_of(const TileLoad& load, const Expr& line, const Expr& along) {
  std::vector<Expr> element = load.start;
  element[0] = element[0] + along;
  element[1] = element[1] + line;
  if (!load.view.windows.empty()) {
    const std::vector<Expr> corner = corner_of(load.view, element[1]);
    for (std::size_t axis = 1; axis < element.size(); ++axis) {
      element[axis] = corner[axis - 1] + (axis + 1 < element.size() ? load.start[axis + 1] : 0);
    }
  }
  return element;
}

}  // namespace

void copy_from_view(KernelBuilder& builder, const TileLoad& load) {
  const View& view = load.view;
  const bool down = builder.kernel().buffers[load.tile].tile->column_major;
  const int lanes =
      AsyncCopy::bytes / static_cast<int>(size_of(builder.kernel().buffers[view.buffer].element));
  const bool has_whole_runs =
      sym::Facts(builder.kernel().condition).proves(divisible(view.extents[0], lanes));

  builder.copy_tile(load.tile, down, lanes, [&](const Expr& row, const Expr& column) {
    const std::vector<Expr> element = element_of(load, down ? column : row, down ? row : column);
    Access access{view.buffer, view.offset};
    for (std::size_t axis = 0; axis < element.size(); ++axis) {
      access.index = access.index + element[axis] * (axis == 0 ? 1 : view.strides[axis - 1]);
      access.condition = sym::all_of({access.condition, sym::less_equal(0, element[axis]),
                                      less(element[axis], view.extents[axis])});
    }
    if (!has_whole_runs) {
      access.count = view.extents[0] - element[0];
    }
    return builder.load(access, lanes);
  });
}

TensorMap<Expr> map_of(const View& view, const Buffer& tile) {
  TensorMap<Expr> map{tile.element,
                      view.offset,
                      view.extents,
                      view.strides,
                      {tile.tile->pitch(tile.element), tile.tile->lines()},
                      tile.tile->swizzle};
  if (view.windows.empty()) {
    map.box.resize(view.extents.size(), 1);
    return map;
  }

  map.steps.assign(view.extents.size(), 1);
  map.window.emplace();
  for (std::size_t axis = 1; axis <= view.windows.size(); ++axis) {
    const auto& [count, before, step] = view.windows[axis - 1];
    map.steps[axis] = step;
    map.window->lower.push_back(-before);
    map.window->upper.push_back((count - 1) * step - before - (view.extents[axis] - 1));
  }
  return map;
}

std::vector<Expr> map_coordinates(const TileLoad& load) {
  std::vector<Expr> coordinates = load.start;
  if (!load.view.windows.empty()) {
    const std::vector<Expr> corner = corner_of(load.view, load.start[1]);
    coordinates.insert(coordinates.erase(coordinates.begin() + 1), corner.begin(), corner.end());
  }
  return coordinates;
}

}  // namespace braze::loops
