find_package(Qt6 REQUIRED COMPONENTS Test)
find_package(rapidcheck REQUIRED)

add_subdirectory(outside)
if(KVSCOPE_WINDOW)
    add_subdirectory(window)
    add_subdirectory(bench)
endif()
# The back ends have members called "slots", which Qt would define away.
add_compile_definitions(QT_NO_KEYWORDS)
add_subdirectory(unit)
add_subdirectory(gpu)
