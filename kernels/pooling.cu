// From candidates to peaks. One thread per row of a table. Reference: backends.reference.pooling.
// Rows go into one linked list per square cell, one radius wide. Their order in a list changes no sum.
#include "common.cuh"

constexpr int POOLING_THREADS = 128;
constexpr int POOLING_SHIFT = 12, POOLING_MARGIN = 32, ODDS_BITS = 12, KERNEL_SHIFT = 7;

__device__ __forceinline__ int2 place_of(const int* row) {
  return make_int2((row[CENTRE_X] >> POOLING_SHIFT) + POOLING_MARGIN, (row[CENTRE_Y] >> POOLING_SHIFT) + POOLING_MARGIN);
}

// Empty cells surround each image.
__device__ __forceinline__ long long cell_of(const int* row, int radius, int down, int across) {
  const int2 at = place_of(row);
  return ((long long)row[IMAGE] * down + at.y / radius + 1) * across + at.x / radius + 1;
}

__device__ __forceinline__ int tie_break(const int* row) { return unsigned(row[WINDOW]) << ORIENTATION_BITS | row[ORIENTATION]; }

// A float's bits are Mitchell's logarithm, plus a constant.
__device__ __forceinline__ int score_of(int odds) { return (__float_as_int(float(odds)) >> 9) * 4 / 7; }

// `heads` starts as zeros, and 0 ends a list.
extern "C" __global__ void __launch_bounds__(POOLING_THREADS) chain_candidates(
    const int* __restrict__ table, int capacity, int radius, int down, int across, int* heads, int* __restrict__ next) {
  const long long own = 1 + (long long)blockIdx.x * POOLING_THREADS + threadIdx.x;
  if (own <= min(table[0], capacity)) next[own] = atomicExch(&heads[cell_of(table + own * CANDIDATE_COLUMNS, radius, down, across)], int(own));
}

// Appends the rows that are maxima within `peak`. If `pool` is not 0, each first pools the rows within it.
extern "C" __global__ void __launch_bounds__(POOLING_THREADS) keep_maxima(
    const int* __restrict__ table, int capacity, int radius, int down, int across,
    const int* __restrict__ heads, const int* __restrict__ next, int peak, int pool, int out_capacity, int* out) {
  const long long number = 1 + (long long)blockIdx.x * POOLING_THREADS + threadIdx.x;
  if (number == 1) out[1] = table[0] > capacity ? table[0] : table[1];
  if (number > min(table[0], capacity)) return;
  const int* own = table + number * CANDIDATE_COLUMNS;
  const int2 at = place_of(own);
  const int* middle = heads + cell_of(own, radius, down, across);
  const auto for_each_neighbour = [&](auto visit) {
    for (int cell = 0; cell < 9; cell++) {
      for (long long other = middle[(cell / 3 - 1) * across + cell % 3 - 1]; other; other = next[other]) {
        const int* row = table + other * CANDIDATE_COLUMNS;
        const int2 there = place_of(row);
        const int dx = there.x - at.x, dy = there.y - at.y, squared = dx * dx + dy * dy;
        visit(row, dx, dy, squared, max(pool * pool - squared, 0) >> KERNEL_SHIFT);
      }
    }
  };

  int score = own[SCORE], x = own[CENTRE_X], y = own[CENTRE_Y], top = score;
  bool is_beaten = false;
  for_each_neighbour([&](const int* row, int, int, int squared, int kernel) {
    is_beaten |= squared <= peak * peak && row[SCORE] + (tie_break(row) < tie_break(own)) > score;
    if (kernel) top = max(top, row[SCORE]);
  });
  if (is_beaten) return;
  if (pool) {
    int mass = 0, moment_x = 0, moment_y = 0;
    for_each_neighbour([&](const int* row, int dx, int dy, int, int kernel) {
      const int doublings = max(top - row[SCORE], 0) * 7 >> 2;
      const int odds = ((2 * SCORE_ONE - doublings % SCORE_ONE) << ODDS_BITS) / (2 * SCORE_ONE) >> min(doublings / SCORE_ONE, 15);
      const int weight = odds * kernel >> KERNEL_SHIFT;
      mass += weight, moment_x += weight * dx, moment_y += weight * dy;
    });
    x += int(float(moment_x) / float(mass) * (1 << POOLING_SHIFT));
    y += int(float(moment_y) / float(mass) * (1 << POOLING_SHIFT));
    score = top + score_of(mass) - score_of(pool * pool >> KERNEL_SHIFT << (ODDS_BITS - KERNEL_SHIFT));
  }
  if (const int slot = atomicAdd(out, 1); slot < out_capacity) {
    int* row = out + (slot + 1LL) * CANDIDATE_COLUMNS;
    row[IMAGE] = own[IMAGE], row[ORIENTATION] = own[ORIENTATION], row[WINDOW] = own[WINDOW];
    row[SCORE] = score, row[CENTRE_X] = x, row[CENTRE_Y] = y;
  }
}
