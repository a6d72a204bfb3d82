# An installation can be moved: its programs find each other, the CUDA module and their libraries by relative paths.
# The components are cli, window and cuda.
set(private_libraries lib/kvscope)

# Otherwise CMake pads the search path of the build's own files with empty entries, which stand for the working folder.
set(one_search_path BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)

set_target_properties(kvscope-cli PROPERTIES ${one_search_path} INSTALL_RPATH $ORIGIN/../${private_libraries})
install(TARGETS kvscope-cli DESTINATION bin COMPONENT cli)
install(PROGRAMS slurm-compare.sh DESTINATION bin RENAME kvscope-slurm-compare COMPONENT cli)
install(FILES kvscope-cli.1 DESTINATION share/man/man1 COMPONENT cli)
install(FILES ../README.md ../CHANGELOG.md ../LICENSE DESTINATION share/doc/kvscope COMPONENT cli)
install(DIRECTORY ../docs ../LICENSES DESTINATION share/doc/kvscope COMPONENT cli)

# Debian 12 and Ubuntu 24.04 have older ones than GCC 16's code needs.
foreach(library libstdc++.so.6 libgcc_s.so.1 libgomp.so.1)
    execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=${library} OUTPUT_VARIABLE link
                    OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
    file(REAL_PATH ${link} file)
    install(FILES ${file} DESTINATION ${private_libraries} RENAME ${library} COMPONENT cli)
    install(CODE "if(CMAKE_INSTALL_DO_STRIP)
        execute_process(COMMAND ${CMAKE_STRIP} \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${private_libraries}/${library}\")
    endif()" COMPONENT cli)
endforeach()

if(TARGET kvscope)
    set_target_properties(kvscope PROPERTIES ${one_search_path} INSTALL_RPATH $ORIGIN/../${private_libraries})
    install(TARGETS kvscope DESTINATION bin COMPONENT window)
    install(FILES kvscope.1 DESTINATION share/man/man1 COMPONENT window)
    install(FILES kvscope.desktop DESTINATION share/applications COMPONENT window)
    install(FILES kvscope.xml DESTINATION share/mime/packages COMPONENT window)
    install(FILES ../resources/icons/kvscope.svg DESTINATION share/icons/hicolor/scalable/apps COMPONENT window)
endif()

if(TARGET kvscope-cuda)
    # NVIDIA's libraries are not ours to ship. They are looked for where the toolkit was, and then on the system's path.
    set_target_properties(kvscope-cuda PROPERTIES ${one_search_path})
    install(TARGETS kvscope-cuda DESTINATION lib COMPONENT cuda)
endif()
