// Masks, flattens and quantises a batch of images; blockIdx.y is the image.
// Reference: backends.reference.preparing. The constants mirror backends/preparation.py.
// Cells are few, so the steps that need medians over cells use one block per image.
#include "common.cuh"

constexpr int PIXEL_THREADS = 256, CELL_THREADS = 64, IMAGE_THREADS = 512;

constexpr int PADDING = 1, BLANK = 7, NOT_FINITE = 32;
constexpr float GREY_LEVELS_PER_MEDIAN = 20.0 / 1.4826, LEAST_MAGNITUDE = 1e-30f, FEATURE_SCALE = 512;
constexpr int LINE_SHIFT = 5, FEATURE_CHANNELS = 6, RELIEF_REACH_BLOCKS = 3, MEDIAN_SAMPLES = 2000, PADDING_RATIO = 10;
constexpr int TERM_BITS = 10, TERM_ONE = 1 << TERM_BITS, QUADRATIC_TERMS = 6, QUADRATIC_PASSES = 3, BLUR_REACH = 9;

enum { LEVEL, ACROSS, DOWN, BLOCK_SUMS };

// This block's image. Reads past the last row or column repeat the edge.
struct Image {
  const float* pixels;
  int height, width, offset;
  float gain;

  __device__ Image(const float* images, int height, int width, const unsigned* largest, float signed_top)
      : pixels(images + (long long)blockIdx.y * height * width), height(height), width(width), offset(int(fabsf(signed_top)) + 1) {
    const float magnitude = __uint_as_float(largest[blockIdx.y]);
    gain = largest[blockIdx.y] < INFINITY_BITS && magnitude > LEAST_MAGNITUDE ? signed_top / magnitude : 0;
  }
  __device__ float scaled(int y, int x) const { return gain ? pixels[min(y, height - 1) * width + min(x, width - 1)] * gain : 0; }
  __device__ int level(int y, int x) const { return int(scaled(y, x)) + offset; }
};

// This block's plane of a batch. Places outside it repeat its edge.
template <class T>
struct Plane {
  T* values;
  int rows, columns;

  __device__ Plane(T* batch, int rows, int columns, int plane = 0, int n_planes = 1)
      : values(batch + ((long long)blockIdx.y * n_planes + plane) * rows * columns), rows(rows), columns(columns) {}
  __device__ T& operator()(int y, int x) const { return values[min(max(y, 0), rows - 1) * columns + min(max(x, 0), columns - 1)]; }
  __device__ T& operator[](int i) const { return values[i]; }
  __device__ int size() const { return rows * columns; }
};

// The median of a sample of the values above 0.
template <class Values>
__device__ __forceinline__ int usual(int count, Values value_at) {
  const int every = count / MEDIAN_SAMPLES | 1;
  return median_of_positive((count + every - 1) / every, [&](int i) { return value_at(i * every); });
}

// Each block takes some pixels. largest[image] starts at 0 and gets the bits of the largest magnitude.
extern "C" __global__ void __launch_bounds__(PIXEL_THREADS) find_largest(
    const float* __restrict__ images, int n_pixels, unsigned* largest) {
  const Plane pixels(images, 1, n_pixels);
  unsigned own = 0;
  for (int i = blockIdx.x * PIXEL_THREADS + threadIdx.x; i < n_pixels; i += gridDim.x * PIXEL_THREADS) own = max(own, magnitude_bits(pixels[i]));
  for (int distance = WARP / 2; distance; distance /= 2) own = max(own, __shfl_xor_sync(ALL_LANES, own, distance));
  if (threadIdx.x % WARP == 0) atomicMax(&largest[blockIdx.y], own);
}

// One thread per cell. Writes the sums of its four blocks, and its spread.
extern "C" __global__ void __launch_bounds__(CELL_THREADS) sum_cells(
    const float* __restrict__ images, int height, int width, const unsigned* __restrict__ largest, float signed_top,
    int cell_px, int* __restrict__ blocks, int* __restrict__ spreads) {
  const Image image(images, height, width, largest, signed_top);
  const int rows = height / cell_px, columns = width / cell_px, block_px = cell_px / 2;
  const int cell = blockIdx.x * CELL_THREADS + threadIdx.x, row = cell / columns, column = cell % columns;
  if (row >= rows) return;
  int total = 0, spread = 0;
  for (int quarter = 0; quarter < 4; quarter++) {
    const int v = 2 * row + quarter / 2, u = 2 * column + quarter % 2;
    int level = 0, across = 0, down = 0;
    for (int y = v * block_px; y < (v + 1) * block_px; y++) {
      for (int x = u * block_px; x < (u + 1) * block_px; x++) {
        const int own = image.level(y, x);
        level += own, across += abs(image.level(y, x + 1) - own), down += abs(image.level(y + 1, x) - own);
      }
    }
    const auto sum = [&](int kind) -> int& { return Plane(blocks, 2 * rows, 2 * columns, kind, BLOCK_SUMS)(v, u); };
    sum(LEVEL) = level, sum(ACROSS) = across, sum(DOWN) = down, total += level;
  }
  const int mean = total / (cell_px * cell_px);
  for (int y = row * cell_px; y < (row + 1) * cell_px; y++) {
    for (int x = column * cell_px; x < (column + 1) * cell_px; x++) spread += abs(image.level(y, x) - mean);
  }
  Plane(spreads, rows, columns)[cell] = spread;
}

