# Run by `cmake --install`: copies what the `built` files need, and `onnxruntime`, into lib/foveal.
#
# A process holds one library of each soname, whoever loaded it first, and torchvision for one brings
# an older libjpeg.so.8. So each copy is renamed, and with it every reference from the copies and from
# `programs`, which are paths in the installed tree.

cmake_policy(VERSION 3.25...4.4)

set(root $ENV{DESTDIR}${CMAKE_INSTALL_PREFIX})
set(system_library "^/(usr/)?lib")

function(patch)
  find_program(patchelf patchelf HINTS ${tool_folders} REQUIRED)
  execute_process(COMMAND ${patchelf} ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

# Makes a real file, since a wheel cannot hold links.
function(bundle path name soname)
  file(REAL_PATH ${path} contents)
  file(REMOVE ${root}/lib/foveal/${name})
  file(INSTALL DESTINATION ${CMAKE_INSTALL_PREFIX}/lib/foveal TYPE FILE MESSAGE_NEVER
    RENAME ${name} FILES ${contents})
  patch(--set-soname ${soname} ${root}/lib/foveal/${name})
  set(CMAKE_INSTALL_MANIFEST_FILES ${CMAKE_INSTALL_MANIFEST_FILES} PARENT_SCOPE)
endfunction()

file(GET_RUNTIME_DEPENDENCIES
  LIBRARIES ${built}
  RESOLVED_DEPENDENCIES_VAR needed
  PRE_EXCLUDE_REGEXES "^(ld-linux.*|lib(foveal|c|m|dl|rt|pthread|gcc_s|stdc\\+\\+))\\.so")
list(FILTER needed EXCLUDE REGEX ${system_library})

set(replacements)
foreach(path IN LISTS needed)
  cmake_path(GET path FILENAME old)
  string(REGEX REPLACE "^lib(.*)" "libfoveal-\\1" new ${old})
  bundle(${path} ${new} ${new})
  list(APPEND replacements --replace-needed ${old} ${new})
  list(APPEND programs lib/foveal/${new})
endforeach()
if(replacements)
  list(TRANSFORM programs PREPEND ${root}/)
  patch(${replacements} ${programs})
endif()

# This one is found by its file name.
if(onnxruntime AND NOT onnxruntime MATCHES ${system_library})
  bundle(${onnxruntime} libonnxruntime.so.1 libfoveal-onnxruntime.so.1)
endif()
