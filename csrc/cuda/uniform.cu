// The numbers that NumPy's PCG64 would give, so that a seed draws the same labels on any device.
// From O'Neill, "PCG: A Family of Simple Fast Space-Efficient Statistically Good Algorithms for
// Random Number Generation".
#include "cuda/collective.cuh"

namespace fastcal::cuda {
namespace {

using Wide = unsigned __int128;

FASTCAL_INLINE Wide join(uint64_t high, uint64_t low) { return Wide{high} << 64 | low; }

// Takes the generator's state some steps on.
struct Jump {
  Wide factor, offset;

  FASTCAL_DEVICE Wide operator()(Wide state) const { return state * factor + offset; }
  FASTCAL_DEVICE Jump then(Jump next) const { return {factor * next.factor, next(offset)}; }

  FASTCAL_DEVICE Jump times(int64_t count) const {
    Jump whole{1, 0};
    for (Jump power = *this; count > 0; count /= 2, power = power.then(power)) {
      if (count % 2) whole = whole.then(power);
    }
    return whole;
  }
};

__global__ void __launch_bounds__(kBlock) uniform_kernel(const UniformProblem problem) {
  const Jump step{join(0x2360ed051fc65da4, 0x4385df649fccf645),
                  join(problem.increment[0], problem.increment[1])};
  const Jump stride = step.times(int64_t{gridDim.x} * kBlock);
  Wide state = join(problem.state[0], problem.state[1]);
  state = step.times(int64_t{blockIdx.x} * kBlock + threadIdx.x + 1)(state);
  for_each_index(problem.count, [&](int64_t i) {
    const uint64_t folded = uint64_t(state >> 64) ^ uint64_t(state);
    const unsigned turn = unsigned(state >> 122);
    const uint64_t bits = folded >> turn | folded << (-turn & 63);
    problem.values[i] = double(bits >> 11) * 0x1p-53;
    state = stride(state);
  });
}

}  // namespace

void uniform(const Context& context, const UniformProblem& problem) {
  Launcher::queue(context, [&](const Launcher& launcher) {
    launcher.launch(uniform_kernel, grid_for_indices(problem.count), problem);
  });
}

}  // namespace fastcal::cuda
