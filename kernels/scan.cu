// The whole cascade over a batch of rotated images, in one launch.
// One block per tile of one image in one orientation. After each stage the block compacts its
// survivors; when few are left, warps share out the trees instead of the windows.
// Reads tables[image][frame]. A scan updates hits[image] by atomic maximum; a candidate search appends rows.
// Reference: backends.reference.scanning.
//
// Scattered windows would cause shared-memory bank conflicts. So every fourth row of a shared tile is
// one word longer, which spreads the candidates' lattice over all banks. Windows are also listed
// bank by bank and then assigned to the warps round-robin.
#include "common.cuh"

constexpr int TILE_WIDTH = 64;
constexpr int TILE_HEIGHT = 32;
constexpr int TILE_WINDOWS = TILE_WIDTH * TILE_HEIGHT;
constexpr int SCAN_WARPS = 8;
constexpr int SCAN_THREADS = SCAN_WARPS * WARP;
constexpr int CROWDED_PER_LANE = 4;  // windows that share one read of each test while many survive
constexpr int SUBPIXEL_BITS = 6;
constexpr int MIDDLE = 1 << (SUBPIXEL_BITS - 1);  // the vertex value that means no sub-pixel offset

struct Program {
  const int4* start;  // the template: (bias, ceiling, 0, 0) and its boxes
  int n_start_boxes;
  const int4* tests;  // per test: (low, span, bit mask for table entries, 0) and three boxes
  const int* leaves;
  int depth;
};

// Where a block's tile lies. A window is numbered by its place in the tile.
struct Tile {
  int image, orientation;
  int x, y, cos, sin;  // x and y are the first window's centre plus half a pixel, so that shifts round

  __device__ int2 centre(int window) const {
    const int u = window % TILE_WIDTH, v = window / TILE_WIDTH;
    return make_int2(x + u * cos - v * sin, y + u * sin + v * cos);
  }
  __device__ int2 pixel(int window) const {
    const int2 at = centre(window);
    return make_int2(at.x >> FRACTION_BITS, at.y >> FRACTION_BITS);
  }
};

// The offset of a window's first corner in its table.
__device__ __forceinline__ int corner_of(int window, int row_bytes) {
  return window / TILE_WIDTH * row_bytes + window % TILE_WIDTH * 4;
}

// Numbers a tile's windows so that those which start on one bank follow each other.
__device__ __forceinline__ int window_by_bank(int number, int row_bytes) {
  const int bank = number / (2 * TILE_HEIGHT), v = number % TILE_HEIGHT, half = number / TILE_HEIGHT % 2;
  return v * TILE_WIDTH + half * WARP + ((bank - v * row_bytes / 4) & (WARP - 1));
}

// Gives the listed windows the template's scores.
__device__ __forceinline__ void start_scores(const unsigned* table, int row_bytes, Program program,
                                             const unsigned short* survivors, int n_survivors, int* scores) {
  const int bias = program.start[0].x;
  for (int first = threadIdx.x; first < n_survivors; first += CROWDED_PER_LANE * SCAN_THREADS) {
    int window[CROWDED_PER_LANE];
    unsigned total[CROWDED_PER_LANE];
#pragma unroll
    for (int i = 0; i < CROWDED_PER_LANE; i++) {
      window[i] = survivors[first + i * SCAN_THREADS < n_survivors ? first + i * SCAN_THREADS : first];
      total[i] = bias;
    }
#pragma unroll 1
    for (int box = 1; box <= program.n_start_boxes; box++) {
      const int4 offsets = program.start[box];
#pragma unroll
      for (int i = 0; i < CROWDED_PER_LANE; i++) total[i] += weighted_box(table, corner_of(window[i], row_bytes), offsets);
    }
#pragma unroll
    for (int i = 0; i < CROWDED_PER_LANE; i++) scores[window[i]] = total[i];
  }
}

