// Correct kernels that between them use everything the emulator offers.
#include "common.cuh"

extern "C" __global__ void add(const int* __restrict__ a, int* sum, int n, int step) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) sum[i] = __ldg(a + i) + step;
}

extern "C" __global__ void scalars(double* out, unsigned char a, short b, unsigned short c, int d,
                                   unsigned e, long long f, unsigned long long g, float h,
                                   double i) {
  out[0] = a, out[1] = b, out[2] = c, out[3] = d, out[4] = e;
  out[5] = f, out[6] = g, out[7] = h, out[8] = i;
}

// Threads take tickets, so the output shows the order in which they ran.
extern "C" __global__ void tickets(int* next, int* order) {
  int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  order[block * blockDim.x * blockDim.y * blockDim.z + thread] = atomicAdd(next, 1);
}

template <class T>
struct Total {
  T value;
};

template <class T>
__device__ T block_prefix_sum(T value) {
  __shared__ Total<T> totals[THREADS / 32];
  int lane = threadIdx.x % warpSize, warp = threadIdx.x / warpSize;
#pragma unroll
  for (int step = 1; step < 32; step *= 2) {
    T below = __shfl_up_sync(ALL_LANES, value, step);
    if (lane >= step) value += below;
  }
  if (lane == 31) totals[warp].value = value;
  __syncthreads();
  for (int i = 0; i < warp; i++) value += totals[i].value;
  return value;
}

extern "C" __global__ void __launch_bounds__(THREADS, (1 + 1))
    prefix_sums(long long* integers, double* reals) {
  int i = blockIdx.x * THREADS + threadIdx.x;
  integers[i] = block_prefix_sum(integers[i]);
  reals[i] = block_prefix_sum(reals[i]);
}

// One warp; out is (32, 8).
extern "C" __global__ void warp_operations(unsigned* out) {
  __shared__ unsigned first[32], second[32];
  unsigned lane = threadIdx.x;
  out += 8 * lane;
  out[0] = __shfl_sync(ALL_LANES, lane, 37);
  out[1] = __shfl_down_sync(ALL_LANES, lane, 3);
  out[2] = __shfl_xor_sync(ALL_LANES, lane, 5);
  out[3] = __shfl_up_sync(ALL_LANES, lane, 2, 8);
  unsigned thirds = __ballot_sync(ALL_LANES, lane % 3 == 0);
  out[4] = lane % 3 ? __ballot_sync(~thirds, lane < 4) : __ballot_sync(thirds, true);
  out[5] = 2 * __any_sync(ALL_LANES, lane == 9) + __all_sync(ALL_LANES, lane != 9);
  out[6] = 2 * __any_sync(ALL_LANES, lane == 32) + __all_sync(ALL_LANES, lane < 32);
  first[lane] = lane;
  second[lane] = 100 * lane;
  __syncwarp();
  out[7] = first[31 - lane] + second[lane ^ 1];
}

extern "C" __global__ void atomics(const long long* values, long long* range,
                                   unsigned long long* sum, unsigned* bits) {
  __shared__ int lowest;
  if (threadIdx.x == 0) lowest = 0;
  __syncthreads();
  long long value = values[blockIdx.x * blockDim.x + threadIdx.x];
  atomicMin(&lowest, int(value % 1000));
  atomicMax(range + 1, value);
  atomicAdd(sum, (unsigned long long)value);
  atomicOr(bits, 1u << (value & 6));
  __syncthreads();
  if (threadIdx.x == 0) atomicMin(range, (long long)lowest);
}

extern "C" __global__ void intrinsics(long long* out, int zero, float x) {
  out[0] = __popc(0xf0f1u + zero), out[1] = __ffs(zero), out[2] = __ffs(40 + zero);
  out[3] = __clz(zero), out[4] = __clz(5 + zero), out[5] = abs(zero - 7);
  out[6] = min(zero - 1, 3), out[7] = max(zero - 1, 3u), out[8] = __float_as_uint(x);
  out[9] = 4 * __uint_as_float(0x3fc00000u + zero), out[10] = __double_as_longlong(x);
}

// Stages bytes one at a time and reads them back in vectors.
extern "C" __global__ void pack(const unsigned char* bytes, unsigned* words) {
  __shared__ __align__(16) unsigned char staged[THREADS];
  staged[threadIdx.x] = bytes[threadIdx.x];
  __syncthreads();
  if (threadIdx.x >= THREADS / 16) return;
  uint4 v = reinterpret_cast<const uint4*>(staged)[threadIdx.x];
  reinterpret_cast<uint4*>(words)[threadIdx.x] = make_uint4(v.w, v.z, v.y, v.x);
}

extern "C" __global__ void reverse(int* values, int n) {
  extern __shared__ int staged[];
  __shared__ int last[100];
  for (int i = threadIdx.x; i < n; i += blockDim.x) staged[i] = values[i];
  last[threadIdx.x] = n - 1;
  __syncthreads();
  int end = last[threadIdx.x ^ 1];
  for (int i = threadIdx.x; i < n; i += blockDim.x) values[i] = staged[end - i];
}
