#pragma once

constexpr unsigned ALL_LANES = 0xffffffffu;
constexpr int THREADS = 96;

template <class T>
__device__ __forceinline__ T element(const T* values, int i) {
  return values[i];  // fault: header
}