// Adds trees [begin, end) to the scores of the listed windows.
template <int PER_LANE>
__device__ __forceinline__ void add_trees(const unsigned* table, int row_bytes, Program program,
                                          int begin, int end, const unsigned short* survivors,
                                          int n_survivors, int* scores) {
  const int lane = threadIdx.x % WARP;
  const int groups = (n_survivors + PER_LANE * WARP - 1) / (PER_LANE * WARP);
  const int slices = min(end - begin, PER_LANE > 1 ? 1 : SCAN_WARPS);
  for (int task = threadIdx.x / WARP; task < groups * slices; task += SCAN_WARPS) {
    const int first = (lane * groups + task / slices) * PER_LANE;
    int corner[PER_LANE], total[PER_LANE];
#pragma unroll
    for (int i = 0; i < PER_LANE; i++) {
      corner[i] = corner_of(survivors[min(first + i, n_survivors - 1)], row_bytes);
      total[i] = 0;
    }
    for (int tree = begin + task % slices; tree < end; tree += slices) {
      int leaf[PER_LANE] = {};
      for (int level = 0; level < program.depth; level++) {
        const int4* test = program.tests + (tree * program.depth + level) * (1 + MAX_BOXES);
        const int4 bounds = test[0], a = test[1], b = test[2], c = test[3];
        unsigned value[PER_LANE];
#pragma unroll
        for (int i = 0; i < PER_LANE; i++) value[i] = weighted_box(table, corner[i], a, bounds.z) - bounds.x;
        if (b.w) {
#pragma unroll
          for (int i = 0; i < PER_LANE; i++) value[i] += weighted_box(table, corner[i], b, bounds.z);
        }
        if (c.w) {
#pragma unroll
          for (int i = 0; i < PER_LANE; i++) value[i] += weighted_box(table, corner[i], c, bounds.z);
        }
#pragma unroll
        for (int i = 0; i < PER_LANE; i++) leaf[i] = 2 * leaf[i] + (value[i] <= unsigned(bounds.y));
      }
#pragma unroll
      for (int i = 0; i < PER_LANE; i++) total[i] += program.leaves[(tree << program.depth) + leaf[i]];
    }
#pragma unroll
    for (int i = 0; i < PER_LANE; i++) {
      if (first + i < n_survivors) atomicAdd(&scores[survivors[first + i]], total[i]);
    }
  }
}

// Called by whole warps. Keeps a warp's windows together and in order.
__device__ __forceinline__ void append(bool keep, int window, unsigned short* list, int* count) {
  const int lane = threadIdx.x % WARP;
  const unsigned kept = __ballot_sync(ALL_LANES, keep);
  int first = 0;
  if (lane == 0 && kept) first = atomicAdd(count, __popc(kept));
  first = __shfl_sync(ALL_LANES, first, 0);
  if (keep) list[first + __popc(kept & ((1u << lane) - 1))] = window;
}

// Of equal scores, the first in reading order is the maximum.
__device__ __forceinline__ bool is_maximum(const int* own) {
  const int *above = own - TILE_WIDTH, *below = own + TILE_WIDTH;
  return *own > max(max(above[-1], above[0]), max(above[1], own[-1])) &&
         *own >= max(max(below[-1], below[0]), max(below[1], own[1]));
}

// The peak of the parabola through a maximum and its neighbours `step` away, measured from half a pixel
// before the maximum.
__device__ __forceinline__ unsigned vertex(const int* own, int step) {
  const unsigned rise = *own - own[-step], bend = rise + (*own - own[step]);
  return ((rise << SUBPIXEL_BITS) + bend / 2) / bend;
}

