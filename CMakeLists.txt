# For FetchContent and add_subdirectory: builds the core with cargo, and defines rmqcore::rmqcore.
cmake_minimum_required(VERSION 3.16)
project(rmqcore LANGUAGES NONE)

find_program(RMQCORE_CARGO cargo PATHS "$ENV{HOME}/.cargo/bin")
if(NOT RMQCORE_CARGO)
  message(FATAL_ERROR "Building rmqcore needs cargo. Install Rust, or use find_package(rmqcore).")
endif()

set(cargo_target_dir "$ENV{CARGO_TARGET_DIR}")
if(NOT cargo_target_dir)
  set(cargo_target_dir cargo)
endif()
get_filename_component(cargo_target_dir "${cargo_target_dir}" ABSOLUTE
  BASE_DIR "${PROJECT_BINARY_DIR}")

# Programs look for the library by its soname, which is not the name that cargo gives it.
set(library "${PROJECT_BINARY_DIR}/librmqcore.so.1")
add_custom_target(rmqcore_build
  COMMAND "${RMQCORE_CARGO}" build --release --locked --no-default-features --lib
          --target-dir "${cargo_target_dir}"
  COMMAND "${CMAKE_COMMAND}" -E copy_if_different
          "${cargo_target_dir}/release/librmqcore.so" "${library}"
  BYPRODUCTS "${library}"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  USES_TERMINAL VERBATIM)

include(bindings/cpp/cmake/rmqcore-target.cmake)
rmqcore_add_target("${library}"
  "${PROJECT_SOURCE_DIR}/include;${PROJECT_SOURCE_DIR}/bindings/cpp/include" GLOBAL)
add_dependencies(rmqcore::rmqcore rmqcore_build)
