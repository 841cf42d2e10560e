// Every feature on every training window. Reference: backends.reference.feature_bins.
// Tables are stored [channel][y][x][window], so neighbouring lanes read neighbouring words.
#include "common.cuh"

constexpr int WINDOW_THREADS = 128;
constexpr int FEATURE_THREADS = 512;

// One thread per row of one window's table. Reads windows, writes running row sums to tables.
extern "C" __global__ void __launch_bounds__(WINDOW_THREADS) sum_window_rows(
    const unsigned char* __restrict__ windows, int n_windows, int n_channels, int side_px,
    unsigned* __restrict__ tables) {
  const long long window = blockIdx.x * WINDOW_THREADS + threadIdx.x;
  if (window >= n_windows) return;
  const int channel = blockIdx.z, y = blockIdx.y, side = side_px + 1;
  const long long first_pixel = ((window * n_channels + channel) * side_px + y - 1) * side_px;
  unsigned sum = 0;
  for (int x = 0; x < side; x++) {
    if (x && y) sum += windows[first_pixel + x - 1];
    tables[((long long)(channel * side + y) * side + x) * n_windows + window] = sum;
  }
}

// One thread per column of one window's table. Turns row sums into the table, in place.
extern "C" __global__ void __launch_bounds__(WINDOW_THREADS) sum_window_columns(
    unsigned* tables, int n_windows, int side_px) {
  const int window = blockIdx.x * WINDOW_THREADS + threadIdx.x;
  if (window >= n_windows) return;
  const int channel = blockIdx.z, x = blockIdx.y, side = side_px + 1;
  unsigned sum = 0;
  for (int y = 0; y < side; y++) {
    unsigned* entry = tables + ((long long)(channel * side + y) * side + x) * n_windows + window;
    *entry = sum += *entry;
  }
}

// Calls visit(copy, window, value) for this thread's share of one feature's values.
template <class Visitor>
__device__ __forceinline__ void for_each_value(const unsigned* tables, long long n_windows,
                                               const int4* boxes, int n_copies, Visitor visit) {
  for (int copy = 0; copy < n_copies; copy++, boxes += MAX_BOXES) {
    const int4 a = boxes[0], b = boxes[1], c = boxes[2];
#pragma unroll 1
    for (int window = threadIdx.x; window < n_windows; window += FEATURE_THREADS) {
      unsigned value = weighted_box(tables + window, a, n_windows);
      if (b.w) value += weighted_box(tables + window, b, n_windows);
      if (c.w) value += weighted_box(tables + window, c, n_windows);
      visit(copy, window, int(value));
    }
  }
}

// One block per feature: a pass for its range, and a pass that bins it.
// Reads tables, writes bins[feature][copy][window] and scales[feature] = (low, step).
extern "C" __global__ void __launch_bounds__(FEATURE_THREADS, 1) bin_features(
    const unsigned* __restrict__ tables, int n_windows, const int* __restrict__ offsets,
    int n_copies, int n_bins, unsigned char* __restrict__ bins, int* __restrict__ scales) {
  __shared__ int least, greatest;
  const long long first_copy = (long long)blockIdx.x * n_copies;
  const int4* boxes = reinterpret_cast<const int4*>(offsets) + first_copy * MAX_BOXES;
  if (threadIdx.x == 0) least = VALUE_LIMIT, greatest = -VALUE_LIMIT;
  __syncthreads();

  int low = VALUE_LIMIT, high = -VALUE_LIMIT;
  for_each_value(tables, n_windows, boxes, n_copies, [&](int, int, int value) {
    low = min(low, value), high = max(high, value);
  });
  atomicMin(&least, low);
  atomicMax(&greatest, high);
  __syncthreads();

  low = least;
  const unsigned step = (greatest - low) / n_bins + 1;
  for_each_value(tables, n_windows, boxes, n_copies, [&](int copy, int window, int value) {
    bins[(first_copy + copy) * n_windows + window] = unsigned(value - low) / step;
  });
  if (threadIdx.x == 0) scales[2 * blockIdx.x] = low, scales[2 * blockIdx.x + 1] = step;
}
