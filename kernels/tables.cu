// Rotates images, and makes integral images or training windows of them. Reference: backends.reference.scanning.
#include "common.cuh"

constexpr int ROW_WARPS = 8;
constexpr int COLUMN_SEGMENTS = 32, SEGMENT_ROWS = 16;
constexpr int CUT_THREADS = 256;

__device__ __forceinline__ int pixel(const unsigned char* image, int height, int width, int y, int x) {
  const bool inside = unsigned(y) < unsigned(height) && unsigned(x) < unsigned(width);
  return inside ? image[y * width + x] : NEUTRAL_GREY;
}

__device__ __forceinline__ unsigned sample(const unsigned char* image, int height, int width, int y, int x) {
  const int top = y >> FRACTION_BITS, left = x >> FRACTION_BITS;
  const int down = (y >> 8) & 255, right = (x >> 8) & 255;
  if (top < -1 || top >= height || left < -1 || left >= width) return NEUTRAL_GREY;
  if ((down | right) == 0) return pixel(image, height, width, top, left);
  const int upper = pixel(image, height, width, top, left) * (256 - right) +
                    pixel(image, height, width, top, left + 1) * right;
  const int lower = pixel(image, height, width, top + 1, left) * (256 - right) +
                    pixel(image, height, width, top + 1, left + 1) * right;
  return (upper * (256 - down) + lower * down + (1 << 15)) >> 16;
}

// One warp per table row, 32 pixels at a time with one lane each.
// Reads images[image][channel], writes running row sums to tables[image][frame][channel].
extern "C" __global__ void __launch_bounds__(ROW_WARPS * WARP, 4) rotate_and_sum_rows(
    const unsigned char* __restrict__ images, int n_channels, int height, int width,
    const int* __restrict__ placements, int n_frames, int n_tables, int rows, int columns,
    unsigned* __restrict__ tables) {
  const int lane = threadIdx.x % WARP, line = blockIdx.x * ROW_WARPS + threadIdx.x / WARP;
  if (line < n_tables * rows) {
    const int table = line / rows, v = line % rows - 1;
    const int channel = table % n_channels, frame = table / n_channels % n_frames;
    const long long plane = table / n_channels / n_frames * n_channels + channel;
    const unsigned char* image = images + plane * height * width;
    const int4 at = reinterpret_cast<const int4*>(placements)[frame];
    unsigned* out = tables + (long long)line * columns;
    unsigned carried = 0;
#pragma unroll 4
    for (int first = 0; first < columns; first += WARP) {
      const int u = first + lane - 1;
      unsigned value = 0;
      if (u >= 0 && v >= 0) value = sample(image, height, width, at.y + u * at.w + v * at.z, at.x + u * at.z - v * at.w);
      value = carried + warp_running_sum(value);
      if (first + lane < columns) out[first + lane] = value;
      carried = __shfl_sync(ALL_LANES, value, WARP - 1);
    }
  }
}

// One block per 32 columns of one table. Each warp holds a segment of the rows in registers, so that
// all its loads are in flight at once and none is repeated. Converts row sums to the table, in place.
extern "C" __global__ void __launch_bounds__(COLUMN_SEGMENTS * WARP, 1) sum_columns(
    unsigned* tables, int rows, int columns) {
  __shared__ unsigned totals[COLUMN_SEGMENTS][WARP];
  const int lane = threadIdx.x % WARP, segment = threadIdx.x / WARP;
  const int strips = (columns + WARP - 1) / WARP, x = blockIdx.x % strips * WARP + lane;
  unsigned* column = tables + (long long)(blockIdx.x / strips) * rows * columns + x;
  unsigned carried = 0;
  for (int first = 0; first < rows; first += COLUMN_SEGMENTS * SEGMENT_ROWS) {
    const int top = first + segment * SEGMENT_ROWS, count = x < columns ? rows - top : 0;
    unsigned values[SEGMENT_ROWS], sum = 0;
    unsigned* entry = column + (long long)top * columns;
#pragma unroll
    for (int i = 0; i < SEGMENT_ROWS; i++, entry += columns) values[i] = i < count ? *entry : 0;
#pragma unroll
    for (int i = 0; i < SEGMENT_ROWS; i++) sum += values[i];
    totals[segment][lane] = sum;
    __syncthreads();
    unsigned through = carried;  // down to this segment's last row
#pragma unroll 4
    for (int other = 0; other < COLUMN_SEGMENTS; other++) {
      carried += totals[other][lane];
      if (other == segment) through = carried;
    }
#pragma unroll
    for (int i = SEGMENT_ROWS - 1; i >= 0; through -= values[i--]) {
      entry -= columns;
      if (i < count) *entry = through;
    }
    __syncthreads();
  }
}

// One block per window and channel, one thread per pixel. Reads image[channel], writes windows[window][channel].
extern "C" __global__ void __launch_bounds__(CUT_THREADS) cut_windows(
    const unsigned char* __restrict__ image, int height, int width, const int* __restrict__ placements,
    int side_px, unsigned char* __restrict__ windows) {
  const int4 at = reinterpret_cast<const int4*>(placements)[blockIdx.x];
  unsigned char* window = windows + ((long long)blockIdx.x * gridDim.y + blockIdx.y) * side_px * side_px;
  image += (long long)blockIdx.y * height * width;
  for (int i = threadIdx.x; i < side_px * side_px; i += CUT_THREADS) {
    const int u = i % side_px, v = i / side_px;
    window[i] = sample(image, height, width, at.y + u * at.w + v * at.z, at.x + u * at.z - v * at.w);
  }
}
