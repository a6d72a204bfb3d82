file(GLOB sources CONFIGURE_DEPENDS *.cpp *.h)
add_executable(kvscope-cli ${sources})
target_link_libraries(kvscope-cli PRIVATE kvscope_options kvscope_jobs kvscope_report)
