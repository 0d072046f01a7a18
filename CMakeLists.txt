cmake_minimum_required(VERSION 3.18)
project(tenon VERSION 0.1.0 LANGUAGES C)

option(TENON_WERROR "Treat compiler warnings as errors" OFF)
option(TENON_TESTS "Build the C tests, which need cmocka" OFF)
option(TENON_FUZZ "Build the fuzzer, which needs clang" OFF)
set(TENON_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_FLAGS_RELEASE "-O2") # assertions stay on: a wrong answer is worse than a stop
set(CMAKE_C_STANDARD 17)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)

add_compile_definitions(_GNU_SOURCE TN_VERSION="${PROJECT_VERSION}")
# Contraction is off because FMA is an explicit op, never the compiler's choice.
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla -ffp-contract=off
                    -fno-math-errno $<$<BOOL:${TENON_WERROR}>:-Werror>)
if(TENON_SANITIZE)
  add_compile_options(-g -fsanitize=${TENON_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${TENON_SANITIZE})
endif()
include_directories(src include $<$<BOOL:${TENON_TESTS}>:${PROJECT_SOURCE_DIR}/tests>)
find_package(Threads REQUIRED)

include(cmake/embed.cmake)
include(cmake/isa.cmake)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.c)
list(FILTER sources EXCLUDE REGEX "/src/fronts/(cli|blas|rocblas)/")
file(GLOB_RECURSE gpu_kernels CONFIGURE_DEPENDS src/*.cl src/*.cu src/*.cuh src/*.hip src/kernel/butterflies.h
     src/kernel/qr_sweeps.h)
tenon_embed(sources ${gpu_kernels} ${PROJECT_SOURCE_DIR}/src/kernel/interpreter/maths.h ${PROJECT_SOURCE_DIR}/src/cpu/prelude.h
            ${PROJECT_SOURCE_DIR}/src/cpu/vectors/vector_prelude.h)
tenon_expand_isas(sources)
add_library(tenon_objects OBJECT ${sources})
set(system_libraries Threads::Threads ${CMAKE_DL_LIBS} m)

# The command and the tests reach past the exported symbols, so they link this archive.
add_library(tenon_static STATIC $<TARGET_OBJECTS:tenon_objects>)
target_link_libraries(tenon_static PUBLIC ${system_libraries})

# No target is called tenon, since Ninja would take that for the command's file.
add_library(tenon_library SHARED $<TARGET_OBJECTS:tenon_objects>)
set_target_properties(tenon_library PROPERTIES OUTPUT_NAME tenon EXPORT_NAME tenon)
target_link_libraries(tenon_library PRIVATE ${system_libraries})
target_link_options(tenon_library PRIVATE LINKER:-z,nodelete) # so that its exit handler runs only at exit
include(cmake/blas.cmake)

file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS src/fronts/cli/*.c)
file(GLOB doctor_checks CONFIGURE_DEPENDS src/fronts/cli/doctor/checks/*.mlir)
tenon_embed(cli_sources ${doctor_checks})
if(cli_sources)
  add_executable(tenon_command ${cli_sources})
  set_target_properties(tenon_command PROPERTIES OUTPUT_NAME tenon)
  target_link_libraries(tenon_command PRIVATE tenon_static)
endif()
include(cmake/install.cmake)

if(TENON_TESTS)
  enable_testing()
  file(GLOB_RECURSE c_tests CONFIGURE_DEPENDS tests/test_*.c)
  list(FILTER c_tests EXCLUDE REGEX "/tests/fronts/(api|rocblas)/") # which link the shared libraries
  foreach(source ${c_tests})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE tenon_static cmocka)
    add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  endforeach()

  foreach(name malloc calloc realloc aligned_alloc mmap pthread_create)
    target_link_options(test_faults PRIVATE LINKER:--wrap=${name})
  endforeach()
  target_link_options(test_cpu_gemm PRIVATE LINKER:--wrap=tn_isa_claim_tiles)
  add_test(NAME test_faults_full COMMAND test_faults full CONFIGURATIONS full)
  target_sources(test_bench_reference PRIVATE src/fronts/cli/bench/reference.c src/fronts/cli/elements.c src/fronts/cli/progress.c)

  include(cmake/vendors.cmake)
  include(cmake/foreign.cmake)
endif()

include(cmake/rocblas.cmake)
include(cmake/fuzz.cmake)
