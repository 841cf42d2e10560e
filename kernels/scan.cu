// The whole cascade over a batch of turned images, in one launch.
// One block per tile of one image in one orientation. After each stage the block compacts its
// survivors; when few are left, warps share out the trees instead of the windows.
// Reads tables[image][frame], raises hits[image]. Reference: backends.reference.scan.
#include "common.cuh"

constexpr int TILE_WIDTH = 64;
constexpr int TILE_HEIGHT = 32;
constexpr int TILE_WINDOWS = TILE_WIDTH * TILE_HEIGHT;
constexpr int SCAN_WARPS = 8;
constexpr int SCAN_THREADS = SCAN_WARPS * WARP;
constexpr int CROWDED_PER_LANE = 4;  // windows that share one read of each test while many live

struct Program {
  const int4* start;  // the template: (bias, ceiling, 0, 0) and its boxes
  int n_start_boxes;
  const int4* tests;  // per test: (low, span, 0, 0) and three boxes
  const int* leaves;
  int depth;
};

// Gives the listed windows the template's scores.
__device__ __forceinline__ void start_scores(const unsigned* table, int row_stride, Program program,
                                             const unsigned short* living, int n_living, int* scores) {
  const int4 limits = program.start[0];
  for (int first = threadIdx.x; first < n_living; first += CROWDED_PER_LANE * SCAN_THREADS) {
    int window[CROWDED_PER_LANE];
    unsigned total[CROWDED_PER_LANE];
#pragma unroll
    for (int i = 0; i < CROWDED_PER_LANE; i++) {
      window[i] = living[first + i * SCAN_THREADS < n_living ? first + i * SCAN_THREADS : first];
      total[i] = limits.x;
    }
#pragma unroll 1
    for (int box = 1; box <= program.n_start_boxes; box++) {
      const int4 offsets = program.start[box];
#pragma unroll
      for (int i = 0; i < CROWDED_PER_LANE; i++) {
        total[i] += weighted_box(table + window[i] / TILE_WIDTH * row_stride + window[i] % TILE_WIDTH, offsets, 1);
      }
    }
#pragma unroll
    for (int i = 0; i < CROWDED_PER_LANE; i++) scores[window[i]] = min(int(total[i]), limits.y);
  }
}

// Adds trees [begin, end) to the scores of the listed windows.
template <int PER_LANE>
__device__ __forceinline__ void add_trees(const unsigned* table, int row_stride, Program program,
                                          int begin, int end, const unsigned short* living,
                                          int n_living, int* scores) {
  const int lane = threadIdx.x % WARP;
  const int groups = (n_living + PER_LANE * WARP - 1) / (PER_LANE * WARP);
  const int slices = min(end - begin, PER_LANE > 1 ? 1 : SCAN_WARPS);
  for (int task = threadIdx.x / WARP; task < groups * slices; task += SCAN_WARPS) {
    const int first = task / slices * PER_LANE * WARP + lane;
    const unsigned* corner[PER_LANE];
    int total[PER_LANE];
#pragma unroll
    for (int i = 0; i < PER_LANE; i++) {
      const int window = living[min(first + i * WARP, n_living - 1)];
      corner[i] = table + window / TILE_WIDTH * row_stride + window % TILE_WIDTH;
      total[i] = 0;
    }
    for (int tree = begin + task % slices; tree < end; tree += slices) {
      int leaf[PER_LANE] = {};
      for (int level = 0; level < program.depth; level++) {
        const int4* test = program.tests + (tree * program.depth + level) * (1 + MAX_BOXES);
        const int4 bounds = test[0], a = test[1], b = test[2], c = test[3];
        unsigned value[PER_LANE];
#pragma unroll
        for (int i = 0; i < PER_LANE; i++) value[i] = weighted_box(corner[i], a, 1) - bounds.x;
        if (b.w) {
#pragma unroll
          for (int i = 0; i < PER_LANE; i++) value[i] += weighted_box(corner[i], b, 1);
        }
        if (c.w) {
#pragma unroll
          for (int i = 0; i < PER_LANE; i++) value[i] += weighted_box(corner[i], c, 1);
        }
#pragma unroll
        for (int i = 0; i < PER_LANE; i++) leaf[i] = 2 * leaf[i] + (value[i] <= unsigned(bounds.y));
      }
#pragma unroll
      for (int i = 0; i < PER_LANE; i++) total[i] += program.leaves[(tree << program.depth) + leaf[i]];
    }
#pragma unroll
    for (int i = 0; i < PER_LANE; i++) {
      if (first + i * WARP < n_living) atomicAdd(&scores[living[first + i * WARP]], total[i]);
    }
  }
}

