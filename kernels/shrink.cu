// Resamples an image that is already on the device. Reference: backends.reference.shrinking.
// Hot pixels are rare, so the kernels that remove them usually return at once. They read `spikes`:
// the float bits of the limit for stored pixels (0 if none is detected), and how many pixels exceed it.
#include "common.cuh"

constexpr int SHRINK_THREADS = 128, SPIKE_THREADS = 512;
constexpr int SAMPLED_ROWS = 8;
constexpr float SPIKE_STEPS = 16;

// The order of shrinking.PIXEL_DTYPES.
enum PixelType { FLOAT32, FLOAT16, INT8, UINT8, INT16, UINT16 };

__device__ __forceinline__ float half_to_float(unsigned bits) {
  const unsigned sign = bits >> 15 << 31, exponent = bits >> 10 & 31, fraction = bits & 1023;
  if (exponent == 0) return (sign ? -1.0f : 1.0f) * float(fraction) * 0x1p-24f;
  return __uint_as_float(sign | (exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13);
}

__device__ __forceinline__ float read_pixel(const unsigned char* bytes, int type, long long index) {
  switch (type) {
    case FLOAT32: return reinterpret_cast<const float*>(bytes)[index];
    case FLOAT16: return half_to_float(reinterpret_cast<const unsigned short*>(bytes)[index]);
    case INT8: return (signed char)bytes[index];
    case UINT8: return bytes[index];
    case INT16: return reinterpret_cast<const short*>(bytes)[index];
    default: return reinterpret_cast<const unsigned short*>(bytes)[index];
  }
}

// The median of five along a row. The ends share the nearest whole window.
__device__ __forceinline__ float running_median(const unsigned char* image, int type, int width, int y, int x) {
  const auto at = [&](int column) { return read_pixel(image, type, (long long)y * width + column); };
  const int middle = min(max(x, 2), width - 3);
  return width < 5 ? at(x) : median_of_five(at(middle - 2), at(middle - 1), at(middle), at(middle + 1), at(middle + 2));
}

// One thread per output pixel, adding down each column and then along the row, as the host does.
// If `max_hot_pixels` is not negative, this is the second pass, which replaces hot pixels. It returns at once
// if there are none, or more than `max_hot_pixels`.
extern "C" __global__ void __launch_bounds__(SHRINK_THREADS, 8) shrink(
    const unsigned char* __restrict__ image, int type, int width,
    const unsigned* __restrict__ row_first, const unsigned* __restrict__ row_length,
    const float* __restrict__ row_weights, int row_taps, const unsigned* __restrict__ column_first,
    const unsigned* __restrict__ column_length, const float* __restrict__ column_weights,
    int column_taps, int out_width, const int* __restrict__ spikes, int max_hot_pixels, float* __restrict__ out) {
  const int y = blockIdx.y, x = blockIdx.x * SHRINK_THREADS + threadIdx.x;
  const float limit = max_hot_pixels < 0 ? 0 : __int_as_float(spikes[0]);
  if (x >= out_width || (max_hot_pixels >= 0 && (limit == 0 || spikes[1] > max_hot_pixels))) return;
  const int top = row_first[y], left = column_first[x], n_rows = row_length[y], n_columns = column_length[x];
  float total = 0;
  for (int column = 0; column < n_columns; column++) {
    float sum = 0;
    for (int row = 0; row < n_rows; row++) {
      float pixel = read_pixel(image, type, (long long)(top + row) * width + left + column);
      if (limit > 0) {
        const float median = running_median(image, type, width, top + row, left + column);
        if (fabsf(pixel - median) > limit) pixel = median;
      }
      sum += row_weights[y * row_taps + row] * pixel;
    }
    total += column_weights[x * column_taps + column] * sum;
  }
  out[(long long)y * out_width + x] = total;
}

// One block for the whole binned image. Writes both entries of `spikes`.
extern "C" __global__ void __launch_bounds__(SPIKE_THREADS) find_spikes(
    const float* __restrict__ shrunk, int height, int width, float limit_gain, int* __restrict__ spikes) {
  const float limit = SPIKE_STEPS * __uint_as_float(median_of_positive(SAMPLED_ROWS * (width - 1), [&](int i) {
    const float* pixel = shrunk + (2 * (i % SAMPLED_ROWS) + 1) * height / (2 * SAMPLED_ROWS) * width + i / SAMPLED_ROWS;
    return magnitude_bits(pixel[1] - pixel[0]);
  }));
  int n_spikes = 0, n_broken = 0;
  for (int i = threadIdx.x; i < height * width; i += SPIKE_THREADS) {
    const float median = running_median(reinterpret_cast<const unsigned char*>(shrunk), FLOAT32, width, i / width, i % width);
    n_spikes += fabsf(shrunk[i] - median) > limit;
    n_broken += magnitude_bits(shrunk[i]) >= INFINITY_BITS;
  }
  const bool has_spikes = block_total(n_spikes), is_broken = block_total(n_broken);
  if (threadIdx.x == 0) spikes[0] = has_spikes && !is_broken ? __float_as_int(limit * limit_gain) : 0, spikes[1] = 0;
}

// Each block takes some rows of the stored image.
extern "C" __global__ void __launch_bounds__(SPIKE_THREADS, 2) count_spikes(
    const unsigned char* __restrict__ image, int type, int height, int width, int* spikes) {
  const float limit = __int_as_float(spikes[0]);
  int count = 0;
  for (int y = blockIdx.x; limit > 0 && y < height; y += gridDim.x) {
    for (int x = threadIdx.x; x < width; x += SPIKE_THREADS) {
      count += fabsf(read_pixel(image, type, (long long)y * width + x) - running_median(image, type, width, y, x)) > limit;
    }
  }
  if (count) atomicAdd(&spikes[1], count);
}
