find_package(OpenMP REQUIRED COMPONENTS CXX)
pkg_check_modules(Highway REQUIRED IMPORTED_TARGET libhwy)
# oneDNN's own CMake package would ask for OpenCL's development files.
find_library(DNNL_LIBRARY dnnl REQUIRED)

# Highway includes each source again for each SIMD target.
set(CMAKE_UNITY_BUILD OFF)
kvscope_library(cpu . kvscope_kernels OpenMP::OpenMP_CXX PkgConfig::Highway ${DNNL_LIBRARY})
target_compile_options(kvscope_cpu PRIVATE -O3 -fno-math-errno -fno-trapping-math)
# The delta rule's portable code has no other way to fused multiply-adds, and stores no codes.
set_source_files_properties(delta_kernels.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)
# Each SIMD target compiles every kernel again, so those that differ little from a neighbour are left out.
target_compile_definitions(kvscope_cpu
    PUBLIC "HWY_DISABLED_TARGETS=(~(HWY_AVX3|HWY_AVX2|HWY_NEON|HWY_EMU128|HWY_SCALAR))")