// Called by whole warps. Keeps a warp's windows together, which spares bank conflicts.
__device__ __forceinline__ void append(bool keep, int window, unsigned short* list, int* count) {
  const int lane = threadIdx.x % WARP;
  const unsigned kept = __ballot_sync(ALL_LANES, keep);
  int first = 0;
  if (lane == 0 && kept) first = atomicAdd(count, __popc(kept));
  first = __shfl_sync(ALL_LANES, first, 0);
  if (keep) list[first + __popc(kept & ((1u << lane) - 1))] = window;
}

template <bool TILE_IS_SHARED>
__device__ __forceinline__ void scan_tile(
    const unsigned* tables, int n_frames, int n_channels, int rows, int columns,
    const int* placements, int window_px, int stride, int quarters, Program program, int n_trees,
    const int* stages, int n_stages, int height, int width, unsigned* hits) {
  extern __shared__ unsigned tile[];
  __shared__ int scores[TILE_WINDOWS];
  __shared__ unsigned short living[2][TILE_WINDOWS];
  __shared__ int n_living[3];  // one is read, one is counted up and one is cleared in each stage

  // Quarter turns come first, so that blocks that read the same tile run together.
  const int grid_rows = rows - window_px, grid_columns = columns - window_px;
  const int across = (grid_columns + TILE_WIDTH - 1) / TILE_WIDTH;
  const int down = (grid_rows + TILE_HEIGHT - 1) / TILE_HEIGHT;
  const int turns = blockIdx.x % quarters, place = blockIdx.x / quarters;
  const int left = place % across * TILE_WIDTH, top = place / across % down * TILE_HEIGHT;
  const int view = place / across / down, frame = view % n_frames;
  const unsigned* table = tables + ((long long)view * n_channels * rows + top) * columns + left;
  program.start += turns * (1 + program.n_start_boxes);
  program.tests += turns * n_trees * program.depth * (1 + MAX_BOXES);

  const int4 at = reinterpret_cast<const int4*>(placements)[frame];
  const int cos = at.z, sin = at.w;
  const int first_x = at.x + ((window_px - 1) * (cos - sin) + ONE_PIXEL) / 2 + left * cos - top * sin;
  const int first_y = at.y + ((window_px - 1) * (cos + sin) + ONE_PIXEL) / 2 + left * sin + top * cos;
  const auto centre = [&](int window) {
    const int u = window % TILE_WIDTH, v = window / TILE_WIDTH;
    return make_int2((first_x + u * cos - v * sin) >> FRACTION_BITS,
                     (first_y + u * sin + v * cos) >> FRACTION_BITS);
  };

  if (threadIdx.x < 3) n_living[threadIdx.x] = 0;
  __syncthreads();
  for (int window = threadIdx.x; window < TILE_WINDOWS; window += SCAN_THREADS) {
    const int2 pixel = centre(window);
    const int u = left + window % TILE_WIDTH, v = top + window / TILE_WIDTH;
    const bool on_grid = u < grid_columns && v < grid_rows && (stride == 1 || u % stride + v % stride == 0);
    const bool inside = unsigned(pixel.x) < unsigned(width) && unsigned(pixel.y) < unsigned(height);
    append(on_grid && inside, window, living[0], &n_living[0]);
  }
  __syncthreads();
  int count = n_living[0], row_stride = columns;

  if (TILE_IS_SHARED) {
    row_stride = TILE_WIDTH + window_px;
    const int tile_rows = TILE_HEIGHT + window_px;
    const int used_rows = count ? min(tile_rows, rows - top) : 0;
    const int x = threadIdx.x % (SCAN_THREADS / 2), half = threadIdx.x / (SCAN_THREADS / 2);
    for (int channel = 0; channel < n_channels; channel++) {
      for (int column = x; column < min(row_stride, columns - left); column += SCAN_THREADS / 2) {
        const unsigned* from = table + (long long)channel * rows * columns + column;
        unsigned* to = tile + channel * tile_rows * row_stride + column;
#pragma unroll 8
        for (int y = half; y < used_rows; y += 2) to[y * row_stride] = __ldg(from + y * columns);
      }
    }
    table = tile;
    __syncthreads();
  }

  start_scores(table, row_stride, program, living[0], count, scores);
  __syncthreads();

  int stage = 0;
  for (int begin = 0; stage < n_stages && count; stage++) {
    const int end = stages[3 * stage], floor = stages[3 * stage + 1];
    const bool next_restarts = stage + 1 < n_stages && stages[3 * stage + 5];
    const unsigned short* list = living[stage % 2];
    if (count > CROWDED_PER_LANE * SCAN_THREADS / 2) {
      add_trees<CROWDED_PER_LANE>(table, row_stride, program, begin, end, list, count, scores);
    } else {
      add_trees<1>(table, row_stride, program, begin, end, list, count, scores);
    }
    __syncthreads();
    for (int first = threadIdx.x / WARP * WARP; first < count; first += SCAN_THREADS) {
      const int i = first + threadIdx.x % WARP, window = i < count ? list[i] : 0;
      const bool keep = i < count && scores[window] >= floor;
      if (keep && next_restarts) scores[window] = 0;
      append(keep, window, living[(stage + 1) % 2], &n_living[(stage + 1) % 3]);
    }
    if (threadIdx.x == 0) n_living[(stage + 2) % 3] = 0;
    __syncthreads();
    count = n_living[(stage + 1) % 3];
    begin = end;
  }

  unsigned* image_hits = hits + (long long)(view / n_frames) * height * width;
  for (int i = threadIdx.x; i < count; i += SCAN_THREADS) {
    const int window = living[stage % 2][i];
    const int2 pixel = centre(window);
    const unsigned hit = (unsigned(scores[window] + SCORE_LIMIT + 1) << ORIENTATION_BITS) - 1;
    atomicMax(&image_hits[pixel.y * width + pixel.x], hit - (turns * n_frames + frame));
  }
}

