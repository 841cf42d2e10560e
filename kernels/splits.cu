// Each boosting round's search. References: backends.reference.best_splits and best_interval.
// A search kernel gives every candidate feature a merit and its bounds; take_best then applies
// the winner. Merits use float64 + - * / in the reference's order, so they agree to the last bit.
#include "common.cuh"

constexpr int MAX_BINS = 256;
constexpr int CUT_THREADS = 1024;
constexpr int INTERVAL_THREADS = MAX_BINS;
constexpr int TAKE_THREADS = 256;
constexpr int TAKE_ROWS_PER_BLOCK = 4096;

// Sums each sample's pair into first[slot] and second[slot], where slot = leaf * n_bins + bin.
__device__ __forceinline__ void fill_histograms(
    const unsigned char* bins, const unsigned char* leaf, int n_copies, int n_samples,
    const int* pairs, int n_bins, int n_slots, int* first, int* second) {
  for (int slot = threadIdx.x; slot < n_slots; slot += blockDim.x) first[slot] = second[slot] = 0;
  __syncthreads();
  for (int sample = threadIdx.x; sample < n_samples; sample += blockDim.x) {
    const int2 pair = reinterpret_cast<const int2*>(pairs)[sample];
#pragma unroll 8
    for (int copy = 0; copy < n_copies; copy++) {
      const int row = copy * n_samples + sample, slot = (leaf ? leaf[row] * n_bins : 0) + bins[row];
      if (pair.x) atomicAdd(&first[slot], pair.x);
      if (pair.y) atomicAdd(&second[slot], pair.y);
    }
  }
  __syncthreads();
}

// Returns to every lane the greatest merit, and sets `index` to the lowest that has it.
__device__ __forceinline__ double warp_best(double merit, int& index) {
#pragma unroll
  for (int distance = WARP / 2; distance; distance /= 2) {
    const double other = __shfl_xor_sync(ALL_LANES, merit, distance);
    const int other_index = __shfl_xor_sync(ALL_LANES, index, distance);
    if (other > merit || (other == merit && other_index < index)) merit = other, index = other_index;
  }
  return merit;
}

// One block per candidate feature: histograms, a warp per leaf to sum them, a thread per cut.
// Reads bins[candidates[block]] and leaf, writes merits[block] and bounds[block].
extern "C" __global__ void __launch_bounds__(CUT_THREADS) search_cuts(
    const unsigned char* __restrict__ bins, int n_copies, int n_samples, int n_bins,
    const int* __restrict__ derivatives, const int* __restrict__ candidates,
    const unsigned char* __restrict__ leaf, int level, double damping, double* __restrict__ merits,
    int* __restrict__ bounds) {
  extern __shared__ int sums[];
  __shared__ double gains[MAX_BINS];
  const int lane = threadIdx.x % WARP, n_slots = n_bins << level;
  const unsigned char* column = bins + (long long)candidates[blockIdx.x] * n_copies * n_samples;
  fill_histograms(column, level ? leaf : nullptr, n_copies, n_samples, derivatives, n_bins, n_slots, sums, sums + n_slots);

  for (int row = threadIdx.x / WARP; row < 2 << level; row += blockDim.x / WARP) {
    int carried = 0;
    for (int bin = lane; bin - lane < n_bins; bin += WARP) {
      const int sum = carried + warp_running_sum(bin < n_bins ? sums[row * n_bins + bin] : 0);
      if (bin < n_bins) sums[row * n_bins + bin] = sum;
      carried = __shfl_sync(ALL_LANES, sum, WARP - 1);
    }
  }
  __syncthreads();

  for (int cut = threadIdx.x; cut < n_bins; cut += blockDim.x) {
    double gain = 0;
    for (int node = 0; node < 1 << level; node++) {
      const int *gradient = sums + node * n_bins, *curvature = gradient + n_slots;
      const double g = gradient[cut], g_above = gradient[n_bins - 1] - gradient[cut];
      const double h = curvature[cut], h_above = curvature[n_bins - 1] - curvature[cut];
      gain += g * g / (h + damping) + g_above * g_above / (h_above + damping);
    }
    gains[cut] = gain;
  }
  __syncthreads();

  if (threadIdx.x < WARP) {
    double best = -1;
    int best_cut = 0;
    for (int cut = lane; cut < n_bins; cut += WARP) {
      if (gains[cut] > best) best = gains[cut], best_cut = cut;
    }
    best = warp_best(best, best_cut);
    if (lane == 0) merits[blockIdx.x] = best, bounds[2 * blockIdx.x] = 0, bounds[2 * blockIdx.x + 1] = best_cut;
  }
}

template <class T>
__device__ __forceinline__ T warp_total(T value) {
  return __shfl_sync(ALL_LANES, warp_running_sum(value), WARP - 1);
}

struct Gaussian {
  double variance, mean, total;
};