// One warp per line. Writes lines[image]: the columns' sums, and then the rows'.
extern "C" __global__ void __launch_bounds__(PIXEL_THREADS) sum_lines(
    const float* __restrict__ images, int height, int width, const unsigned* __restrict__ largest, float signed_top,
    int* __restrict__ lines) {
  const Image image(images, height, width, largest, signed_top);
  const int line = (blockIdx.x * PIXEL_THREADS + threadIdx.x) / WARP, lane = threadIdx.x % WARP;
  const int length = line < width ? height : line < width + height ? width : 0;
  int sum = 0;
  for (int i = lane; i < length; i += WARP) sum += (line < width ? image.level(i, line) : image.level(line - width, i)) >> LINE_SHIFT;
  sum = warp_total(sum);
  if (length && lane == 0) Plane(lines, 1, width + height)[line] = sum;
}

__device__ __forceinline__ short soft_sign(int value, int usual_value, float times) {
  return int(FEATURE_SCALE * float(value) / (float(max(usual_value, 1)) * times + fabsf(float(value))));
}

// How far a line's sum deviates from both lines two pixels away.
__device__ __forceinline__ int bend(const int* sums, int count, int i) {
  const int before = sums[i] - sums[max(i - 2, 0)], after = sums[i] - sums[min(i + 2, count - 1)];
  return (before > 0) == (after > 0) ? min(abs(before), abs(after)) : 0;
}

// One block per image. Writes the junk network's input.
extern "C" __global__ void __launch_bounds__(IMAGE_THREADS) block_features(
    const int* __restrict__ blocks, const int* __restrict__ lines, int height, int width, int cell_px,
    short* __restrict__ features) {
  const int rows = height / cell_px * 2, columns = width / cell_px * 2, count = rows * columns, block_px = cell_px / 2;
  const Plane level(blocks, rows, columns, LEVEL, BLOCK_SUMS);
  const int *across = level.values + ACROSS * count, *down = level.values + DOWN * count;
  const int *column_sums = Plane(lines, 1, width + height).values, *row_sums = column_sums + width;
  const auto relief = [&](int i) {
    const int y = i / columns, x = i % columns, reach = RELIEF_REACH_BLOCKS;
    return 4 * level[i] - level(y - reach, x) - level(y + reach, x) - level(y, x - reach) - level(y, x + reach);
  };
  const int usual_level = usual(count, [&](int i) { return across[i] && down[i] ? level[i] : 0; });
  const int usual_relief = usual(count, [&](int i) { return abs(relief(i)); });
  const int usual_across = usual(count, [&](int i) { return across[i]; });
  const int roughness = (usual_across + usual(count, [&](int i) { return down[i]; })) / 2;
  const int column_bend = usual(width, [&](int i) { return bend(column_sums, width, i); });
  const int row_bend = usual(height, [&](int i) { return bend(row_sums, height, i); });
  for (int i = threadIdx.x; i < count; i += IMAGE_THREADS) {
    int odd_column = 0, odd_row = 0;
    for (int step = 0; step < block_px; step++) {
      odd_column = max(odd_column, bend(column_sums, width, i % columns * block_px + step));
      odd_row = max(odd_row, bend(row_sums, height, i / columns * block_px + step));
    }
    short* out = features + ((long long)blockIdx.y * count + i) * FEATURE_CHANNELS;
    out[0] = soft_sign(level[i] - usual_level, usual_relief, 3), out[1] = soft_sign(relief(i), usual_relief, 6);
    out[2] = soft_sign(across[i] - roughness, roughness, 1), out[3] = soft_sign(down[i] - roughness, roughness, 1);
    out[4] = soft_sign(odd_column, column_bend, 20), out[5] = soft_sign(odd_row, row_bend, 20);
  }
}

