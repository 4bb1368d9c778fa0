// Chooses the instruction set at run time.
#include <atomic>
#include <stdexcept>

#include "backend.h"
#include "cpu/kernels.h"

namespace fastcal::cpu {
namespace {

struct Isa {
  const char* name;
  const KernelTable* table;
};

std::vector<Isa> detect() {
  std::vector<Isa> found{{"baseline", &baseline::kTable}};
#ifdef FASTCAL_WITH_AVX
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return found;
  found.push_back({"avx2", &avx2::kTable});
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
    found.push_back({"avx512", &avx512::kTable});
  }
#endif
  return found;
}

// It is never freed, since a daemon thread may still be in a sum while the process exits.
const std::vector<Isa>& supported = *new std::vector<Isa>(detect());
std::atomic<const Isa*> active{&supported.back()};

}  // namespace

const KernelTable& active_table() { return *active.load()->table; }

std::string active_isa() { return active.load()->name; }

std::vector<std::string> supported_isas() {
  std::vector<std::string> names;
  for (const Isa& isa : supported) names.push_back(isa.name);
  return names;
}

void select_isa(const std::string& name) {
  for (const Isa& isa : supported) {
    if (name == isa.name) return active.store(&isa);
  }
  throw std::invalid_argument("this processor does not run the instruction set " + name);
}

}  // namespace fastcal::cpu
