// Every feature on every training window. Reference: backends.reference.learning.
// Tables are stored [tile][channel][y][x][lane] for tiles of 32 windows. A warp then reads whole cache
// lines, and a block reads only one tile, which fits its multiprocessor's cache.
#include "common.cuh"

constexpr int WINDOW_WARPS = 8;
constexpr int FEATURE_WARPS = 16, FEATURES_PER_BLOCK = 128;

// One block per tile and channel: its warps take the rows, and then the columns.
// The last tile is padded with copies of the last window.
extern "C" __global__ void __launch_bounds__(WINDOW_WARPS * WARP) integrate_windows(
    const unsigned char* __restrict__ windows, int n_windows, int side_px, unsigned* tables) {
  const int lane = threadIdx.x % WARP, side = side_px + 1;
  const long long window = min(int(blockIdx.x * WARP + lane), n_windows - 1);
  const unsigned char* pixels = windows + (window * gridDim.y + blockIdx.y) * side_px * side_px;
  unsigned* table = tables + ((long long)blockIdx.x * gridDim.y + blockIdx.y) * side * side * WARP + lane;
  for (int y = threadIdx.x / WARP; y < side; y += WINDOW_WARPS) {
    unsigned sum = 0;
    for (int x = 0; x < side; x++) table[(y * side + x) * WARP] = sum += x && y ? pixels[(y - 1) * side_px + x - 1] : 0;
  }
  __syncthreads();
  for (int x = threadIdx.x / WARP; x < side; x += WINDOW_WARPS) {
    unsigned sum = 0;
    for (int y = 0; y < side; y++) table[(y * side + x) * WARP] = sum += table[(y * side + x) * WARP];
  }
}

// A block's share: one tile, and some features. Neighbouring blocks share the tile.
struct Share {
  int tile, first_feature, end_feature;
  const unsigned* table;

  __device__ Share(const unsigned* tables, int tile_words, int n_features) {
    const int n_groups = (n_features + FEATURES_PER_BLOCK - 1) / FEATURES_PER_BLOCK, group = blockIdx.x % n_groups;
    tile = blockIdx.x / n_groups, table = tables + (long long)tile * tile_words;
    first_feature = group * FEATURES_PER_BLOCK + threadIdx.x / WARP;
    end_feature = min((group + 1) * FEATURES_PER_BLOCK, n_features);
  }

  // `row` is the index of one copy of one feature.
  __device__ int value(const int* offsets, int row) const {
    const int4* boxes = reinterpret_cast<const int4*>(offsets) + row * MAX_BOXES;
    const int4 a = boxes[0], b = boxes[1], c = boxes[2];
    const int corner = threadIdx.x % WARP * 4;
    unsigned total = weighted_box(table, corner, a);
    if (b.w) total += weighted_box(table, corner, b);
    if (c.w) total += weighted_box(table, corner, c);
    return total;
  }
};

// A warp per feature. Writes ranges[feature] = (VALUE_LIMIT - least, VALUE_LIMIT + greatest)
// by atomic maximum, so `ranges` must start as zeros.
extern "C" __global__ void __launch_bounds__(FEATURE_WARPS * WARP, 3) feature_ranges(
    const unsigned* __restrict__ tables, int tile_words, const int* __restrict__ offsets,
    int n_features, int n_copies, int* ranges) {
  const Share share(tables, tile_words, n_features);
  for (int feature = share.first_feature; feature < share.end_feature; feature += FEATURE_WARPS) {
    int low = VALUE_LIMIT, high = -VALUE_LIMIT;
#pragma unroll 1
    for (int row = feature * n_copies; row < (feature + 1) * n_copies; row++) {
      const int value = share.value(offsets, row);
      low = min(low, value), high = max(high, value);
    }
    for (int distance = WARP / 2; distance; distance /= 2) {
      low = min(low, __shfl_xor_sync(ALL_LANES, low, distance));
      high = max(high, __shfl_xor_sync(ALL_LANES, high, distance));
    }
    if (threadIdx.x % WARP < 2) atomicMax(&ranges[2 * feature + threadIdx.x % WARP], VALUE_LIMIT + (threadIdx.x % WARP ? high : -low));
  }
}

// A warp per feature. Reads tables and ranges, writes bins[feature][copy][window].
extern "C" __global__ void __launch_bounds__(FEATURE_WARPS * WARP, 3) bin_features(
    const unsigned* __restrict__ tables, int tile_words, const int* __restrict__ offsets,
    int n_features, int n_copies, const int* __restrict__ ranges, int n_bins, int n_windows,
    unsigned char* __restrict__ bins) {
  const Share share(tables, tile_words, n_features);
  const int window = share.tile * WARP + threadIdx.x % WARP;
  for (int feature = share.first_feature; feature < share.end_feature && window < n_windows; feature += FEATURE_WARPS) {
    const int low = VALUE_LIMIT - ranges[2 * feature];
    const unsigned step = (ranges[2 * feature + 1] - VALUE_LIMIT - low) / n_bins + 1;
#pragma unroll 1
    for (int row = feature * n_copies; row < (feature + 1) * n_copies; row++) {
      bins[(long long)row * n_windows + window] = unsigned(share.value(offsets, row) - low) / step;
    }
  }
}
