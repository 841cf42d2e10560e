// Resamples an image that is already on the device. One thread per output pixel, adding down
// each column and then along the row, as the host does. Reference: backends.reference.shrink.

constexpr int SHRINK_THREADS = 128;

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

extern "C" __global__ void __launch_bounds__(SHRINK_THREADS, 8) shrink(
    const unsigned char* __restrict__ image, int type, int width,
    const unsigned* __restrict__ row_first, const unsigned* __restrict__ row_length,
    const float* __restrict__ row_weights, int row_taps, const unsigned* __restrict__ column_first,
    const unsigned* __restrict__ column_length, const float* __restrict__ column_weights,
    int column_taps, int out_width, float* __restrict__ out) {
  const int y = blockIdx.y, x = blockIdx.x * SHRINK_THREADS + threadIdx.x;
  if (x >= out_width) return;
  const long long corner = (long long)row_first[y] * width + column_first[x];
  const int n_rows = row_length[y], n_columns = column_length[x];
  float total = 0;
  for (int column = 0; column < n_columns; column++) {
    float sum = 0;
    for (int row = 0; row < n_rows; row++) {
      sum += row_weights[y * row_taps + row] * read_pixel(image, type, corner + (long long)row * width + column);
    }
    total += column_weights[x * column_taps + column] * sum;
  }
  out[(long long)y * out_width + x] = total;
}
