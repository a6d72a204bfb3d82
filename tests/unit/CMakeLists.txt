# What every back end must do, as a base class for the suites that supply one.
kvscope_library(backend_suite backend_suite kvscope_format Qt6::Test)
set_target_properties(kvscope_backend_suite PROPERTIES AUTOMOC ON)
target_compile_options(kvscope_backend_suite PRIVATE -O1)

set(CMAKE_UNITY_BUILD OFF)

# unit/<library>/<name>_test.cpp is a Qt Test suite of kvscope_<library>.
file(GLOB suites CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.cpp)
foreach(suite ${suites})
    cmake_path(GET suite PARENT_PATH library)
    cmake_path(GET suite STEM name)
    add_executable(${name} ${suite})
    set_target_properties(${name} PROPERTIES AUTOMOC ON RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
    target_compile_options(${name} PRIVATE -O1)
    if(library MATCHES "^(cpu|cache)$")
        target_link_libraries(${name} PRIVATE kvscope_${library} kvscope_cpu kvscope_backend_suite rapidcheck)
    else()
        target_link_libraries(${name} PRIVATE kvscope_${library} Qt6::Test rapidcheck)
    endif()
    add_test(NAME ${name} COMMAND ${name})
    set_tests_properties(${name} PROPERTIES ENVIRONMENT RC_PARAMS=seed=1)
endforeach()

target_compile_definitions(compare_test PRIVATE KVSCOPE_CLI="$<TARGET_FILE:kvscope-cli>")
add_dependencies(compare_test kvscope-cli)

add_test(NAME cpu_backend_without_bf16_test COMMAND cpu_backend_test projects expandsPackedWeights attendsWithLargeScores)
set_tests_properties(cpu_backend_without_bf16_test PROPERTIES ENVIRONMENT ONEDNN_MAX_CPU_ISA=AVX2)
