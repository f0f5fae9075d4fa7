#include "schedule/sort/network.h"

#include <array>
#include <bit>
#include <utility>

namespace braze::schedule::sort {
namespace {

/// Batcher's odd-even merge sort of eight, which has the fewest comparisons possible.
constexpr std::array<std::pair<int, int>, 19> sort_of_eight = {{{0, 1},
                                                                {2, 3},
                                                                {4, 5},
                                                                {6, 7},
                                                                {0, 2},
                                                                {1, 3},
                                                                {4, 6},
                                                                {5, 7},
                                                                {1, 2},
                                                                {5, 6},
                                                                {0, 4},
                                                                {1, 5},
                                                                {2, 6},
                                                                {3, 7},
                                                                {2, 4},
                                                                {3, 5},
                                                                {1, 2},
                                                                {3, 4},
                                                                {5, 6}}};

/// Below this, merging the lanes costs more than they save.
constexpr int least_capacity_for_lanes = 256;
/// With lanes the items are held twice, and a CPU's stack has room for so many words.
constexpr int most_words_for_lanes = 16384;

int lanes_for(int capacity, int words, const device::Target& target) {
  const bool pays = target.is_cpu() && capacity >= least_capacity_for_lanes &&
                    capacity * words <= most_words_for_lanes;
  return pays ? target.vector_bytes / static_cast<int>(size_of(u64)) : 1;
}

/// An unused item after every eight keeps a warp's threads in different banks, at every stride.
template <typename Position>
Position padded(const Position& position) {
  return position + position / radix;
}

Expr shifted(KernelBuilder& builder, ScalarOp op, const Expr& x, const Expr& bits) {
  return as_index(builder, builder.apply(op, {builder.index(x, u32), builder.index(bits, u32)}));
}

}  // namespace

std::int64_t network_bytes(int capacity, int words) {
  return std::int64_t{padded(capacity)} * words * static_cast<int>(size_of(u64));
}

Expr ceil_log2(const Expr& size, int least, int most) {
  Expr bits = least;
  for (int bit = least; bit < most; ++bit) {
    bits = bits + less(std::int64_t{1} << bit, size);
  }
  return bits;
}

Expr shifted_left(KernelBuilder& builder, const Expr& x, const Expr& bits) {
  return shifted(builder, ScalarOp::shift_left, x, bits);
}

Expr shifted_right(KernelBuilder& builder, const Expr& x, const Expr& bits) {
  return shifted(builder, ScalarOp::shift_right, x, bits);
}

Network::Network(KernelBuilder& builder, const Team& team, int capacity, int words,
                 const device::Target& target)
    : builder_(builder),
      team_(team),
      lanes_(lanes_for(capacity, words, target)),
      capacity_(capacity / lanes_) {
  const int teams = builder.kernel().threads / team.size;
  for (int word = 0; word < words; ++word) {
    items_.buffers.push_back(
        builder.allocate("items", block_memory(builder), u64, teams * padded(capacity)));
    if (lanes_ > 1) {
      merged_.buffers.push_back(builder.allocate("merged", block_memory(builder), u64, capacity));
    }
  }
}

Item Network::operator[](const Expr& position) const {
  return lanes_ > 1 ? merged_.load(builder_, position) : load(address(position));
}

Expr Network::address(const Expr& position) const {
  const bool has_banks = builder_.kernel().threads > 1;
  return has_banks ? team_.number() * padded(capacity_) +
                         padded(builder_.name(position, {0, capacity_ - 1}))
                   : position * lanes_;
}

void Network::sort(const Expr& length, const Expr& wanted, const Source& source) const {
  if (lanes_ == 1) {
    sort_lanes(length, wanted, source);
    return;
  }

  const Expr vectors = builder_.name(ceil_div(length, lanes_));
  builder_.loop(0, vectors * lanes_, 1, [&](const Expr& position) {
    merged_.store(builder_, position, source(position, less(position, length)));
  });
  sort_lanes(vectors, min(wanted, vectors), [&](const Expr& position, const Expr& exists) {
    return merged_.load(builder_, position * lanes_, exists, lanes_);
  });
  merge_lanes(vectors, wanted);
}

/// Each result is the earliest of the lanes' heads, whose lane then moves on.
void Network::merge_lanes(const Expr& length, const Expr& wanted) const {
  // A lane that runs out meets padding.
  const Item padding = or_padding(builder_, 0, load(0));
  items_.store(builder_, address(length), padding);

  // A head is an item, and then its place.
  ItemArray heads;
  for (std::size_t word = 0; word <= padding.size(); ++word) {
    heads.buffers.push_back(builder_.allocate("heads", loops::Space::local, u64, lanes_));
  }
  const auto start_at = [&](const Expr& place) {
    Item head = items_.load(builder_, place);
    head.push_back(builder_.index(place, u64));
    heads.store(builder_, place % lanes_, head);
  };
  const auto item_of = [](const Item& head) { return Item(head.begin(), head.end() - 1); };
  for (int lane = 0; lane < lanes_; ++lane) {
    start_at(lane);
  }

  builder_.loop(0, wanted, 1, [&](const Expr& position) {
    std::vector<Item> rivals;
    for (int lane = 0; lane < lanes_; ++lane) {
      rivals.push_back(heads.load(builder_, lane));
    }
    for (std::size_t i = 0; i + 1 < rivals.size(); i += 2) {
      const Value wins = precedes(builder_, item_of(rivals[i]), item_of(rivals[i + 1]));
      rivals.push_back(choose(builder_, wins, rivals[i], rivals[i + 1]));
    }
    merged_.store(builder_, position, item_of(rivals.back()));
    start_at(as_index(builder_, rivals.back().back()) + lanes_);
  });
}

void Network::sort_lanes(const Expr& length, const Expr& wanted, const Source& source) const {
  const int most = std::countr_zero(static_cast<unsigned>(capacity_));
  // The passes need not reason about these sums.
  const auto bits_of = [&](const Expr& size) {
    const Expr bits = ceil_log2(size, radix_bits, most);
    return bits.constant() ? bits : as_index(builder_, builder_.index(bits, i32));
  };
  const Levels levels{bits_of(wanted), bits_of(length)};
  load_runs(levels, length, source);

  builder_.loop(radix_bits + 1, levels.all + 1, 1, [&](const Expr& level) {
    const Expr bits = min(level, levels.growing);
    const Expr size = shifted_left(builder_, 1, levels.all + bits - level);
    builder_.when(less(levels.growing, level), [&] { keep_earlier_half(size); });

    // A run that is all padding is in order already.
    const Expr runs = shifted_right(builder_, length - 1, bits) + 1;
    merge_runs(levels, level, bits, min(size, shifted_left(builder_, runs, bits)));
  });
}

/// The next level joins an ascending run with a descending one: its neighbour while runs grow, and
/// then its counterpart in the other half. One bit of the position tells which a run is.
std::vector<Expr> Network::places(const Levels& levels, const Expr& level, const Expr& first,
                                  const Expr& step) const {
  const Expr bit =
      select(less(level, levels.growing), level,
             select(less(level, levels.all), levels.all + levels.growing - 1 - level, levels.all));
  const Expr descends = equal(shifted_right(builder_, first, bit) % 2, 1);
  const Expr start = builder_.name(first + select(descends, (radix - 1) * step, 0));
  const Expr stride = builder_.name(select(descends, -step, step));

  std::vector<Expr> addresses;
  for (int i = 0; i < radix; ++i) {
    addresses.push_back(address(start + i * stride));
  }
  return addresses;
}

void Network::load_runs(const Levels& levels, const Expr& length, const Source& source) const {
  const Expr filled = ceil_div(length, radix);
  const Expr runs = shifted_left(builder_, 1, levels.all - radix_bits);
  builder_.loop(team_.member(), runs, team_.size, [&](const Expr& run) {
    // Any item may start in any run, so neighbouring threads read neighbours.
    std::vector<Item> items;
    for (int i = 0; i < radix; ++i) {
      const Expr position = run + i * filled;
      items.push_back(source(position, both(less(run, filled), less(position, length))));
    }
    for (const auto& [a, b] : sort_of_eight) {
      put_in_order(builder_, items[a], items[b]);
    }
    const std::vector<Expr> addresses = places(levels, radix_bits, run * radix, 1);
    for (int i = 0; i < radix; ++i) {
      items_.store(builder_, addresses[i], items[i]);
    }
  });
  builder_.barrier();
}

/// Of an ascending run and a descending one, the earlier item of each pair is among the earlier
/// half of all. Together those are bitonic.
void Network::keep_earlier_half(const Expr& half) const {
  builder_.loop(team_.member(), half, team_.size, [&](const Expr& position) {
    Item own = load(address(position));
    Item other = load(address(position + half));
    put_in_order(builder_, own, other);
    items_.store(builder_, address(position), own);
  });
  builder_.barrier();
}

/// Sorts each bitonic run of 2^bits items. The last round may repeat stages, which changes nothing.
void Network::merge_runs(const Levels& levels, const Expr& level, const Expr& bits,
                         const Expr& length) const {
  builder_.loop(0, bits, radix_bits, [&](const Expr& done) {
    const Expr low_bits = max(bits - done - radix_bits, 0);
    const Expr step = shifted_left(builder_, 1, low_bits);
    builder_.loop(team_.member(), length / radix, team_.size, [&](const Expr& group) {
      const Expr first = group + (radix - 1) * step * shifted_right(builder_, group, low_bits);
      const std::vector<Expr> addresses = places(levels, level, first, step);
      std::vector<Item> items;
      for (const Expr& each : addresses) {
        items.push_back(load(each));
      }
      for (int distance = radix / 2; distance > 0; distance /= 2) {
        for (int i = 0; i < radix; ++i) {
          if ((i & distance) == 0) {
            put_in_order(builder_, items[i], items[i + distance]);
          }
        }
      }
      for (int i = 0; i < radix; ++i) {
        items_.store(builder_, addresses[i], items[i]);
      }
    });
    builder_.barrier();
  });
}

}  // namespace braze::schedule::sort
