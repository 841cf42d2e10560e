// Boosting. Reference: backends.reference.learning.
// A search kernel gives every candidate feature a merit and its bounds; take_best then applies
// the winner. Merits use float64 + - * / in the reference's order, so they agree to the last bit.
#include "common.cuh"

constexpr int MAX_BINS = 256, MAX_LEAVES = 32;
constexpr int FILL_THREADS = 512, CUT_THREADS = 256, TREE_THREADS = 1024;
constexpr int INTERVAL_THREADS = MAX_BINS;
constexpr int TAKE_THREADS = 256;
constexpr int TAKE_ROWS_PER_BLOCK = 4096;
constexpr int LOGISTIC_SHIFT = 8, LOGISTIC_STEPS = 2048;
constexpr int NEWTON_ONE = 256, NEWTON_LIMIT = 16;

enum { FEATURE, LOW, HIGH, WINNER, TEST_COLUMNS };  // WINNER is the feature's place among the candidates

// Sums the pairs of samples [begin, end) into first and second[slot][replica], where slot is
// leaf * n_bins + bin. Most samples share a few slots, so lanes spread over 2^k replicas to avoid contention.
__device__ __forceinline__ void fill_histograms(
    const unsigned char* bins, const unsigned char* leaf, int n_copies, int n_samples, int begin, int end,
    const int* pairs, int n_bins, int n_slots, int n_replicas, int* first, int* second) {
  for (int i = threadIdx.x; i < n_slots * n_replicas; i += blockDim.x) first[i] = second[i] = 0;
  __syncthreads();
  for (int sample = begin + threadIdx.x; sample < end; sample += blockDim.x) {
    const int2 pair = reinterpret_cast<const int2*>(pairs)[sample];
#pragma unroll 8
    for (int copy = 0; copy < n_copies; copy++) {
      const int row = copy * n_samples + sample, slot = (leaf ? leaf[row] * n_bins : 0) + bins[row];
      const int entry = slot * n_replicas + (threadIdx.x & (n_replicas - 1));
      if (pair.x) atomicAdd(&first[entry], pair.x);
      if (pair.y) atomicAdd(&second[entry], pair.y);
    }
  }
  __syncthreads();
}

