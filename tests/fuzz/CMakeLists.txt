# A project of its own, because libFuzzer needs clang. tests/fuzz/run.sh builds and runs it.
cmake_minimum_required(VERSION 4.4)
project(KVScopeFuzz LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)

find_package(PkgConfig REQUIRED)
pkg_check_modules(Libraries REQUIRED IMPORTED_TARGET libpcre2-8 libutf8proc libzstd libcrypto)
include_directories(${root})
add_compile_definitions(KVSCOPE_VERSION="0.1.0" _GLIBCXX_ASSERTIONS)
add_compile_options(-O1 -g1 -ffp-contract=off -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)

add_executable(fuzz_parsers parsers.cpp heap_mapping.cpp ${root}/engine/dump/npy.cpp)
set_target_properties(fuzz_parsers PROPERTIES UNITY_BUILD OFF)
target_link_options(fuzz_parsers PRIVATE -fsanitize=fuzzer,address,undefined LINKER:--gc-sections)
target_link_libraries(fuzz_parsers PRIVATE PkgConfig::Libraries)

foreach(folder kernels engine/support engine/format engine/records engine/report engine/checkpoint engine/gguf
               engine/tokenizer engine/chat)
    cmake_path(GET folder FILENAME name)
    file(GLOB sources CONFIGURE_DEPENDS ${root}/${folder}/*.cpp)
    add_library(${name} OBJECT ${sources})
    target_link_libraries(fuzz_parsers PRIVATE ${name})
endforeach()
target_compile_definitions(support PRIVATE mmap=mapOnHeap munmap=unmapFromHeap)
