// A block takes a tile of rows, which are the queries of all heads that share one head of keys, and
// walks along the keys 64 at a time with a running softmax. The scores never leave its registers.
#include "compiler/attention.h"

namespace braze::compiler {

std::string_view attention_source() {
  return R"cuda(
typedef unsigned short Half;
typedef unsigned u32;
typedef long long i64;
#define DEVICE static __device__ __forceinline__
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)
#define HIDDEN __int_as_float(0xff800000)
#if HAS_BIAS
#define WITH_BIAS(...) __VA_ARGS__
#else
#define WITH_BIAS(...)
#endif

constexpr int threads = 128;
constexpr int tile_keys = 64;
constexpr int block_rows = 64 * row_tiles;
// A head in steps of 16. The gap after a row puts the next one in other banks.
constexpr int steps = (head_size + 15) / 16;
constexpr int pitch = 16 * steps + 8;
// Scores are kept unscaled, so a bias is divided by the scale.
constexpr float to_exponent = scale * 1.44269504f;
// A tile is skipped if its bias lies this far below 0 and the peaks so far, as a mask's does.
constexpr float negligible = -30000 / scale;
// What a thread copies of the bias for each tile: 16 keys in each of its rows.
constexpr int bias_vectors = is_bias_wide ? 4 : 2;
constexpr bool may_be_huge = is_bf16 || is_bias_wide;
constexpr int bias_rows = bias_has_rows ? 2 * row_tiles : 1;

DEVICE void await_turn() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

DEVICE float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

DEVICE u32 pack(float low, float high) {
  u32 pair;
  asm("cvt.rn." ELEMENT "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

DEVICE float widen(Half x) {
  float wide = __uint_as_float((u32)x << 16);
  if (!is_bf16) asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x));
  return wide;
}

// A 16 by 16 tile times a 16 by 8 one. Lane l has columns l % 4 * 2 and the next of the sums, first
// in row l / 4 and then 8 rows below.
DEVICE void multiply_add(float (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32." ELEMENT "." ELEMENT ".f32"
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Four 8 by 8 tiles. Each lane names one row.
#define LOAD_TILES(how, to, row)                                                          \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0, %1, %2, %3}, [%4];"  \
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])                       \
               : "r"((u32)__cvta_generic_to_shared(row)) : "memory")

// Starts `count` copies of 16 bytes to shared memory, with zeros for those that do not exist.
struct Copy {
  Half* to;
  const Half* from;
  bool exists;
};

// What several threads copy goes through the first-level cache.
template <int count, bool is_shared, typename Describe>
DEVICE void start_copies(bool is_aligned, Describe describe) {
  if (is_aligned) {
    EACH(i, count) {
      const Copy copy = describe(i);
      const u32 to = __cvta_generic_to_shared(copy.to), bytes = copy.exists ? 16 : 0;
#define START(cache)                                             \
  asm volatile("cp.async." cache ".shared.global [%0], [%1], 16, %2;" \
               :: "r"(to), "l"(copy.from), "r"(bytes) : "memory")
      if (is_shared) START("ca"); else START("cg");
    }
    return;
  }
#pragma unroll 1
  for (int i = 0; i < 8 * count; ++i) {
    const Copy copy = describe(i / 8);
    copy.to[i % 8] = copy.exists ? copy.from[i % 8] : 0;
  }
  asm volatile("" ::: "memory");
}

DEVICE void await_copies() {
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncthreads();
}

// Keys are stored in the order that gives each lane the scores of 16 neighbours.
DEVICE int slot_of(int key) { return key % 16 / 2 * 8 + key / 16 * 2 + key % 2; }

// A row of what this thread has copied. The lowest finite numbers must stay finite.
DEVICE void read_bias(float (&to)[16], const Half* own) {
  u32 words[4 * bias_vectors];
  EACH(i, bias_vectors) {
    const uint4 four = *(const uint4*)(own + i * threads * 8);
    words[4 * i] = four.x, words[4 * i + 1] = four.y;
    words[4 * i + 2] = four.z, words[4 * i + 3] = four.w;
  }
  EACH(i, 16) {
    const u32 word = words[i * bias_vectors / 4];
    const float x = is_bias_wide ? __uint_as_float(word) : widen(word >> i % 2 * 16);
    to[i] = x * (may_be_huge && fabsf(x) > 1e30f ? 1 : 1 / scale);
  }
}

