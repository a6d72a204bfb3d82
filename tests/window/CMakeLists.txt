add_library(window_driver STATIC driver.cpp driver.h plotted.cpp plotted.h)
target_link_libraries(window_driver PUBLIC kvscope_window kvscope_checkpoint Qt6::Test)
target_compile_options(window_driver PUBLIC -O0)
target_compile_definitions(window_driver PUBLIC KVSCOPE_CLI="$<TARGET_FILE:kvscope-cli>"
                                                KVSCOPE_WINDOW="$<TARGET_FILE:kvscope>")

foreach(name window_test views_test presets_test)
    add_executable(${name} ${name}.cpp)
    set_target_properties(${name} PROPERTIES AUTOMOC ON RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
    target_link_libraries(${name} PRIVATE window_driver)
    add_dependencies(${name} kvscope kvscope-cli)
    add_test(NAME ${name} COMMAND ${name})
    set_tests_properties(${name} PROPERTIES ENVIRONMENT QT_QPA_PLATFORM=offscreen)
endforeach()
