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

// Columns of a table of candidates. Row 0 is a header. Its first entry counts the appended rows, including
// those past the capacity. Its second is the count of the table it was made from, if that one overflowed.
enum { IMAGE, ORIENTATION, WINDOW, SCORE, CENTRE_X, CENTRE_Y, CANDIDATE_COLUMNS };

constexpr unsigned INFINITY_BITS = 0x7f800000;

// These bits sort in the same order as absolute values, with NaN last.
__device__ __forceinline__ unsigned magnitude_bits(float value) { return __float_as_uint(value) & 0x7fffffff; }

template <class T>
__device__ __forceinline__ T median_of_five(T a, T b, T c, T d, T e) {
  const T low = max(min(a, b), min(c, d)), high = min(max(a, b), max(c, d));
  return max(min(low, high), min(max(low, high), e));
}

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

template <class T>
__device__ __forceinline__ T warp_total(T value) {
  return __shfl_sync(ALL_LANES, warp_running_sum(value), WARP - 1);
}

// Returns the sum over the block to each of its threads.
__device__ __forceinline__ long long block_total(long long value) {
  __shared__ long long totals[WARP];
  value = warp_running_sum(value);
  if (threadIdx.x % WARP == WARP - 1) totals[threadIdx.x / WARP] = value;
  __syncthreads();
  value = 0;
  for (int warp = 0; warp < blockDim.x / WARP; warp++) value += totals[warp];
  __syncthreads();
  return value;
}

// Returns to the whole block the upper median of the keys that are not 0, or 0 if there are none.
// This is a radix select, a byte at a time.
template <class Keys>
__device__ __forceinline__ unsigned median_of_positive(int count, Keys key_at) {
  constexpr int DIGITS = 256, PER_LANE = DIGITS / WARP;
  __shared__ int histogram[DIGITS];
  unsigned found = 0;
  int rank = 0;
#pragma unroll 1
  for (int shift = 24; shift >= 0; shift -= 8) {
    for (int digit = threadIdx.x; digit < DIGITS; digit += blockDim.x) histogram[digit] = 0;
    __syncthreads();
#pragma unroll 1
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
      const unsigned key = key_at(i);
      if (key && key >> shift >> 8 == found) atomicAdd(&histogram[key >> shift & (DIGITS - 1)], 1);
    }
    __syncthreads();
    int own = 0;
    for (int i = 0; i < PER_LANE; i++) own += histogram[threadIdx.x % WARP * PER_LANE + i];
    const int through = warp_running_sum(own);
    if (shift == 24) rank = __shfl_sync(ALL_LANES, through, WARP - 1) / 2;
    if (const int lane = __ffs(__ballot_sync(ALL_LANES, through > rank)) - 1; lane >= 0) {
      int digit = lane * PER_LANE;
      for (rank -= __shfl_sync(ALL_LANES, through - own, lane); rank >= histogram[digit]; digit++) rank -= histogram[digit];
      found = found << 8 | digit;
    }
    __syncthreads();
  }
  return found;
}

// A box is (first corner, width, height, weight), the first three as offsets in bytes. Offsets are rounded
// down to a whole word. Unsigned sums wrap, which cancels the table's own wrapping.
__device__ __forceinline__ unsigned weighted_box(const unsigned* table, int corner, int4 box, unsigned kept_bits = ~0u) {
  const auto word = [=](int offset) { return *reinterpret_cast<const unsigned*>(reinterpret_cast<const char*>(table) + offset) & kept_bits; };
  const int top = (corner + box.x) & ~3, bottom = (corner + box.x + box.z) & ~3;
  return (word(bottom + box.y) - word(bottom) - word(top + box.y) + word(top)) * unsigned(box.w);
}
