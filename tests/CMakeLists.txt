find_package(Qt6 REQUIRED COMPONENTS Test)
find_package(rapidcheck REQUIRED)

add_subdirectory(unit)
add_subdirectory(gpu)
add_subdirectory(outside)
if(KVSCOPE_WINDOW)
    add_subdirectory(window)
endif()
