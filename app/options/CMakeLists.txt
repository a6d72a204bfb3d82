find_package(CLI11 REQUIRED)

kvscope_library(options . kvscope_report CLI11::CLI11)
