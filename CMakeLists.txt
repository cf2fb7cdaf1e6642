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

include(bindings/cpp/cmake/rmqcore-target.cmake)

# Programs look for the library by a versioned name, which is not the one that cargo gives it.
set(built "${cargo_target_dir}/release")
set(copy COMMAND "${CMAKE_COMMAND}" -E copy_if_different)
set(products "${PROJECT_BINARY_DIR}/${_rmqcore_shared}")
get_filename_component(name "${_rmqcore_shared}" NAME)
string(REPLACE ".1" "" name "${name}")
set(copies ${copy} "${built}/${name}" "${products}")
if(WIN32)
  # The import library's name follows Rust's toolchain, not the C compiler.
  execute_process(COMMAND "${RMQCORE_CARGO}" -vV OUTPUT_VARIABLE cargo_version)
  set(name librmqcore.dll.a)
  if(cargo_version MATCHES "windows-msvc")
    set(name rmqcore.dll.lib)
  endif()
  list(APPEND copies ${copy} "${built}/${name}" "${PROJECT_BINARY_DIR}/lib/rmqcore.lib")
  list(APPEND products "${PROJECT_BINARY_DIR}/lib/rmqcore.lib")
endif()

add_custom_target(rmqcore_build
  COMMAND "${RMQCORE_CARGO}" build --release --locked --no-default-features --lib
          --target-dir "${cargo_target_dir}"
          # Without this, rustc makes no shared library for musl.
          --config [[target.'cfg(target_env="musl")'.rustflags=['-Ctarget-feature=-crt-static'] ]]
  ${copies}
  BYPRODUCTS ${products}
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  USES_TERMINAL VERBATIM)

rmqcore_add_target("${PROJECT_BINARY_DIR}"
  "${PROJECT_SOURCE_DIR}/include;${PROJECT_SOURCE_DIR}/bindings/cpp/include" GLOBAL)
add_dependencies(rmqcore::rmqcore rmqcore_build)
