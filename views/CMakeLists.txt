find_package(Qt6 REQUIRED COMPONENTS Widgets PrintSupport)
find_package(QCustomPlotQt6 REQUIRED)

kvscope_library(views . kvscope_records Qt6::Widgets QCustomPlotQt6::QCustomPlotQt6)
set_target_properties(kvscope_views PROPERTIES AUTOMOC ON)
