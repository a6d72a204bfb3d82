# NVIDIA's installer does not put nvcc on the PATH.
find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES bin)
if(CMAKE_CUDA_COMPILER)
    find_package(CUDAToolkit 12.0 QUIET)
endif()
if(NOT TARGET CUDA::cupti OR NOT TARGET CUDA::cublasLt)
    message(STATUS "No CUDA toolkit (12.0 or later, with cuBLAS and CUPTI) was found: KVScope will run on the CPU")
    return()
endif()

# Ampere's code also runs on Ada, and later cards compile Hopper's PTX.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
endif()
enable_language(CUDA)
# CMake learnt this flag in 3.25.2, just after the release that Debian 12 has.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)

set(CMAKE_UNITY_BUILD OFF)
file(GLOB sources CONFIGURE_DEPENDS *.cpp *.cu)
add_library(kvscope-cuda MODULE ${sources})
target_link_libraries(kvscope-cuda PRIVATE kvscope_kernels CUDA::cudart CUDA::cublasLt CUDA::cupti)
target_link_options(kvscope-cuda PRIVATE LINKER:--no-undefined)
set(targets kvscope-cuda)

# Warpgroup products need sm_90a, whose code runs on no other card and which CMake 3.25 cannot name.
if(CMAKE_CUDA_ARCHITECTURES MATCHES "90|all|native")
    add_library(kvscope_hopper OBJECT hopper/attention_warpgroups.cu)
    set_target_properties(kvscope_hopper PROPERTIES CUDA_ARCHITECTURES OFF POSITION_INDEPENDENT_CODE ON)
    target_compile_options(kvscope_hopper PRIVATE -gencode=arch=compute_90a,code=sm_90a)
    target_link_libraries(kvscope-cuda PRIVATE kvscope_hopper)
    set_source_files_properties(attention.cu PROPERTIES COMPILE_DEFINITIONS KVSCOPE_WARPGROUPS)
    list(APPEND targets kvscope_hopper)
endif()

set_target_properties(${targets} PROPERTIES CUDA_STANDARD 20 CUDA_RUNTIME_LIBRARY Shared
                                            CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)
foreach(target ${targets})
    # Contraction of a * b + c would change the stored codes.
    target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:-fmad=false;-Xcompiler=-Wall,-Wextra>")
    if(KVSCOPE_WERROR)
        target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:-Werror=all-warnings>")
    endif()
endforeach()
