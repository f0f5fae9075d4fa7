#include "loops/sizes.h"

#include <algorithm>
#include <unordered_set>

#include "loops/walk.h"

namespace braze::loops {
namespace {

bool stands_for_itself(const SizeArgument& size) {
  return size.symbol == size.value && size.symbol.bounds() == size.value.bounds() &&
         size.symbol.divisor() == size.value.divisor() && size.type == i64;
}

}  // namespace

std::vector<Expr> host_sizes(const Kernel& kernel) {
  std::vector<Expr> sizes;
  std::unordered_set<Expr> seen;
  const auto add = [&](const Expr& expr) {
    for (const Expr& symbol : symbols_of(expr)) {
      if (seen.insert(symbol).second) {
        sizes.push_back(symbol);
      }
    }
  };

  for (const SizeArgument& size : kernel.sizes) {
    add(size.value);
  }
  for (const MapArgument& map : kernel.maps) {
    map.layout.map([&](const Expr& size) {
      add(size);
      return size;
    });
  }
  add(kernel.condition);
  add(kernel.blocks);
  return sizes;
}

bool takes_host_sizes(const Kernel& kernel) {
  return std::ranges::all_of(kernel.sizes, stands_for_itself) &&
         host_sizes(kernel).size() == kernel.sizes.size();
}

Kernel with_host_sizes(Kernel kernel) {
  sym::Substitution values;
  for (const SizeArgument& size : kernel.sizes) {
    if (!stands_for_itself(size)) {
      values.emplace(size.symbol, size.value);
    }
  }

  if (!values.empty()) {
    for_each_statement(kernel.body, [&](Statement& statement) {
      for_each<Role::index>(statement, [&](Expr& index) { index = substitute(index, values); });
    });
    for (Buffer& buffer : kernel.buffers) {
      buffer.extent = substitute(buffer.extent, values);
    }
  }

  const std::vector<Expr> sizes = host_sizes(kernel);
  kernel.sizes.clear();
  for (const Expr& size : sizes) {
    kernel.sizes.push_back({size, size});
  }
  return kernel;
}

}  // namespace braze::loops
