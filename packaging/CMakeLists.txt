add_executable(make_recording EXCLUDE_FROM_ALL make_recording.cpp)
target_link_libraries(make_recording PRIVATE kvscope_records)

include(install.cmake)
include(packages.cmake)
