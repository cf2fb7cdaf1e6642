cmake_minimum_required(VERSION 3.21)
project(rmqcore_examples LANGUAGES CXX)

if(RMQCORE_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(rmqcore GIT_REPOSITORY ${RMQCORE_GIT_URL} GIT_TAG ${RMQCORE_GIT_TAG})
  FetchContent_MakeAvailable(rmqcore)
else()
  find_package(rmqcore 0.2 REQUIRED)
endif()

if(APPLE)
  set(CMAKE_INSTALL_RPATH @loader_path/../lib)
else()
  set(CMAKE_INSTALL_RPATH $ORIGIN/../lib)
endif()

foreach(example hello send receive listen session replay lite batch unit_test)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE rmqcore::rmqcore)
  install(TARGETS ${example})
endforeach()

# Ships the library with the programs.
install(IMPORTED_RUNTIME_ARTIFACTS rmqcore::rmqcore LIBRARY DESTINATION lib RUNTIME DESTINATION bin)