// exp(scale * (score - shift)). In one step, the rounding of a huge shift would overflow it.
DEVICE float weight_of(float score, float shift) {
  return power_of_two(may_be_huge ? (score - shift) * to_exponent
                                  : fmaf(score, to_exponent, -shift * to_exponent));
}

// What turns the weights for an earlier peak into those for this shift.
DEVICE float fade_of(float peak, float shift) {
  return power_of_two(may_be_huge ? (peak - shift) * to_exponent
                                  : __fmul_rn(peak, to_exponent) - __fmul_rn(shift, to_exponent));
}

// What turns a row's sums into its results. A row of zeros may have sums that are NaN.
struct Normalizer {
  bool is_zero;
  float factor;

  __device__ Normalizer(float total, bool has_keys)
      : is_zero(!has_keys || (zeroed == 1 && total == 0) || (zeroed == 2 && !(total > 0))),
        factor(1 / total) {}
  __device__ u32 operator()(float low, float high) const {
    return is_zero ? 0 : pack(low * factor, high * factor);
  }
};

#define ROWS(x) i64 x##_first, i64 x##_batch, i64 x##_head, i64 x##_row
#define BUFFERS \
  Half* result, const Half* q, const Half* k, const Half* v, \
  WITH_BIAS(const Half* bias,) float* partial

