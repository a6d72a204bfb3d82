find_package(fmt REQUIRED)
find_package(CLI11 REQUIRED)

kvscope_library(options . kvscope_records kvscope_format fmt::fmt CLI11::CLI11)
