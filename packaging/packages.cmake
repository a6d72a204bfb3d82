# `cpack` in the build folder makes a Debian package of each component, and one tarball of them all.
set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_NAME kvscope)
set(CPACK_PACKAGE_FILE_NAME kvscope-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Inspector for the quantized KV caches of language models")
set(CPACK_PACKAGE_CONTACT "KVScope" CACHE STRING "The maintainer that the Debian packages name")
set(CPACK_STRIP_FILES ON)

set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(needs_cli "kvscope-cli (= ${PROJECT_VERSION})")

set(CPACK_DEBIAN_CLI_PACKAGE_NAME kvscope-cli)
set(CPACK_DEBIAN_CLI_DESCRIPTION "The engine and the command line, which need no Qt and no GPU.")
set(CPACK_DEBIAN_CLI_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_CLI_PACKAGE_DEPENDS ca-certificates)
set(CPACK_DEBIAN_CLI_PACKAGE_SUGGESTS "kvscope, kvscope-cuda")

set(CPACK_DEBIAN_WINDOW_PACKAGE_NAME kvscope)
set(CPACK_DEBIAN_WINDOW_DESCRIPTION "The window, which plots scales, errors, memory and speed while a model runs.")
set(CPACK_DEBIAN_WINDOW_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_WINDOW_PACKAGE_DEPENDS "${needs_cli}, qt6-qpa-plugins, fonts-dejavu-core")
set(CPACK_DEBIAN_WINDOW_PACKAGE_RECOMMENDS "qt6-wayland, shared-mime-info, hicolor-icon-theme")

# The toolkit need not come from packages, so it is no dependency.
set(CPACK_DEBIAN_CUDA_PACKAGE_NAME kvscope-cuda)
set(CPACK_DEBIAN_CUDA_DESCRIPTION
    "The CUDA back end. It needs NVIDIA's driver, and the runtime, cuBLAS and CUPTI of the CUDA that it was built with.")
set(CPACK_DEBIAN_CUDA_PACKAGE_DEPENDS ${needs_cli})

include(CPack)
