// One planted fault in each kernel, on the line that names it. Each runs as 2 blocks of 64 threads
// with 128 values, n = 128 and 256 bytes of dynamic shared memory.
#include "common.cuh"

#define THREAD (blockIdx.x * 64 + threadIdx.x)

extern "C" __global__ void read_past_end(int* values, int n) {
  if (THREAD == 0) values[0] = values[n];  // fault: read_past_end
}

extern "C" __global__ void write_before_start(int* values, int n) {
  values[int(THREAD) - 1] = n;  // fault: write_before_start
}

extern "C" __global__ void header(int* values, int n) {
  if (THREAD == 0) values[0] = element(values, n);
}

extern "C" __global__ void write_const(const int* values, int n) {
  const_cast<int*>(values)[THREAD] = n;  // fault: write_const
}

extern "C" __global__ void shared_overrun(int* values, int n) {
  __shared__ int first[64], second[64];
  second[threadIdx.x] = n;
  int* pointer = n ? first : second;
  pointer[threadIdx.x + 1] = n;  // fault: shared_overrun
}

extern "C" __global__ void dynamic_overrun(int* values, int n) {
  extern __shared__ int tile[];
  tile[threadIdx.x + 1] = n;  // fault: dynamic_overrun
}

extern "C" __global__ void local_overrun(int* values, int n) {
  int local[4] = {n, 1, 2, 3};
  values[THREAD] = local[n / 32];  // fault: local_overrun
}

extern "C" __global__ void unwritten_shared(int* values, int n) {
  __shared__ int tile[64];
  if (threadIdx.x != 63 || blockIdx.x == 0) tile[threadIdx.x] = n;
  __syncthreads();
  values[THREAD] = tile[63];  // fault: unwritten_shared
}

extern "C" __global__ void unwritten_counter(int* values, int n) {
  __shared__ int count;
  atomicAdd(&count, 1);  // fault: unwritten_counter
}

extern "C" __global__ void missing_barrier(int* values, int n) {
  __shared__ int tile[64];
  tile[threadIdx.x] = 0;
  __syncthreads();
  tile[threadIdx.x] = n, values[THREAD] = tile[threadIdx.x ^ 32];  // fault: missing_barrier
}

extern "C" __global__ void warp_barrier_across_warps(int* values, int n) {
  __shared__ int tile[64];
  tile[threadIdx.x] = 0;
  __syncthreads();
  if (threadIdx.x == 0) tile[0] = n;
  __syncwarp();
  values[THREAD] = tile[0];
}

extern "C" __global__ void warp_barrier_across_halves(int* values, int n) {
  __shared__ int tile[64];
  tile[threadIdx.x] = n;
  __shfl_sync(ALL_LANES, n, 0);
  __syncwarp(threadIdx.x & 16 ? 0xffff0000u : 0xffffu);
  values[THREAD] = tile[threadIdx.x ^ 16];  // fault: warp_barrier_across_halves
}

extern "C" __global__ void race_between_blocks(int* values, int n) {
  if (threadIdx.x == 0) values[0] += n;  // fault: race_between_blocks
}

extern "C" __global__ void read_among_atomics(int* values, int n) {
  if (blockIdx.x == 0) atomicAdd(values, 1);
  if (THREAD == 63) values[1] = values[0];
}

extern "C" __global__ void two_barriers(int* values, int n) {
  if (threadIdx.x < 32)
    __syncthreads();  // fault: two_barriers
  else
    __syncthreads();
}

extern "C" __global__ void return_before_barrier(int* values, int n) {
  if (threadIdx.x > 40) return;
  __syncthreads();  // fault: return_before_barrier
}

extern "C" __global__ void ballot_in_branch(int* values, int n) {
  if (threadIdx.x % 2) values[THREAD] = __ballot_sync(ALL_LANES, n);  // fault: ballot_in_branch
}

extern "C" __global__ void shuffle_from_outside(int* values, int n) {
  if (threadIdx.x < 16) values[THREAD] = __shfl_sync(0xffffu, n, 20);  // fault: shuffle_from_outside
}

extern "C" __global__ void lane_outside_mask(int* values, int n) {
  values[THREAD] = __ballot_sync(0xffffu, n);  // fault: lane_outside_mask
}

extern "C" __global__ void overflow(int* values, int n) {
  values[THREAD] = n * 0x1000000;  // fault: overflow
}

extern "C" __global__ void wide_shift(int* values, int n) {
  values[THREAD] = 1u << (n / 4);  // fault: wide_shift
}

extern "C" __global__ void divide_by_zero(int* values, int n) {
  values[THREAD] = 7 / (n - 128);  // fault: divide_by_zero
}

extern "C" __global__ void huge_float(int* values, int n) {
  values[THREAD] = int(n * 1e9f);  // fault: huge_float
}

extern "C" __global__ void misaligned_load(int* values, int n) {
  if (THREAD > 0) return;
  int4 v = *reinterpret_cast<int4*>(values + 2);  // fault: misaligned_load
  values[0] = v.x + v.w;
}

extern "C" __global__ void misaligned_ldg(int* values, int n) {
  if (THREAD > 0) return;
  values[0] = __ldg(reinterpret_cast<int2*>(values + 1)).x;  // fault: misaligned_ldg
}

extern "C" __global__ void unaligned_shared(int* values, int n) {
  __shared__ int tile[256];
  reinterpret_cast<int4*>(tile)[threadIdx.x] = make_int4(n, n, n, n);  // fault: unaligned_shared
}
