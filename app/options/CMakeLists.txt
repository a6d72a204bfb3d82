find_package(CLI11 REQUIRED)

kvscope_library(options . kvscope_records kvscope_format CLI11::CLI11)
