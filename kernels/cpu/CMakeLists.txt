find_package(OpenMP REQUIRED COMPONENTS CXX)
pkg_check_modules(Highway REQUIRED IMPORTED_TARGET libhwy)
# oneDNN's own CMake package would ask for OpenCL's development files.
find_library(DNNL_LIBRARY dnnl REQUIRED)

kvscope_library(cpu . kvscope_kernels OpenMP::OpenMP_CXX PkgConfig::Highway ${DNNL_LIBRARY})
target_compile_options(kvscope_cpu PRIVATE -O3 -fno-math-errno -fno-trapping-math)