// One block per candidate feature and slice of the samples, so that even a few candidates fill the GPU.
// Reads bins[candidates[block]] and leaf, writes histograms[block][slice][gradient or curvature][slot].
extern "C" __global__ void __launch_bounds__(FILL_THREADS, 2) sum_derivatives(
    const unsigned char* __restrict__ bins, int n_copies, int n_samples, int n_bins,
    const int* __restrict__ derivatives, const int* __restrict__ candidates,
    const unsigned char* __restrict__ leaf, int level, int n_replicas, int* __restrict__ histograms) {
  extern __shared__ int replicas[];
  const int n_slots = n_bins << level, per_slice = (n_samples + gridDim.y - 1) / gridDim.y, begin = blockIdx.y * per_slice;
  const unsigned char* column = bins + (long long)candidates[blockIdx.x] * n_copies * n_samples;
  fill_histograms(column, level ? leaf : nullptr, n_copies, n_samples, begin, min(begin + per_slice, n_samples),
                  derivatives, n_bins, n_slots, n_replicas, replicas, replicas + n_slots * n_replicas);
  histograms += ((long long)blockIdx.x * gridDim.y + blockIdx.y) * 2 * n_slots;
  for (int slot = threadIdx.x; slot < 2 * n_slots; slot += FILL_THREADS) {
    int sum = 0;  // each lane starts on another bank
    for (int i = 0; i < n_replicas; i++) sum += replicas[slot * n_replicas + ((i + slot * n_replicas / WARP) & (n_replicas - 1))];
    histograms[slot] = sum;
  }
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

// One block per candidate feature: a warp per node to sum its bins, then a thread per cut.
// Writes merits[block], bounds[block] and, for the best cut, leaf_sums[block][gradient or curvature][leaf].
extern "C" __global__ void __launch_bounds__(CUT_THREADS, 2) search_cuts(
    const int* __restrict__ histograms, int n_slices, int n_bins, int level, double damping,
    double* __restrict__ merits, int* __restrict__ bounds, int* __restrict__ leaf_sums) {
  extern __shared__ int sums[];
  __shared__ double gains[MAX_BINS];
  const int lane = threadIdx.x % WARP, n_slots = n_bins << level;
  histograms += (long long)blockIdx.x * n_slices * 2 * n_slots;
  for (int row = threadIdx.x / WARP; row < 2 << level; row += blockDim.x / WARP) {
    int carried = 0;
    for (int bin = lane; bin - lane < n_bins; bin += WARP) {
      int sum = 0;
      for (int slice = 0; slice < n_slices && bin < n_bins; slice++) sum += histograms[slice * 2 * n_slots + row * n_bins + bin];
      sum = carried + warp_running_sum(sum);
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
    if (lane < 2 << level) {
      const int below = sums[lane * n_bins + best_cut];
      int* own = leaf_sums + (2LL * blockIdx.x + (lane >> level)) * MAX_LEAVES + 2 * (lane & ((1 << level) - 1));
      own[0] = sums[(lane + 1) * n_bins - 1] - below, own[1] = below;
    }
  }
}

// One thread per sample. Reads log_odds and weights, writes derivatives.
extern "C" __global__ void __launch_bounds__(TAKE_THREADS) differentiate(
    const int* __restrict__ log_odds, const float* __restrict__ weights, const float* __restrict__ logistic,
    int n_samples, int* __restrict__ derivatives) {
  const int sample = blockIdx.x * TAKE_THREADS + threadIdx.x;
  if (sample >= n_samples) return;
  const float probability = logistic[min(max((log_odds[sample] >> LOGISTIC_SHIFT) + LOGISTIC_STEPS / 2, 0), LOGISTIC_STEPS - 1)];
  const float expected = weights[2 * sample] * probability;
  derivatives[2 * sample] = int(rintf(expected - weights[2 * sample + 1]));
  derivatives[2 * sample + 1] = int(rintf(expected * (1 - probability)));
}

// One block computes a grown tree's leaf values, and adds them to the samples' log odds.
extern "C" __global__ void __launch_bounds__(TREE_THREADS) add_leaves(
    const int* __restrict__ leaf_sums, const int* __restrict__ last_test, int n_leaves,
    const unsigned char* __restrict__ leaf, int n_copies, int n_samples, const int* __restrict__ derivatives,
    double damping, double most_log_odds, double rate, const int* __restrict__ before,
    int* __restrict__ leaves, int* __restrict__ after) {
  __shared__ int votes[MAX_LEAVES];
  const auto vote_on = [&](int sample) {
    int total = 0;
    for (int copy = 0; copy < n_copies; copy++) total += votes[leaf[copy * n_samples + sample]];
    return total;
  };
  const bool has_leaf = threadIdx.x < n_leaves;
  long long gradient = 0, step = 0, curved = 0;
  if (has_leaf) {
    const int* own = leaf_sums + 2LL * last_test[WINNER] * MAX_LEAVES + threadIdx.x;
    gradient = own[0];
    const double newton = min(max(-gradient / (own[MAX_LEAVES] + damping), -1.0 * NEWTON_LIMIT), 1.0 * NEWTON_LIMIT);
    votes[threadIdx.x] = step = int(rint(newton * NEWTON_ONE));
  }
  __syncthreads();
  for (int sample = threadIdx.x; sample < n_samples; sample += TREE_THREADS) {
    const long long change = vote_on(sample);
    curved += derivatives[2 * sample + 1] * change * change;
  }
  curved = block_total(curved);
  if (threadIdx.x < WARP) {
    const long long slope = warp_total(gradient * step), squares = warp_total(step * step);
    const double stretched = step * (-slope / max(curved + damping * (n_copies * squares), 1.0));
    const int vote = int(rint(min(max(stretched, -most_log_odds), most_log_odds) * rate * SCORE_ONE));
    if (has_leaf) leaves[threadIdx.x] = votes[threadIdx.x] = vote;
  }
  __syncthreads();
  for (int sample = threadIdx.x; sample < n_samples; sample += TREE_THREADS) after[sample] = before[sample] + vote_on(sample);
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
  fill_histograms(column, nullptr, n_copies, n_samples, 0, n_samples, weights, n_bins, n_bins, 1, positive, negative);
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
// Reads merits and bounds, writes the level's test and updates leaf.
extern "C" __global__ void __launch_bounds__(TAKE_THREADS) take_best(
    const double* __restrict__ merits, const int* __restrict__ bounds,
    const int* __restrict__ candidates, int n_candidates, const unsigned char* __restrict__ bins,
    int n_rows, int level, int* __restrict__ test, unsigned char* __restrict__ leaf) {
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
  if (blockIdx.x == 0 && threadIdx.x == 0) test[FEATURE] = feature, test[LOW] = low, test[HIGH] = high, test[WINNER] = winner;
}
