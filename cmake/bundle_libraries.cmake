# Run by `cmake --install`: copies what `library` needs, and `onnxruntime`, into lib/foveal.

cmake_policy(VERSION 3.25)

file(GET_RUNTIME_DEPENDENCIES
  LIBRARIES ${library}
  RESOLVED_DEPENDENCIES_VAR needed
  PRE_EXCLUDE_REGEXES "^(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+))\\.so")
if(onnxruntime)
  list(APPEND needed ${onnxruntime})
endif()
list(FILTER needed EXCLUDE REGEX "^/(usr/)?lib")

foreach(path IN LISTS needed)
  # A real file under the name that the loader asks for, since a wheel cannot hold links.
  cmake_path(GET path FILENAME name)
  file(REAL_PATH ${path} contents)
  file(INSTALL DESTINATION ${CMAKE_INSTALL_PREFIX}/lib/foveal TYPE FILE MESSAGE_NEVER
    RENAME ${name} FILES ${contents})
endforeach()