// One block per image. Adds to the cells' flags, and writes each cell's mean, clipped to a range around
// the local median. Each row of `rules` is (output, least, flag).
extern "C" __global__ void __launch_bounds__(IMAGE_THREADS) flag_cells(
    const int* __restrict__ blocks, const int* __restrict__ spreads, int rows, int columns, int cell_px,
    const unsigned* __restrict__ largest, int offset, int finds_padding, const short* __restrict__ log_odds,
    int n_outputs, const int* __restrict__ rules, int n_rules, int* means, unsigned char* __restrict__ cells,
    int* __restrict__ clipped) {
  const Plane spread(spreads, rows, columns);
  const Plane mean(means, rows, columns);
  const int area = cell_px * cell_px;
  const auto sum = [&](int kind, int i) {
    const Plane own(blocks, 2 * rows, 2 * columns, kind, BLOCK_SUMS);
    const int y = i / columns * 2, x = i % columns * 2;
    return own(y, x) + own(y, x + 1) + own(y + 1, x) + own(y + 1, x + 1);
  };
  for (int i = threadIdx.x; i < mean.size(); i += IMAGE_THREADS) mean[i] = sum(LEVEL, i) / area;
  __syncthreads();
  const int usual_spread = usual(spread.size(), [&](int i) { return spread[i] > area ? spread[i] : 0; });
  const int reach = usual_spread / area * 5 / 4;
  for (int i = threadIdx.x; i < mean.size(); i += IMAGE_THREADS) {
    const int y = i / columns, x = i % columns, across = sum(ACROSS, i), down = sum(DOWN, i);
    const bool is_padding = spread[i] < usual_spread / PADDING_RATIO || min(across, down) < max(across, down) / PADDING_RATIO;
    int flags = !usual_spread || (finds_padding && is_padding) ? PADDING : 0;
    if (largest[blockIdx.y] >= INFINITY_BITS) flags |= NOT_FINITE;
    for (const int* rule = rules; rule < rules + 3 * n_rules; rule += 3) {
      if (log_odds[((long long)blockIdx.y * mean.size() + i) * n_outputs + rule[0]] > rule[1]) flags |= rule[2];
    }
    Plane(cells, rows, columns)[i] |= flags;
    const auto at = [&](int u) { return median_of_five(mean(y - 2, u), mean(y - 1, u), mean(y, u), mean(y + 1, u), mean(y + 2, u)); };
    const int median = median_of_five(at(x - 2), at(x - 1), at(x), at(x + 1), at(x + 2));
    Plane(clipped, rows, columns)[i] = min(max(mean[i], median - reach), median + reach) - offset;
  }
}

__device__ __forceinline__ int legendre(int degree, int i, int count) {
  const int line = (2 * i + 1) * TERM_ONE / count - TERM_ONE;
  return degree == 0 ? TERM_ONE : degree == 1 ? line : 3 * line * line / (2 * TERM_ONE) - TERM_ONE / 2;
}

// One block per image. `rests` and `blurred`, which has two planes, are scratch space.
extern "C" __global__ void __launch_bounds__(IMAGE_THREADS) fit_background(
    const int* __restrict__ clipped_cells, const unsigned char* __restrict__ cells, int rows, int columns,
    const int* __restrict__ taps, int* rests, long long* blurred, float* __restrict__ backgrounds) {
  const Plane clipped(clipped_cells, rows, columns);
  const Plane flags(cells, rows, columns);
  const Plane rest(rests, rows, columns);
  const Plane totals(blurred, rows, columns, 0, 2), counts(blurred, rows, columns, 1, 2);
  for (int i = threadIdx.x; i < rest.size(); i += IMAGE_THREADS) rest[i] = clipped[i];
#pragma unroll 1
  for (int step = 0; step < QUADRATIC_TERMS * QUADRATIC_PASSES; step++) {
    const int k = step % QUADRATIC_TERMS, degree_down = k < 4 ? k / 2 : 2 * (k - 4), degree_across = k < 4 ? k % 2 : 2 * (5 - k);
    const auto term_at = [&](int i) { return legendre(degree_down, i / columns, rows) * legendre(degree_across, i % columns, columns) >> TERM_BITS; };
    long long fit = 0, norm = 0;
    for (int i = threadIdx.x; i < rest.size(); i += IMAGE_THREADS) {
      const long long term = flags[i] & BLANK ? 0 : term_at(i);
      fit += term * rest[i], norm += term * term;
    }
    fit = block_total(fit);
    const float factor = float(fit) / float(block_total(norm) + (k ? TERM_ONE * TERM_ONE : 1));
    for (int i = threadIdx.x; i < rest.size(); i += IMAGE_THREADS) rest[i] -= int(factor * float(term_at(i)));
  }
  __syncthreads();
  for (int i = threadIdx.x; i < rest.size(); i += IMAGE_THREADS) {
    const int y = i / columns, x = i % columns;
    long long total = 0, count = 0;
    for (int v = max(y - BLUR_REACH, 0); v <= min(y + BLUR_REACH, rows - 1); v++) {
      const long long tap = flags(v, x) & BLANK ? 0 : taps[v - y + BLUR_REACH];
      total += tap * rest(v, x), count += tap;
    }
    totals[i] = total, counts[i] = count;
  }
  __syncthreads();
  for (int i = threadIdx.x; i < rest.size(); i += IMAGE_THREADS) {
    const int y = i / columns, x = i % columns;
    long long total = 0, count = 0;
    for (int u = max(x - BLUR_REACH, 0); u <= min(x + BLUR_REACH, columns - 1); u++) {
      total += taps[u - x + BLUR_REACH] * totals(y, u), count += taps[u - x + BLUR_REACH] * counts(y, u);
    }
    Plane(backgrounds, rows, columns)[i] = float(clipped[i] - rest[i]) + float(total) / float(max(count, 1LL));
  }
}

