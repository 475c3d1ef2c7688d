file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)

# Generates `output`, which holds the files that match the remaining arguments.
function(foveal_embed output header type function)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${ARGN})
  list(JOIN files "|" joined)
  add_custom_command(OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DROOT=${CMAKE_CURRENT_SOURCE_DIR} -DFILES=${joined}
            -DHEADER=${header} -DTYPE=${type} -DFUNCTION=${function}
            -DOUTPUT=${output} -P ${PROJECT_SOURCE_DIR}/cmake/embed_sources.cmake
    DEPENDS ${files} ${PROJECT_SOURCE_DIR}/cmake/embed_sources.cmake
    VERBATIM)
endfunction()

# NVRTC compiles the device sources at run time.
foveal_embed(device_sources.cpp gpu/sources.h foveal::cuda::SourceFile foveal::cuda::source_files
  *.cuh *_math.h)
foveal_embed(recipe_files.cpp tasks/recipe_files.h foveal::RecipeFile foveal::recipe_files
  tasks/recipes/*.toml)

add_library(foveal SHARED ${sources} device_sources.cpp recipe_files.cpp)
add_library(foveal::foveal ALIAS foveal)
set_target_properties(foveal PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR})
target_compile_features(foveal PUBLIC cxx_std_20)
target_include_directories(foveal PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_include_directories(foveal PRIVATE .)
target_compile_definitions(foveal PRIVATE
  FOVEAL_VERSION="${PROJECT_VERSION}" FOVEAL_FONT_FILE="${FOVEAL_FONT}")
# Resizing and NMS must round on the CPU exactly as they do on the GPU.
target_compile_options(foveal PRIVATE -ffp-contract=off -fno-semantic-interposition)
target_link_libraries(foveal PRIVATE $<BUILD_INTERFACE:foveal_dependencies>)

# For the project's own programs, which may also use the headers under src/.
add_library(foveal_internal INTERFACE)
target_include_directories(foveal_internal INTERFACE .)
target_link_libraries(foveal_internal INTERFACE foveal foveal_dependencies)
