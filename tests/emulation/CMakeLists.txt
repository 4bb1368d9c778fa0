# The module _C_emulated, for tests only. Its `cuda` runs the .cu sources on the host, and its `cpu`
# has the vector width of AVX-512 on any processor. Low limits give small inputs the loops and
# repeated passes of large ones.
option(FASTCAL_SANITIZE "Build with AddressSanitizer and UBSan" OFF)

# CUDA code reads arrays through wider types, as nvcc allows.
add_compile_options(-O1 -fno-strict-aliasing -Wno-psabi -Wno-maybe-uninitialized)
if(FASTCAL_SANITIZE)
  add_compile_options(-g1 -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

add_module(_C_emulated)
add_instruction_set(_C_emulated baseline 64)
set_source_files_properties(${cuda_sources} PROPERTIES LANGUAGE CXX)
target_sources(_C_emulated PRIVATE ${cuda_sources} scheduler.cpp tensor_cores.cpp)
# The scheduler changes stacks, which a shadow stack would refuse.
set_source_files_properties(scheduler.cpp PROPERTIES COMPILE_OPTIONS "-O2;-fcf-protection=none")
# Its arithmetic is most of the time that the product sums take.
set_source_files_properties(tensor_cores.cpp PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=undefined")
# The bindings only pass addresses on, and would otherwise take the longest to compile.
set_source_files_properties(${PROJECT_SOURCE_DIR}/csrc/bindings.cpp PROPERTIES
  COMPILE_OPTIONS "-O0;-g0;-fno-sanitize=all")
target_include_directories(_C_emulated PRIVATE .)
target_compile_definitions(_C_emulated PRIVATE
  FASTCAL_WITH_CUDA FASTCAL_GRID_LIMIT=2 FASTCAL_PANEL_PAIRS=8192
  FASTCAL_BRACKET_SIGMAS=0.5 FASTCAL_KEPT_PER_POINT=1)
