# NVIDIA's installer does not put nvcc on the PATH.
find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES bin)
if(CMAKE_CUDA_COMPILER)
    find_package(CUDAToolkit 12.0 QUIET)
endif()
if(NOT TARGET CUDA::cupti OR NOT TARGET CUDA::cublasLt)
    message(STATUS "No CUDA toolkit (12.0 or later, with cuBLAS and CUPTI) was found: KVScope will run on the CPU")
    return()
endif()

# nvcc accepts no GCC that is newer than itself, so its sources may need an older one than the rest.
if(NOT DEFINED CMAKE_CUDA_HOST_COMPILER AND NOT DEFINED ENV{CUDAHOSTCXX})
    function(suits_nvcc result compiler)
        execute_process(COMMAND ${CMAKE_CUDA_COMPILER} -ccbin ${compiler} -std=c++20 -x cu -E /dev/null
                        OUTPUT_QUIET ERROR_QUIET RESULT_VARIABLE refused)
        if(refused)
            set(${result} FALSE PARENT_SCOPE)
        endif()
    endfunction()
    find_program(host_compiler NAMES g++ g++-15 g++-14 g++-13 g++-12 VALIDATOR suits_nvcc)
    if(NOT host_compiler)
        message(WARNING "nvcc ${CUDAToolkit_VERSION} accepts none of the GCCs here: KVScope will run on the CPU. "
                        "Install an older g++ beside GCC 16, or name one in CUDAHOSTCXX.")
        return()
    endif()
    set(CMAKE_CUDA_HOST_COMPILER ${host_compiler})
endif()

# Ampere's code also runs on Ada, and later cards compile Hopper's PTX.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
endif()
enable_language(CUDA)

# The newest standard that nvcc has. It also holds for the headers in kernels/.
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_UNITY_BUILD OFF)
# Contraction of a * b + c would change the stored codes.
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:-fmad=false;-Xcompiler=-Wall,-Wextra>")

# Warpgroup products need sm_90a, whose code runs on no other card.
add_library(kvscope_hopper OBJECT hopper/attention_warpgroups.cu)
set_target_properties(kvscope_hopper PROPERTIES CUDA_ARCHITECTURES 90a-real)

file(GLOB sources CONFIGURE_DEPENDS *.cpp *.cu)
add_library(kvscope-cuda MODULE ${sources})
target_link_libraries(kvscope-cuda PRIVATE kvscope_hopper kvscope_kernels CUDA::cudart CUDA::cublasLt CUDA::cupti)
target_link_options(kvscope-cuda PRIVATE LINKER:--no-undefined)