// If `capacity` is 0, `out` is the map of hits. Otherwise it is a table of candidates, and tiles overlap,
// because their outermost windows serve only as neighbours in the test for maxima.
template <bool TILE_IS_SHARED>
__device__ __forceinline__ void scan_tile(
    const unsigned* tables, int n_frames, int n_channels, int rows, int columns,
    const int* placements, int window_px, int stride, int quarters, Program program, int n_trees,
    const int* stages, int n_stages, int height, int width, int capacity, unsigned* out) {
  extern __shared__ unsigned shared_table[];
  __shared__ int scores[TILE_WINDOWS];
  __shared__ unsigned short survivors[2][TILE_WINDOWS];
  __shared__ unsigned short vertices[TILE_WINDOWS];
  __shared__ int n_survivors[4];  // in each stage one is read, one is counted up and one is cleared

  // Quarter turns come first, so that blocks that read the same tile run together.
  const bool is_listing = capacity > 0;
  const int step_x = TILE_WIDTH - 2 * is_listing, step_y = TILE_HEIGHT - 2 * is_listing;
  const int grid_rows = rows - window_px, grid_columns = columns - window_px;
  const int across = (grid_columns + step_x - 1) / step_x, down = (grid_rows + step_y - 1) / step_y;
  const int turns = blockIdx.x % quarters, place = blockIdx.x / quarters;
  const int left = place % across * step_x, top = place / across % down * step_y;
  const int view = place / across / down, frame = view % n_frames;
  const unsigned* table = tables + ((long long)view * n_channels * rows + top) * columns + left;
  program.start += turns * (1 + program.n_start_boxes);
  program.tests += turns * n_trees * program.depth * (1 + MAX_BOXES);

  const int4 at = reinterpret_cast<const int4*>(placements)[frame];
  const int cos = at.z, sin = at.w;
  const Tile tile = {view / n_frames, turns * n_frames + frame,
                     at.x + ((window_px - 1) * (cos - sin) + ONE_PIXEL) / 2 + left * cos - top * sin,
                     at.y + ((window_px - 1) * (cos + sin) + ONE_PIXEL) / 2 + left * sin + top * cos, cos, sin};
  const auto is_inside = [&](int window, int margin_px) {
    const int2 pixel = tile.pixel(window);
    return unsigned(pixel.x + margin_px) < unsigned(width + 2 * margin_px) &&
           unsigned(pixel.y + margin_px) < unsigned(height + 2 * margin_px);
  };
  const auto on_lattice = [&](int window) {
    return stride == 1 || ((top + window / TILE_WIDTH) % stride == 0 && (left + window % TILE_WIDTH) % stride == 0);
  };

  // The windows that need the template. A candidate's neighbours may lie two pixels outside the image.
  if (threadIdx.x < 4) n_survivors[threadIdx.x] = 0;
  __syncthreads();
  const auto needs_template = [&](int window) {
    const int u = left + window % TILE_WIDTH, v = top + window / TILE_WIDTH;
    return u < grid_columns && v < grid_rows && (is_listing || on_lattice(window)) && is_inside(window, 2 * is_listing);
  };
  for (int window = threadIdx.x; window < TILE_WINDOWS; window += SCAN_THREADS) {
    append(needs_template(window), window, survivors[1], &n_survivors[3]);
  }
  __syncthreads();

  const int row_bytes = TILE_IS_SHARED ? 4 * (TILE_WIDTH + window_px) + 1 : 4 * columns;
  if (TILE_IS_SHARED) {
    const int tile_rows = TILE_HEIGHT + window_px, channel_words = (tile_rows * row_bytes + 3) / 4;
    const int used_rows = n_survivors[3] ? min(tile_rows, rows - top) : 0;
    const int x = threadIdx.x % (SCAN_THREADS / 2), half = threadIdx.x / (SCAN_THREADS / 2);
    for (int channel = 0; channel < n_channels; channel++) {
      for (int column = x; column < min(TILE_WIDTH + window_px, columns - left); column += SCAN_THREADS / 2) {
        const unsigned* from = table + (long long)channel * rows * columns + column;
        unsigned* to = shared_table + channel * channel_words + column;
#pragma unroll 8
        for (int y = half; y < used_rows; y += 2) to[y * row_bytes / 4] = __ldg(from + y * columns);
      }
    }
    table = shared_table;
    __syncthreads();
  }

  start_scores(table, row_bytes, program, survivors[1], n_survivors[3], scores);
  __syncthreads();

  for (int number = threadIdx.x; number < TILE_WINDOWS; number += SCAN_THREADS) {
    const int window = window_by_bank(number, row_bytes), u = window % TILE_WIDTH, v = window / TILE_WIDTH;
    bool is_listed = needs_template(window);
    if (is_listing) {
      const bool is_inner = u && v && u <= step_x && v <= step_y && left + u < grid_columns - 1 && top + v < grid_rows - 1;
      const int* own = scores + window;
      const bool may_be = is_inner && is_inside(window, 0), peaks = may_be && is_maximum(own);
      vertices[window] = peaks ? vertex(own, 1) | vertex(own, TILE_WIDTH) << 8 : MIDDLE | MIDDLE << 8;
      is_listed = peaks || (may_be && on_lattice(window));
    }
    append(is_listed, window, survivors[0], &n_survivors[0]);
  }
  __syncthreads();
  int count = n_survivors[0];
  for (int i = threadIdx.x; i < count; i += SCAN_THREADS) scores[survivors[0][i]] = min(scores[survivors[0][i]], program.start[0].y);
  __syncthreads();

  int stage = 0;
  for (int begin = 0; stage < n_stages && count; stage++) {
    const int end = stages[3 * stage], floor = stages[3 * stage + 1];
    const bool next_restarts = stage + 1 < n_stages && stages[3 * stage + 5];
    const unsigned short* list = survivors[stage % 2];
    if (count > CROWDED_PER_LANE * SCAN_THREADS / 2) {
      add_trees<CROWDED_PER_LANE>(table, row_bytes, program, begin, end, list, count, scores);
    } else {
      add_trees<1>(table, row_bytes, program, begin, end, list, count, scores);
    }
    __syncthreads();
    for (int first = threadIdx.x / WARP * WARP; first < count; first += SCAN_THREADS) {
      const int i = first + threadIdx.x % WARP, window = i < count ? list[i] : 0;
      const bool keep = i < count && scores[window] >= floor;
      if (keep && next_restarts) scores[window] = 0;
      append(keep, window, survivors[(stage + 1) % 2], &n_survivors[(stage + 1) % 3]);
    }
    if (threadIdx.x == 0) n_survivors[(stage + 2) % 3] = 0;
    __syncthreads();
    count = n_survivors[(stage + 1) % 3];
    begin = end;
  }

  for (int i = threadIdx.x; i < count; i += SCAN_THREADS) {
    const int window = survivors[stage % 2][i];
    if (!is_listing) {
      const int2 pixel = tile.pixel(window);
      const unsigned hit = (unsigned(scores[window] + SCORE_LIMIT + 1) << ORIENTATION_BITS) - 1;
      atomicMax(&out[((long long)tile.image * height + pixel.y) * width + pixel.x], hit - tile.orientation);
    } else if (const unsigned slot = atomicAdd(out, 1u); slot < unsigned(capacity)) {
      const int along = (vertices[window] & 255) - MIDDLE, below = (vertices[window] >> 8) - MIDDLE;
      const int2 centre = tile.centre(window);
      unsigned* row = out + (slot + 1LL) * CANDIDATE_COLUMNS;
      row[IMAGE] = tile.image, row[ORIENTATION] = tile.orientation;
      row[WINDOW] = (top + window / TILE_WIDTH) * grid_columns + left + window % TILE_WIDTH, row[SCORE] = scores[window];
      row[CENTRE_X] = centre.x + ((along * cos - below * sin) >> SUBPIXEL_BITS) - ONE_PIXEL / 2;
      row[CENTRE_Y] = centre.y + ((along * sin + below * cos) >> SUBPIXEL_BITS) - ONE_PIXEL / 2;
    }
  }
}

