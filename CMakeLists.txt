# Builds fastcal._C. setup.py drives this; docs/development.md shows the builds for tests.
cmake_minimum_required(VERSION 3.24)
project(fastcal LANGUAGES CXX)

set(FASTCAL_CUDA AUTO CACHE STRING "Build the CUDA kernels: AUTO, ON or OFF")
set(FASTCAL_SOURCE_DIGEST "" CACHE STRING "Identifies the sources, so that a stale build is noticed")
option(FASTCAL_EMULATION "Build the test module of tests/emulation instead" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
include_directories(csrc)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-fno-math-errno;-fopenmp-simd>")

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(OpenMP COMPONENTS CXX)

file(GLOB cpu_sources CONFIGURE_DEPENDS csrc/cpu/*.cpp)
file(GLOB cuda_sources CONFIGURE_DEPENDS csrc/cuda/*.cu)

function(add_instruction_set module isa vector_bytes)
  add_library(${isa} OBJECT ${PROJECT_SOURCE_DIR}/csrc/cpu/simd/table.cpp)
  target_compile_definitions(${isa} PRIVATE FASTCAL_ISA=${isa} FASTCAL_VECTOR_BYTES=${vector_bytes})
  target_compile_options(${isa} PRIVATE -ffp-contract=fast ${ARGN})
  target_link_libraries(${module} PRIVATE ${isa})
endfunction()

function(add_module module)
  # NO_EXTRAS: link-time optimisation would mix the instruction sets.
  pybind11_add_module(${module} NO_EXTRAS ${PROJECT_SOURCE_DIR}/csrc/bindings.cpp ${cpu_sources})
  list(JOIN CMAKE_CUDA_ARCHITECTURES " " architectures)
  set_source_files_properties(${PROJECT_SOURCE_DIR}/csrc/bindings.cpp PROPERTIES COMPILE_DEFINITIONS
    "FASTCAL_MODULE=${module};\
FASTCAL_COMPILER=\"${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}\";\
FASTCAL_CUDA_VERSION=\"${CMAKE_CUDA_COMPILER_VERSION}\";\
FASTCAL_CUDA_ARCHITECTURES=\"${architectures}\";\
FASTCAL_WHY_NO_CUDA=\"${why_no_cuda}\";\
FASTCAL_SOURCE_DIGEST=\"${FASTCAL_SOURCE_DIGEST}\"")
  if(OpenMP_CXX_FOUND AND NOT APPLE AND NOT "$ENV{FASTCAL_LINK_OPENMP}" STREQUAL "OFF")
    # Torch is imported first. Where its runtime has the same name, the loader takes that one.
    target_link_libraries(${module} PRIVATE OpenMP::OpenMP_CXX)
  elseif(OpenMP_CXX_FOUND AND (NOT APPLE OR CMAKE_CXX_COMPILER_ID MATCHES "Clang"))
    # On macOS and on Arm, torch's runtime has another name, and a second libomp aborts the process.
    # So none is linked, and the calls are bound to torch's when the module loads.
    target_compile_options(${module} PRIVATE "SHELL:${OpenMP_CXX_FLAGS}")
    target_include_directories(${module} SYSTEM PRIVATE ${OpenMP_CXX_INCLUDE_DIRS})
  endif()
endfunction()

if(FASTCAL_EMULATION)
  add_subdirectory(tests/emulation)
  return()
endif()

# Sets why_no_cuda, unless there is a toolkit that can build the kernels.
function(check_toolkit)
  # CMake itself looks only at CUDACXX and PATH.
  if(NOT DEFINED ENV{CUDACXX})
    find_program(nvcc nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda /opt/cuda
                 PATH_SUFFIXES bin)
    if(NOT nvcc)
      set(why_no_cuda "no CUDA toolkit was found" PARENT_SCOPE)
      return()
    endif()
    set(ENV{CUDACXX} ${nvcc})
  endif()
  separate_arguments(command UNIX_COMMAND "$ENV{CUDACXX}")
  execute_process(COMMAND ${command} --version OUTPUT_VARIABLE version ERROR_QUIET)
  if(version MATCHES "release ([0-9.]+)" AND CMAKE_MATCH_1 VERSION_LESS 12.0)
    set(why_no_cuda "the CUDA toolkit was ${CMAKE_MATCH_1}, and 12.0 or later is needed" PARENT_SCOPE)
  elseif(FASTCAL_CUDA STREQUAL "AUTO")
    include(CheckLanguage)
    check_language(CUDA)
    if(NOT CMAKE_CUDA_COMPILER)
      set(why_no_cuda "nvcc could not build a test program, as when it does not support the C++ compiler"
          PARENT_SCOPE)
    endif()
  endif()
endfunction()

# Sets CMAKE_CUDA_ARCHITECTURES to those of this machine's GPUs, with PTX for newer ones.
function(choose_architectures)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE gpus RESULT_VARIABLE failure ERROR_QUIET TIMEOUT 30)
  if(failure)  # Its message may hold a driver's version.
    set(gpus "")
  endif()
  separate_arguments(command UNIX_COMMAND "$ENV{CUDACXX}")
  execute_process(COMMAND ${command} --list-gpu-arch OUTPUT_VARIABLE known ERROR_QUIET)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" gpus "${gpus}")
  string(REPLACE "." "" gpus "${gpus}")
  string(REGEX MATCHALL "[0-9]+" known "${known}")
  set(chosen "")
  foreach(gpu IN LISTS gpus)
    if(gpu GREATER_EQUAL 75)
      if(NOT gpu IN_LIST known)  # It is newer than the toolkit.
        set(gpu 90-virtual)
      endif()
      list(APPEND chosen ${gpu})
    endif()
  endforeach()
  list(REMOVE_DUPLICATES chosen)
  if(NOT chosen)
    # The driver compiles the newest PTX that fits its GPU. The tensor-core kernels need sm_80.
    set(chosen 75-virtual 80-virtual)
  endif()
  set(CMAKE_CUDA_ARCHITECTURES ${chosen} PARENT_SCOPE)
endfunction()

if(FASTCAL_CUDA)
  check_toolkit()
else()
  set(why_no_cuda "FASTCAL_CUDA was OFF")
endif()
if(why_no_cuda AND FASTCAL_CUDA STREQUAL "ON")
  message(FATAL_ERROR "fastcal: FASTCAL_CUDA is ON, but ${why_no_cuda}")
elseif(why_no_cuda)
  # pip hides this unless it is verbose, so the module also keeps the reason.
  message(STATUS "fastcal: building without CUDA, since ${why_no_cuda}")
  set(FASTCAL_CUDA OFF)
endif()
if(FASTCAL_CUDA)
  # This comes before any target, which copies the architectures.
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    choose_architectures()
    message(STATUS "fastcal: building for the GPU architectures ${CMAKE_CUDA_ARCHITECTURES}")
  endif()
  enable_language(CUDA)
endif()

add_module(_C)
add_instruction_set(_C baseline 16)
# The compiler is asked, since it may build for another processor than this machine's.
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" FASTCAL_X86_64)
if(FASTCAL_X86_64)
  add_instruction_set(_C avx2 32 -mavx2 -mfma)
  add_instruction_set(_C avx512 64 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma)
  target_compile_definitions(_C PRIVATE FASTCAL_WITH_AVX)
endif()
if(FASTCAL_CUDA)
  target_sources(_C PRIVATE ${cuda_sources})
  target_compile_definitions(_C PRIVATE FASTCAL_WITH_CUDA)
  # A static runtime lets the module import on a machine without CUDA.
  set_target_properties(_C PROPERTIES CUDA_RUNTIME_LIBRARY Static)
endif()
message(STATUS "fastcal: CUDA=${FASTCAL_CUDA} OpenMP=${OpenMP_CXX_FOUND}")
