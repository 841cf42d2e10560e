// The layers of a network in fixed point. Tensors are [image][row][column][channel].
// Reference: backends.reference.inference. The constants mirror backends/network.py.
#include "common.cuh"

constexpr int CONVOLVE_THREADS = 128, POOL_THREADS = 256, GREY_THREADS = 256;
constexpr int CHANNEL_GROUP = 16, ACTIVATION_LIMIT = 4095, POOLED_GAIN = 8, GREY_GAIN = 4;

// One thread per pixel.
extern "C" __global__ void __launch_bounds__(GREY_THREADS) centre_grey(
    const unsigned char* __restrict__ grey, long long n_pixels, short* __restrict__ out) {
  const long long pixel = (long long)blockIdx.x * GREY_THREADS + threadIdx.x;
  if (pixel < n_pixels) out[pixel] = (grey[pixel] - NEUTRAL_GREY) * GREY_GAIN;
}

// One thread per output pixel and group of channels. A block shares its image and group, so
// that all its threads read the same weights. With no `added_rows`, nothing is added.
extern "C" __global__ void __launch_bounds__(CONVOLVE_THREADS, 6) convolve(
    const short* __restrict__ source, int source_rows, int source_columns, int n_inputs,
    const int* __restrict__ weights, const int* __restrict__ bias, int side, int stride,
    int padding, int shift, int floor, const short* __restrict__ added, int added_rows,
    int added_columns, int added_scale, int rows, int columns, int n_outputs,
    short* __restrict__ out) {
  const long long pixel = (long long)blockIdx.x * CONVOLVE_THREADS + threadIdx.x;
  if (pixel >= (long long)rows * columns) return;
  source += (long long)blockIdx.z * source_rows * source_columns * n_inputs;
  added += (long long)blockIdx.z * added_rows * added_columns * n_outputs;
  out += (long long)blockIdx.z * rows * columns * n_outputs;
  const int y = pixel / columns, x = pixel % columns, group = blockIdx.y * CHANNEL_GROUP;
  const int top = y * stride - padding, left = x * stride - padding;
  // The part of a kernel's row that lies inside the source is contiguous in both source and weights.
  const int first = max(-left, 0) * n_inputs, last = min(side, source_columns - left) * n_inputs;

  int sums[CHANNEL_GROUP];
#pragma unroll
  for (int i = 0; i < CHANNEL_GROUP; i++) sums[i] = bias[group + i];
  for (int row = max(-top, 0); row < min(side, source_rows - top); row++) {
    const long long line = ((long long)(top + row) * source_columns + left) * n_inputs;
    for (int input = first; input < last; input++) {
      const int value = source[line + input];
      const int4* own = reinterpret_cast<const int4*>(
          weights + (row * side * n_inputs + input) * n_outputs + group);
#pragma unroll
      for (int i = 0; i < CHANNEL_GROUP; i += 4) {
        const int4 four = own[i / 4];
        sums[i] += value * four.x;
        sums[i + 1] += value * four.y;
        sums[i + 2] += value * four.z;
        sums[i + 3] += value * four.w;
      }
    }
  }

  const long long other = (long long)min(y >> added_scale, added_rows - 1) * added_columns +
                          min(x >> added_scale, added_columns - 1);
#pragma unroll
  for (int i = 0; i < CHANNEL_GROUP; i++) {
    const int addend = added_rows ? added[other * n_outputs + group + i] : 0;
    out[pixel * n_outputs + group + i] = min(max((sums[i] >> shift) + addend, floor), ACTIVATION_LIMIT);
  }
}

// One block per channel and image.
extern "C" __global__ void __launch_bounds__(POOL_THREADS, 4) pool(
    const short* __restrict__ source, long long n_pixels, short* __restrict__ out) {
  source += blockIdx.y * n_pixels * gridDim.x + blockIdx.x;
  long long total = 0;
  for (long long pixel = threadIdx.x; pixel < n_pixels; pixel += POOL_THREADS) total += source[pixel * gridDim.x];
  total = block_total(total);
  if (threadIdx.x == 0) out[blockIdx.y * gridDim.x + blockIdx.x] = min(int(POOLED_GAIN * total / n_pixels), ACTIVATION_LIMIT);
}