// Called by one whole warp.
__device__ Gaussian fit_gaussian(const int* weights, int n_bins) {
  long long count = 0, first = 0, second = 0;
  for (long long bin = threadIdx.x; bin < n_bins; bin += WARP) {
    count += weights[bin], first += weights[bin] * bin, second += weights[bin] * bin * bin;
  }
  const double total = max(warp_total(count), 1LL), mean = warp_total(first) / total;
  return {warp_total(second) / total - mean * mean + 1.0 / 12, mean, total};
}

__device__ double portable_log(double value) {
  int exponent = 0;
  for (; value >= 1; value *= 0.5) exponent++;
  for (; value < 0.5; value *= 2) exponent--;
  const double ratio = (value - 1) / (value + 1);
  double series = 0;
#pragma unroll
  for (int odd = 19; odd > 0; odd -= 2) series = series * ratio * ratio + 1.0 / odd;
  return 2 * ratio * series + exponent * 0.6931471805599453;
}

// One block per feature: histograms, then one warp fits and scores the discriminant.
// Reads bins[block], writes minus the error to merits[block], and bounds[block].
extern "C" __global__ void __launch_bounds__(INTERVAL_THREADS) search_intervals(
    const unsigned char* __restrict__ bins, int n_copies, int n_samples, int n_bins,
    const int* __restrict__ weights, double* __restrict__ merits, int* __restrict__ bounds) {
  __shared__ int positive[MAX_BINS], negative[MAX_BINS];
  const unsigned char* column = bins + (long long)blockIdx.x * n_copies * n_samples;
  fill_histograms(column, nullptr, n_copies, n_samples, weights, n_bins, n_bins, positive, negative);
  if (threadIdx.x < WARP) {
    const Gaussian p = fit_gaussian(positive, n_bins), n = fit_gaussian(negative, n_bins);
    const Gaussian narrow = n.variance < p.variance ? n : p, wide = n.variance < p.variance ? p : n;
    const double lead = portable_log(narrow.total * narrow.total * wide.variance /
                                     (wide.total * wide.total * narrow.variance));
    int low = n_bins, high = -1;
    for (int bin = threadIdx.x; bin < n_bins; bin += WARP) {
      const double off = bin - narrow.mean, wide_off = bin - wide.mean;
      if (off * off / narrow.variance - wide_off * wide_off / wide.variance <= lead) low = min(low, bin), high = bin;
    }
    for (int distance = WARP / 2; distance; distance /= 2) {
      low = min(low, __shfl_xor_sync(ALL_LANES, low, distance));
      high = max(high, __shfl_xor_sync(ALL_LANES, high, distance));
    }
    if (high < 0) low = 0, high = n_bins - 1;

    long long wrong = 0, right = 0;
    for (int bin = threadIdx.x; bin < n_bins; bin += WARP) {
      const bool inside = low <= bin && bin <= high;
      wrong += inside ? negative[bin] : positive[bin];
      right += inside ? positive[bin] : negative[bin];
    }
    wrong = warp_total(wrong), right = warp_total(right);
    if (threadIdx.x == 0) merits[blockIdx.x] = -min(wrong, right), bounds[2 * blockIdx.x] = low, bounds[2 * blockIdx.x + 1] = high;
  }
}

// Every block finds the same winner, then moves its share of the rows down one level.
// Reads merits and bounds, writes tests[level] = (feature, low, high) and updates leaf.
extern "C" __global__ void __launch_bounds__(TAKE_THREADS) take_best(
    const double* __restrict__ merits, const int* __restrict__ bounds,
    const int* __restrict__ candidates, int n_candidates, const unsigned char* __restrict__ bins,
    int n_rows, int level, int* __restrict__ tests, unsigned char* __restrict__ leaf) {
  __shared__ double warp_merits[TAKE_THREADS / WARP];
  __shared__ int warp_winners[TAKE_THREADS / WARP];
  double best = -1e300;
  int winner = 0;
  for (int i = threadIdx.x; i < n_candidates; i += TAKE_THREADS) {
    if (merits[i] > best) best = merits[i], winner = i;
  }
  best = warp_best(best, winner);
  if (threadIdx.x % WARP == 0) warp_merits[threadIdx.x / WARP] = best, warp_winners[threadIdx.x / WARP] = winner;
  __syncthreads();
  winner = warp_winners[threadIdx.x % (TAKE_THREADS / WARP)];
  warp_best(warp_merits[threadIdx.x % (TAKE_THREADS / WARP)], winner);

  const int feature = candidates[winner], low = bounds[2 * winner], high = bounds[2 * winner + 1];
  const unsigned char* column = bins + (long long)feature * n_rows;
  const int first = blockIdx.x * TAKE_ROWS_PER_BLOCK, stop = min(first + TAKE_ROWS_PER_BLOCK, n_rows);
#pragma unroll 4
  for (int row = first + threadIdx.x; row < stop; row += TAKE_THREADS) {
    leaf[row] = (level ? 2 * leaf[row] : 0) + (low <= column[row] && column[row] <= high);
  }
  if (blockIdx.x == 0 && threadIdx.x == 0) tests[3 * level] = feature, tests[3 * level + 1] = low, tests[3 * level + 2] = high;
}
