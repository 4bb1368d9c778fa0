// Runs a block as one fiber per thread. Blocks, warps and lanes go in shuffled order, and each warp
// runs as far ahead as the barriers let it, so that a missing barrier gives a wrong answer.
#include <cuda_runtime.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#endif

int64_t emulated_launches = 0;
int emulated_architecture = 90, emulated_shared_limit = 227 * 1024;

namespace emulation {
namespace {

constexpr unsigned kWarp = 32, kMaxThreads = 1024;
constexpr size_t kStackBytes = 64 * 1024;

struct Stack {
  const void* bottom;
  size_t size;
};

// Values alternate between two sets, so that a thread may bring its next before all have read.
struct Meeting {
  unsigned waiting = 0;
  uint64_t held = 0;
  uint64_t values[2][kMaxThreads];
};

using JumpBuffer = void* [5];

struct Fiber {
  JumpBuffer jump;
  bool started = false;
  std::unique_ptr<char[]> stack{new char[kStackBytes]};
  bool finished;
  const Meeting* meeting;
  uint64_t awaited;  // the value of meeting->held that lets it go on
};

Fiber fibers[kMaxThreads];
Meeting block_meeting, warp_meetings[kMaxThreads / kWarp];
JumpBuffer scheduler;
Stack scheduler_stack;
unsigned block_size;
const std::function<void()>* current_kernel;
std::mt19937 shuffler;

// AddressSanitizer has to be told when the stack changes.
void announce_arrival([[maybe_unused]] void* saved, [[maybe_unused]] Stack* origin) {
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_finish_switch_fiber(saved, origin ? &origin->bottom : nullptr,
                                  origin ? &origin->size : nullptr);
#endif
}

[[gnu::noinline, gnu::no_sanitize_address]] void jump_to(JumpBuffer target) {
  __builtin_longjmp(target, 1);
}

// Unlike swapcontext, this makes no system call. A fiber is entered through `start` the first time.
[[gnu::noinline, gnu::no_sanitize_address]] void switch_context(JumpBuffer from, JumpBuffer to,
                                                                [[maybe_unused]] Stack stack,
                                                                ucontext_t* start = nullptr) {
  void* saved = nullptr;
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_start_switch_fiber(&saved, stack.bottom, stack.size);
#endif
  if (__builtin_setjmp(from) == 0) {
    if (start) setcontext(start);
    jump_to(to);
  }
  announce_arrival(saved, nullptr);
}

void run_threads() {
  announce_arrival(nullptr, &scheduler_stack);
  for (;;) {
    (*current_kernel)();
    fibers[threadIdx.x].finished = true;
    switch_context(fibers[threadIdx.x].jump, scheduler, scheduler_stack);
  }
}

void resume(Fiber& fiber) {
  const Stack stack{fiber.stack.get(), kStackBytes};
  if (std::exchange(fiber.started, true)) return switch_context(scheduler, fiber.jump, stack);
  static ucontext_t start;
  getcontext(&start);
  start.uc_stack.ss_sp = fiber.stack.get();
  start.uc_stack.ss_size = kStackBytes;
  makecontext(&start, run_threads, 0);
  switch_context(scheduler, nullptr, stack, &start);
}

std::vector<unsigned> in_random_order(unsigned count) {
  std::vector<unsigned> order(count);
  std::iota(order.begin(), order.end(), 0u);
  std::shuffle(order.begin(), order.end(), shuffler);
  return order;
}

bool advance_warp(unsigned warp) {
  bool advanced = false;
  for (const unsigned lane : in_random_order(kWarp)) {
    Fiber& fiber = fibers[warp * kWarp + lane];
    if (fiber.finished || (fiber.meeting && fiber.meeting->held < fiber.awaited)) continue;
    threadIdx.x = warp * kWarp + lane;
    resume(fiber);
    advanced = true;
  }
  return advanced;
}

void run_block() {
  for (unsigned thread = 0; thread < block_size; ++thread) {
    fibers[thread].finished = false;
    fibers[thread].meeting = nullptr;
  }
  for (bool advanced = true; advanced;) {
    advanced = false;
    for (const unsigned warp : in_random_order(block_size / kWarp)) {
      while (advance_warp(warp)) advanced = true;
    }
  }
  require(std::all_of(fibers, fibers + block_size, [](const Fiber& f) { return f.finished; }),
          "some threads never reach a barrier or shuffle that others wait at");
}

unsigned size_of(Scope scope) { return scope == Scope::kWarp ? kWarp : block_size; }

}  // namespace

void require(bool condition, const char* otherwise) {
  if (condition) return;
  std::fprintf(stderr, "CUDA emulation, block %u: %s\n", blockIdx.x, otherwise);
  std::abort();
}

const uint64_t* exchange(Scope scope, uint64_t value) {
  Fiber& fiber = fibers[threadIdx.x];
  Meeting& meeting = scope == Scope::kWarp ? warp_meetings[threadIdx.x / kWarp] : block_meeting;
  uint64_t* values = meeting.values[meeting.held % 2];
  values[threadIdx.x % size_of(scope)] = value;
  fiber.meeting = &meeting;
  fiber.awaited = meeting.held + 1;
  if (++meeting.waiting == size_of(scope)) {
    meeting.waiting = 0;
    ++meeting.held;
  }
  switch_context(fiber.jump, scheduler, scheduler_stack);
  return values;
}

bool any(Scope scope, bool value) {
  const uint64_t* values = exchange(scope, value);
  return std::count(values, values + size_of(scope), 1) > 0;
}

void run_grid(unsigned blocks, unsigned threads, size_t shared_bytes,
              const std::function<void()>& kernel) {
  require(threads % kWarp == 0, "only whole warps are emulated");
  gridDim.x = blocks;
  blockDim.x = block_size = threads;
  current_kernel = &kernel;
  for (const unsigned block : in_random_order(blocks)) {
    // Its exact size lets the sanitizer see a stray access, and its NaNs show an early read.
    std::vector<unsigned char> shared(shared_bytes, 0xff);
    dynamic_shared = shared.data();
    blockIdx.x = block;
    run_block();
  }
}

}  // namespace emulation
