set(KVSCOPE_TEST_PYTHON python3 CACHE STRING "A Python with tests/requirements.txt; packaging/test.sh makes one")

add_test(NAME outside COMMAND ${KVSCOPE_TEST_PYTHON} -m pytest ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(outside PROPERTIES ENVIRONMENT KVSCOPE_CLI=$<TARGET_FILE:kvscope-cli>)