// With several pieces, `partial` gets [row, piece, head_size + 2]: the sums, peak and total.
extern "C" __global__ void __launch_bounds__(threads, resident_blocks) attend(
    BUFFERS, i64 pieces, i64 piece_tiles, i64 is_aligned, i64 batches, i64 queries, i64 heads,
    i64 keys, i64 reach, ROWS(q), ROWS(k), ROWS(v) WITH_BIAS(, ROWS(bias))) {
  // Two stages, each with a tile of keys and one of values, and then the bias.
  extern __shared__ __align__(16) Half stages[];
  constexpr int tile = tile_keys * pitch;
  const int lane = threadIdx.x % 32;

  const u32 rows = queries * group;
  const u32 row_blocks = (rows + block_rows - 1) / block_rows;
  const u32 key_heads = (u32)heads / group;
  const u32 top = (row_blocks - 1 - blockIdx.x % row_blocks) * block_rows;
  const u32 piece = blockIdx.x / row_blocks % (u32)pieces;
  const u32 key_head = blockIdx.x / row_blocks / (u32)pieces % key_heads;
  const u32 batch = blockIdx.x / row_blocks / (u32)pieces / key_heads;
  const u32 warp_top = top + threadIdx.x / 32 * 16 * row_tiles;

  const int begin = piece * piece_tiles * tile_keys;
  const i64 seen = is_causal ? (min(top + block_rows, rows) - 1) / group + reach + 1 : keys;
  const int end = max(min(min(begin + piece_tiles * tile_keys, keys), seen), 0ll);
  k += k_first + batch * k_batch + key_head * k_head;
  v += v_first + batch * v_batch + key_head * v_head;
  q += q_first + batch * q_batch + key_head * group * q_head;

  const auto row_of = [&](int t, int half) { return warp_top + 16 * t + 8 * half + lane / 4; };
  const auto start_tile = [&](int first, Half* stage) {
    start_copies<2 * steps, false>(is_aligned, [&](int i) {
      const u32 vector = threadIdx.x + i / 2 * threads;
      const int key = vector / (2 * steps), column = vector % (2 * steps) * 8;
      return Copy{stage + i % 2 * tile + slot_of(key) * pitch + column,
                  (i % 2 == 0 ? k + (first + key) * k_row : v + (first + key) * v_row) + column,
                  first + key < end && column < head_size};
    });
  };
#if HAS_BIAS
  // If all rows have one bias, the lanes of a warp's first row copy it for the others.
  const int copier = bias_has_rows ? threadIdx.x : threadIdx.x - lane + lane % 4;
  Half* const own_bias = stages + 4 * tile + copier * 8;
  const auto start_bias = [&](int first) {
    if (copier != threadIdx.x) return;
    start_copies<bias_rows * bias_vectors, true>(is_aligned, [&](int i) {
      const u32 row = min(row_of(0, i / bias_vectors), rows - 1), key = first + lane % 4 * 16;
      const i64 index = bias_first + batch * bias_batch + row / group * bias_row +
                        (key_head * group + row % group) * bias_head + key;
      return Copy{own_bias + i * threads * 8,
                  bias + index * (bias_vectors / 2) + i % bias_vectors * 8, key < end};
    });
  };
#endif

  // The queries pass through the second stage.
  await_turn();
  start_copies<steps * row_tiles, false>(is_aligned, [&](int i) {
    const u32 vector = threadIdx.x + i * threads;
    const u32 row = top + vector / (2 * steps), column = vector % (2 * steps) * 8;
    return Copy{stages + 2 * tile + (row - top) * pitch + column,
                q + row / group * q_row + row % group * q_head + column,
                row < rows && column < head_size};
  });
  start_tile(begin, stages);
  WITH_BIAS(start_bias(begin));
  await_copies();
  u32 own[row_tiles][steps][4];
  EACH(t, row_tiles) EACH(s, steps) {
    const int row = warp_top - top + 16 * t + lane % 16;
    LOAD_TILES("", own[t][s], stages + 2 * tile + row * pitch + 16 * s + lane / 16 * 8);
  }
  __syncthreads();

  float sums[row_tiles][2 * steps][4] = {}, totals[row_tiles][2] = {}, peaks[row_tiles][2];
  EACH(t, row_tiles) EACH(half, 2) peaks[t][half] = HIDDEN;

  for (int first = begin, parity = 0; first < end; first += tile_keys, parity ^= 1) {
    const Half* const stage = stages + parity * 2 * tile;
    const bool has_next = first + tile_keys < end;
    if (has_next) start_tile(first + tile_keys, stages + (parity ^ 1) * 2 * tile);

    // The scores start as the bias.
    float scores[row_tiles][8][4] = {};
    const auto score = [&](int t, int half, int i) -> float& {
      return scores[t][i / 2][2 * half + i % 2];
    };
    bool matters = warp_top < rows &&
                   (!is_causal || first <= (warp_top + 16 * row_tiles - 1) / group + reach);
#if HAS_BIAS
    float added[16], highest;
    bool is_faint = true;
    EACH(t, row_tiles) EACH(half, 2) {
      if (2 * t + half < bias_rows) {
        read_bias(added, own_bias + (2 * t + half) * bias_vectors * threads * 8);
        highest = HIDDEN;
        EACH(i, 16) highest = fmaxf(highest, added[i]);
      }
      EACH(i, 16) score(t, half, i) = added[i];
      is_faint &= highest == HIDDEN || highest - fminf(peaks[t][half], 0) < negligible;
    }
    matters &= !__all_sync(~0u, is_faint);
    __syncwarp();
    if (has_next) start_bias(first + tile_keys);
#endif

    if (matters) {
      EACH(s, steps) EACH(j, 4) {
        u32 b[4];
        const int slot = 16 * j + lane / 16 * 8 + lane % 8;
        LOAD_TILES("", b, stage + slot * pitch + 16 * s + lane / 8 % 2 * 8);
        EACH(t, row_tiles) {
          multiply_add(scores[t][2 * j], own[t][s], b[0], b[1]);
          multiply_add(scores[t][2 * j + 1], own[t][s], b[2], b[3]);
        }
      }

      const int last = first + tile_keys - 1;
      if (last >= end || (is_causal && last > warp_top / group + reach)) {
        EACH(t, row_tiles) EACH(half, 2) {
          const i64 own_end = is_causal ? min(row_of(t, half) / group + reach + 1, (i64)end) : end;
          const int count = max(own_end, 0ll) - first - lane % 4 * 16;
          EACH(i, 16) score(t, half, i) = i < count ? score(t, half, i) : HIDDEN;
        }
      }

      EACH(t, row_tiles) EACH(half, 2) {
        // fmaxf passes over a NaN, which then spoils the total.
        float peak = peaks[t][half];
        EACH(i, 16) peak = fmaxf(peak, score(t, half, i));
        EACH(i, 2) peak = fmaxf(peak, __shfl_xor_sync(~0u, peak, 1 << i));
        const float shift = peak == HIDDEN ? 0 : peak;
        const float fade = fade_of(peaks[t][half], shift);
        peaks[t][half] = peak;
        totals[t][half] *= fade;
        EACH(i, 16) totals[t][half] += score(t, half, i) = weight_of(score(t, half, i), shift);
        EACH(j, 2 * steps) EACH(i, 2) sums[t][j][2 * half + i] *= fade;
      }

      EACH(j, 4) {
        u32 weights[row_tiles][4];
        EACH(t, row_tiles) EACH(i, 4) {
          const int key = 4 * j + i / 2 * 2;
          weights[t][i] = pack(score(t, i % 2, key), score(t, i % 2, key + 1));
        }
        EACH(s, steps) {
          u32 b[4];
          const int slot = 16 * j + lane % 16;
          LOAD_TILES(".trans", b, stage + tile + slot * pitch + 16 * s + lane / 16 * 8);
          EACH(t, row_tiles) {
            multiply_add(sums[t][2 * s], weights[t], b[0], b[1]);
            multiply_add(sums[t][2 * s + 1], weights[t], b[2], b[3]);
          }
        }
      }
    }
    await_copies();
  }

  EACH(t, row_tiles) EACH(half, 2) {
    float total = totals[t][half];
    EACH(i, 2) total += __shfl_xor_sync(~0u, total, 1 << i);
    const u32 row = row_of(t, half);
    if (row >= rows) continue;

    const i64 place = (batch * queries + row / group) * heads + key_head * group + row % group;
    if (pieces > 1) {
      float2* const to = (float2*)(partial + (place * pieces + piece) * (head_size + 2));
      EACH(j, head_size / 8) {
        to[4 * j + lane % 4] = {sums[t][j][2 * half], sums[t][j][2 * half + 1]};
      }
      if (lane % 4 == 0) to[head_size / 2] = {peaks[t][half], total};
      continue;
    }
    const Normalizer normalize(total, keys != 0);
    EACH(j, head_size / 8) {
      const u32 pair = normalize(sums[t][j][2 * half], sums[t][j][2 * half + 1]);
      Half* const to = result + place * head_size + 8 * j + lane % 4 * 2;
      if (is_aligned) {
        *(u32*)to = pair;
      } else {
        to[0] = pair, to[1] = pair >> 16;
      }
    }
  }
}

// A block for each row, and a thread for each of its elements.
extern "C" __global__ void __launch_bounds__(threads) merge_pieces(BUFFERS, i64 pieces) {
  await_turn();
  const float* const row = partial + blockIdx.x * pieces * (head_size + 2);
  float peak = HIDDEN;
  for (int piece = threadIdx.x % 32; piece < pieces; piece += 32) {
    peak = fmaxf(peak, row[piece * (head_size + 2) + head_size]);
  }
  EACH(i, 5) peak = fmaxf(peak, __shfl_xor_sync(~0u, peak, 1 << i));
  if (threadIdx.x >= head_size) return;

  float sum = 0, total = 0;
#pragma unroll 16
  for (int piece = 0; piece < pieces; ++piece) {
    const float* const part = row + piece * (head_size + 2);
    const float fade = fade_of(part[head_size], peak == HIDDEN ? 0 : peak);
    sum += fade * part[threadIdx.x];
    total += fade * part[head_size + 1];
  }
  result[(i64)blockIdx.x * head_size + threadIdx.x] = Normalizer(total, true)(sum, 0);
}
)cuda";
}

}  // namespace braze::compiler
