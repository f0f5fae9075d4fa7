#include "loops/views.h"

#include <algorithm>

#include "loops/walk.h"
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

/// The load's start, moved on to a place in the tile.
std::vector<Expr> start_at(const TileLoad& load, const TileLayout& tile, const Expr& row,
                           Expr column) {
  if (const int width = tile.columns / load.pieces; load.pieces > 1) {
    column = column / width * load.apart + column % width;
  }
  std::vector<Expr> start = load.start;
  start[0] = start[0] + (tile.column_major ? row : column);
  start[1] = start[1] + (tile.column_major ? column : row);
  return start;
}

int lines_in_box(const TileLoad& load, const TileLayout& tile) {
  return tile.column_major ? tile.lines() / load.pieces : tile.lines();
}

/// The element of the view that goes to a place in the tile.
std::vector<Expr> element_of(const TileLoad& load, const TileLayout& tile, const Expr& row,
                             const Expr& column) {
  std::vector<Expr> element = start_at(load, tile, row, column);
  if (!load.view.windows.empty()) {
    const std::vector<Expr> corner = corner_of(load.view, element[1]);
    for (std::size_t axis = 1; axis < element.size(); ++axis) {
      element[axis] = corner[axis - 1] + (axis + 1 < element.size() ? load.start[axis + 1] : 0);
    }
  }
  return element;
}

Access access_of(const TileLoad& load, const Kernel& kernel, const Expr& row, const Expr& column,
                 int lanes) {
  const View& view = load.view;
  const std::vector<Expr> element = element_of(load, *kernel.buffers[load.tile].tile, row, column);
  Access access{view.buffer, view.offset};
  for (std::size_t axis = 0; axis < element.size(); ++axis) {
    access.index = access.index + element[axis] * (axis == 0 ? 1 : view.strides[axis - 1]);
    access.condition = sym::all_of({access.condition, sym::less_equal(0, element[axis]),
                                    less(element[axis], view.extents[axis])});
  }
  if (!sym::Facts(kernel.condition).proves(divisible(view.extents[0], lanes))) {
    access.count = view.extents[0] - element[0];
  }
  return access;
}

}  // namespace

std::vector<TileLoads> loads_of(const Pipeline& pipeline) {
  std::vector<TileLoads> tiles;
  for (const Statement& statement : pipeline.load) {
    if (const TileLoad* load = as<TileLoad>(statement)) {
      if (tiles.empty() || tiles.back()[0]->tile != load->tile) {
        tiles.emplace_back();
      }
      tiles.back().push_back(load);
    }
  }
  return tiles;
}

void copy_from_views(KernelBuilder& builder, const TileLoads& loads) {
  const Buffer tile = builder.kernel().buffers[loads[0]->tile];
  const int lanes = AsyncCopy::bytes / static_cast<int>(size_of(tile.element));

  const auto run_at = [&](const Expr& row, const Expr& column) {
    std::optional<Value> run;
    for (const TileLoad* load : loads) {
      Access access = access_of(*load, builder.kernel(), row, column, lanes);
      access.condition = both(access.condition, loads.size() > 1 ? load->is_needed : 1);
      const Value own = builder.load(access, lanes);
      run = run ? builder.apply(ScalarOp::select,
                                {builder.index(load->is_needed, boolean), own, *run})
                : own;
    }
    return *run;
  };
  builder.copy_tile(loads[0]->tile, tile.tile->column_major, lanes, run_at);
}

int mapped_length(const TileLoads& loads, const Buffer& tile) {
  const TileLoad& load = *loads[0];
  const std::int64_t extent = load.view.extents[0].constant().value_or(0);
  const int line = tile.tile->line_length();
  const bool is_short = loads.size() == 1 && !load.view.windows.empty() && load.start[0] == 0 &&
                        extent > 0 && extent < line && line == tile.tile->pitch(tile.element) &&
                        extent * size_of(tile.element) % AsyncCopy::bytes == 0;
  return is_short ? static_cast<int>(extent) : line;
}

TensorMap<Expr> map_of(const TileLoad& load, const Buffer& tile, int length) {
  const View& view = load.view;
  TensorMap<Expr> map{
      tile.element,
      view.offset,
      view.extents,
      view.strides,
      {std::min(tile.tile->pitch(tile.element), length), lines_in_box(load, *tile.tile)},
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

std::vector<MappedBox> boxes_of(const TileLoad& load, const Buffer& tile) {
  const TileLayout& layout = *tile.tile;
  std::vector<MappedBox> boxes;
  for (int along = 0; along < layout.line_length(); along += layout.pitch(tile.element)) {
    for (int line = 0; line < layout.lines(); line += lines_in_box(load, layout)) {
      const auto [row, column] =
          layout.column_major ? std::pair(along, line) : std::pair(line, along);
      std::vector<Expr> start = start_at(load, layout, row, column);
      if (!load.view.windows.empty()) {
        const std::vector<Expr> corner = corner_of(load.view, start[1]);
        start.insert(start.erase(start.begin() + 1), corner.begin(), corner.end());
      }
      boxes.push_back({layout.place(tile.element, row, column), std::move(start)});
    }
  }
  return boxes;
}

}  // namespace braze::loops
