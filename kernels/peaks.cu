// Reduces hits to peaks. One thread per pixel of the batch.
// Reads hits[image], appends rows to peaks. Reference: backends.reference.scanning.
#include "common.cuh"

constexpr int PEAK_THREADS = 256;
constexpr int PEAK_COLUMNS = 7;
constexpr int CENTROID_REACH_PX = 2;
constexpr int CENTROID_DROP = 2 * SCORE_ONE;

__device__ bool unbeaten(const unsigned* plane, int height, int width, int y, int x, int reach, int radius_squared) {
  const unsigned own = plane[y * width + x];
  bool beaten = false;
  for (int row = max(y - reach, 0); row <= min(y + reach, height - 1) && !beaten; row++) {
    for (int column = max(x - reach, 0); column <= min(x + reach, width - 1); column++) {
      const unsigned other = plane[row * width + column];
      const bool earlier = row < y || (row == y && column < x);
      const bool near = (row - y) * (row - y) + (column - x) * (column - x) <= radius_squared;
      beaten |= near && (other > own || (other == own && earlier));
    }
  }
  return !beaten;
}

// Row 0 of `peaks` counts every peak, those past `capacity` too, so the host can launch again.
extern "C" __global__ void __launch_bounds__(PEAK_THREADS) find_peaks(
    const unsigned* __restrict__ hits, int height, int width, int reach, int radius_squared,
    int capacity, int* peaks) {
  const int blocks_per_image = (height * width + PEAK_THREADS - 1) / PEAK_THREADS;
  const int image = blockIdx.x / blocks_per_image;
  const int index = blockIdx.x % blocks_per_image * PEAK_THREADS + threadIdx.x;
  const unsigned* plane = hits + (long long)image * height * width;
  if (index >= height * width || !plane[index]) return;
  const int y = index / width, x = index % width;
  // Most hits lose to a direct neighbour, so those are tried first.
  if (!unbeaten(plane, height, width, y, x, 1, radius_squared)) return;
  if (!unbeaten(plane, height, width, y, x, reach, radius_squared)) return;

  int mass = 0, moment_x = 0, moment_y = 0;
  for (int row = max(y - CENTROID_REACH_PX, 0); row <= min(y + CENTROID_REACH_PX, height - 1); row++) {
    for (int column = max(x - CENTROID_REACH_PX, 0); column <= min(x + CENTROID_REACH_PX, width - 1); column++) {
      const int below = int(plane[index] >> ORIENTATION_BITS) - int(plane[row * width + column] >> ORIENTATION_BITS);
      const int weight = CENTROID_DROP - min(max(below, 0), CENTROID_DROP);
      mass += weight;
      moment_x += weight * (column - x);
      moment_y += weight * (row - y);
    }
  }
  const int slot = atomicAdd(peaks, 1);
  if (slot >= capacity) return;
  int* out = peaks + (slot + 1LL) * PEAK_COLUMNS;
  out[0] = image, out[1] = y, out[2] = x, out[3] = int(plane[index]);
  out[4] = mass, out[5] = moment_x, out[6] = moment_y;
}