// An image minus its background, which is interpolated between the cells' centres.
struct Flattened {
  Image image;
  Plane<const float> background;
  Plane<const unsigned char> cells;
  int cell_px;

  __device__ Flattened(Image image, const float* backgrounds, const unsigned char* all_cells, int cell_px)
      : image(image), background(backgrounds, image.height / cell_px, image.width / cell_px),
        cells(all_cells, background.rows, background.columns), cell_px(cell_px) {}
  __device__ int flags(int y, int x) const { return cells(y / cell_px, x / cell_px); }
  __device__ float operator()(int y, int x) const {
    const int v = 2 * y + 1 - cell_px, u = 2 * x + 1 - cell_px, span = 2 * cell_px;
    const int row = max(min(v / span, cells.rows - 2), 0), column = max(min(u / span, cells.columns - 2), 0);
    const auto between = [](float before, float after, float share) { return before + share * (after - before); };
    const auto along = [&](int own) { return between(background(own, column), background(own, column + 1), float(u - span * column) / float(span)); };
    return flags(y, x) & BLANK ? 0 : image.scaled(y, x) - between(along(row), along(row + 1), float(v - span * row) / float(span));
  }
};

// One block per image. Writes the gain from integer levels to grey levels.
extern "C" __global__ void __launch_bounds__(IMAGE_THREADS) find_grey_gain(
    const float* __restrict__ images, int height, int width, const unsigned* __restrict__ largest, float signed_top,
    int cell_px, const float* __restrict__ backgrounds, const unsigned char* __restrict__ cells, int stride,
    float* __restrict__ grey_gains) {
  const Flattened flat(Image(images, height, width, largest, signed_top), backgrounds, cells, cell_px);
  const int across = (width + stride - 1) / stride, count = (height + stride - 1) / stride * across;
  const unsigned deviation = median_of_positive(count, [&](int i) { return magnitude_bits(flat(i / across * stride, i % across * stride)); });
  if (threadIdx.x == 0) grey_gains[blockIdx.y] = deviation ? GREY_LEVELS_PER_MEDIAN / __uint_as_float(deviation) : 0;
}

// One thread per pixel.
extern "C" __global__ void __launch_bounds__(PIXEL_THREADS) quantise(
    const float* __restrict__ images, int height, int width, const unsigned* __restrict__ largest, float signed_top,
    int cell_px, const float* __restrict__ backgrounds, const unsigned char* __restrict__ cells,
    const float* __restrict__ grey_gains, unsigned char* __restrict__ channels, unsigned char* __restrict__ blanked) {
  const Flattened flat(Image(images, height, width, largest, signed_top), backgrounds, cells, cell_px);
  const int i = blockIdx.x * PIXEL_THREADS + threadIdx.x, y = i / width, x = i % width;
  if (y >= height) return;
  const int grey = int(min(max(flat(y, x) * grey_gains[blockIdx.y] + (NEUTRAL_GREY + 0.5f), 1.0f), 255.0f));
  Plane(channels, height, width)[i] = grey;
  Plane(blanked, height, width)[i] = flat.flags(y, x) ? NEUTRAL_GREY : grey;
}
