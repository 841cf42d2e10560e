// Counts strong template matches per block of windows. Reference: backends.reference.scanning.match_excess.
#include "common.cuh"

constexpr int MATCH_THREADS = 128, EXCESS_THREADS = 512;
constexpr int MATCH_STRIDE_PX = 3, MATCH_BLOCK = 12, STRONG_MEDIANS = 3, MOSTLY_MASKED = 1 << 14;

// One thread per window of one image. Reads tables[image], writes responses[image].
extern "C" __global__ void __launch_bounds__(MATCH_THREADS) match_template(
    const unsigned* __restrict__ tables, int table_rows, int table_columns, const int* __restrict__ boxes,
    int n_boxes, unsigned neutral, int rows, int columns, int* __restrict__ responses) {
  const int window = blockIdx.x * MATCH_THREADS + threadIdx.x;
  if (window >= rows * columns) return;
  const unsigned* table = tables + (long long)blockIdx.y * table_rows * table_columns;
  const int corner = 4 * MATCH_STRIDE_PX * (window / columns * table_columns + window % columns);
  unsigned total = -neutral;
  for (int box = 0; box < n_boxes; box++) total += weighted_box(table, corner, reinterpret_cast<const int4*>(boxes)[box]);
  responses[(long long)blockIdx.y * rows * columns + window] = total;
}

// One block per image: the median, and then a thread per block of windows.
extern "C" __global__ void __launch_bounds__(EXCESS_THREADS) count_excess(
    const int* __restrict__ responses, int rows, int columns, short* __restrict__ excess) {
  responses += (long long)blockIdx.x * rows * columns;
  const long long limit = STRONG_MEDIANS * (long long)median_of_positive(rows * columns, [&](int i) { return abs(responses[i]); });
  const int across = columns / MATCH_BLOCK, n_blocks = rows / MATCH_BLOCK * across;
  for (int block = threadIdx.x; block < n_blocks; block += EXCESS_THREADS) {
    const int* first = responses + MATCH_BLOCK * (block / across * columns + block % across);
    int strong = 0, live = 0;
#pragma unroll 12
    for (int i = 0; i < MATCH_BLOCK * MATCH_BLOCK; i++) {
      const int value = first[i / MATCH_BLOCK * columns + i % MATCH_BLOCK];
      strong += (value > limit) - (value < -limit), live += value != 0;
    }
    excess[(long long)blockIdx.x * n_blocks + block] = 2 * live > MATCH_BLOCK * MATCH_BLOCK ? strong : MOSTLY_MASKED;
  }
}
