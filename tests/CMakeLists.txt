find_package(GTest REQUIRED CONFIG)

# A program for each folder under cpp/, so that a change relinks little.
file(GLOB folders CONFIGURE_DEPENDS LIST_DIRECTORIES true RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/cpp cpp/*)
foreach(folder IN LISTS folders)
  file(GLOB sources CONFIGURE_DEPENDS cpp/${folder}/*.cpp)
  if(NOT sources)
    continue()
  endif()
  add_executable(test_${folder} ${sources})
  target_include_directories(test_${folder} PRIVATE cpp)
  target_link_libraries(test_${folder} PRIVATE foveal_internal GTest::gmock GTest::gtest_main)
  add_test(NAME ${folder} COMMAND test_${folder} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endforeach()

# Its tests start the command as a compile worker.
add_dependencies(test_cuda foveal_cli)

add_subdirectory(emulator)