// Box offsets in `tests` follow the shared tile's strides.
extern "C" __global__ void __launch_bounds__(SCAN_THREADS, 4) scan_shared_tiles(
    const unsigned* __restrict__ tables, int n_frames, int n_channels, int rows, int columns,
    const int* __restrict__ placements, int window_px, int stride, int quarters,
    const int* __restrict__ start, int n_start_boxes, const int* __restrict__ tests,
    const int* __restrict__ leaves, int depth, int n_trees, const int* __restrict__ stages,
    int n_stages, int height, int width, unsigned* hits) {
  scan_tile<true>(tables, n_frames, n_channels, rows, columns, placements, window_px, stride, quarters,
                  {reinterpret_cast<const int4*>(start), n_start_boxes, reinterpret_cast<const int4*>(tests), leaves, depth},
                  n_trees, stages, n_stages,
                  height, width, hits);
}

// For tiles too large for shared memory. Box offsets follow the tables' own strides.
extern "C" __global__ void __launch_bounds__(SCAN_THREADS, 4) scan_global_tiles(
    const unsigned* __restrict__ tables, int n_frames, int n_channels, int rows, int columns,
    const int* __restrict__ placements, int window_px, int stride, int quarters,
    const int* __restrict__ start, int n_start_boxes, const int* __restrict__ tests,
    const int* __restrict__ leaves, int depth, int n_trees, const int* __restrict__ stages,
    int n_stages, int height, int width, unsigned* hits) {
  scan_tile<false>(tables, n_frames, n_channels, rows, columns, placements, window_px, stride, quarters,
                   {reinterpret_cast<const int4*>(start), n_start_boxes, reinterpret_cast<const int4*>(tests), leaves, depth},
                  n_trees, stages, n_stages,
                   height, width, hits);
}
