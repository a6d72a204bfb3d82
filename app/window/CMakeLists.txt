find_package(Qt6 REQUIRED COMPONENTS Widgets)

# QCustomPlot is under the GPL, so nothing here may link the engine's back ends: they stay in kvscope-cli.
file(GLOB sources CONFIGURE_DEPENDS *.cpp *.h)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
add_library(kvscope_window STATIC ${sources} ${PROJECT_SOURCE_DIR}/resources/icons/icons.qrc
                                  ${PROJECT_SOURCE_DIR}/resources/recording.qrc)
set_target_properties(kvscope_window PROPERTIES AUTOMOC ON AUTORCC ON)
target_link_libraries(kvscope_window PUBLIC kvscope_views kvscope_report kvscope_format kvscope_options
                                            kvscope_catalog Qt6::Widgets)

add_executable(kvscope main.cpp)
target_link_libraries(kvscope PRIVATE kvscope_window)
