file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
file(GLOB_RECURSE device_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cuh *_math.h)

list(JOIN device_sources "|" joined)
add_custom_command(OUTPUT device_sources.cpp
  COMMAND ${CMAKE_COMMAND} -DROOT=${CMAKE_CURRENT_SOURCE_DIR} -DFILES=${joined}
          -DOUTPUT=device_sources.cpp -P ${PROJECT_SOURCE_DIR}/cmake/embed_sources.cmake
  DEPENDS ${device_sources} ${PROJECT_SOURCE_DIR}/cmake/embed_sources.cmake
  COMMENT "Embedding the device sources"
  VERBATIM)

add_library(foveal SHARED ${sources} device_sources.cpp)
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