// Box offsets in `tests` follow the shared tile's strides.
extern "C" __global__ void __launch_bounds__(SCAN_THREADS, 4) scan_shared_tiles(
    const unsigned* __restrict__ tables, int n_frames, int n_channels, int rows, int columns,
    const int* __restrict__ placements, int window_px, int stride, int quarters,
    const int* __restrict__ start, int n_start_boxes, const int* __restrict__ tests,
    const int* __restrict__ leaves, int depth, int n_trees, const int* __restrict__ stages,
    int n_stages, int height, int width, int capacity, unsigned* out) {
  const Program program = {reinterpret_cast<const int4*>(start), n_start_boxes, reinterpret_cast<const int4*>(tests), leaves, depth};
  scan_tile<true>(tables, n_frames, n_channels, rows, columns, placements, window_px, stride, quarters, program,
                 n_trees, stages, n_stages, height, width, capacity, out);
}

// For tiles too large for shared memory. Box offsets follow the tables' own strides.
extern "C" __global__ void __launch_bounds__(SCAN_THREADS, 2) scan_global_tiles(
    const unsigned* __restrict__ tables, int n_frames, int n_channels, int rows, int columns,
    const int* __restrict__ placements, int window_px, int stride, int quarters,
    const int* __restrict__ start, int n_start_boxes, const int* __restrict__ tests,
    const int* __restrict__ leaves, int depth, int n_trees, const int* __restrict__ stages,
    int n_stages, int height, int width, int capacity, unsigned* out) {
  const Program program = {reinterpret_cast<const int4*>(start), n_start_boxes, reinterpret_cast<const int4*>(tests), leaves, depth};
  scan_tile<false>(tables, n_frames, n_channels, rows, columns, placements, window_px, stride, quarters, program,
                  n_trees, stages, n_stages, height, width, capacity, out);
}
