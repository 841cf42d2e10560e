// What the kernels share. The constants mirror backends/protocol.py and backends/frames.py.
#pragma once

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffffu;

constexpr int FRACTION_BITS = 16;
constexpr int ONE_PIXEL = 1 << FRACTION_BITS;
constexpr int NEUTRAL_GREY = 128;

constexpr int MAX_BOXES = 3;
constexpr int SCORE_ONE = 1 << 14;
constexpr int SCORE_LIMIT = 1 << 25;
constexpr int VALUE_LIMIT = 1 << 29;
constexpr int ORIENTATION_BITS = 6;

// The sum of `value` over this lane and all lower ones.
template <class T>
__device__ __forceinline__ T warp_running_sum(T value) {
  const int lane = threadIdx.x % WARP;
#pragma unroll
  for (int distance = 1; distance < WARP; distance *= 2) {
    const T lower = __shfl_up_sync(ALL_LANES, value, distance);
    if (lane >= distance) value += lower;
  }
  return value;
}

// A box is (first corner, width, height, weight), the first three as offsets in a flat table
// whose entries lie `stride` apart. Unsigned sums wrap, which cancels the table's own wrapping.
template <class Index>
__device__ __forceinline__ unsigned weighted_box(const unsigned* table, int4 box, Index stride) {
  const unsigned* top = table + box.x * stride;
  const unsigned* bottom = top + box.z * stride;
  return (bottom[box.y * stride] - bottom[0] - top[box.y * stride] + top[0]) * unsigned(box.w);
}
