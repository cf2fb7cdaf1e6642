# Where the shared library lies in a prefix.
if(WIN32)
  set(_rmqcore_shared bin/rmqcore.dll)
elseif(APPLE)
  set(_rmqcore_shared lib/librmqcore.1.dylib)
else()
  set(_rmqcore_shared lib/librmqcore.so.1)
endif()

# Defines rmqcore::rmqcore, for find_package and FetchContent alike.
# Usage: rmqcore_add_target(PREFIX INCLUDE_FOLDERS [GLOBAL])
function(rmqcore_add_target prefix includes)
  add_library(rmqcore::rmqcore SHARED IMPORTED ${ARGN})
  set_target_properties(rmqcore::rmqcore PROPERTIES
    IMPORTED_LOCATION "${prefix}/${_rmqcore_shared}"
    INTERFACE_INCLUDE_DIRECTORIES "${includes}"
    INTERFACE_COMPILE_FEATURES cxx_std_17)
  get_filename_component(name "${_rmqcore_shared}" NAME)
  if(WIN32)
    set(properties IMPORTED_IMPLIB "${prefix}/lib/rmqcore.lib")
  elseif(APPLE)
    set(properties IMPORTED_SONAME "@rpath/${name}")
  else()
    set(properties IMPORTED_SONAME "${name}" INTERFACE_LINK_LIBRARIES -pthread)
  endif()
  set_target_properties(rmqcore::rmqcore PROPERTIES ${properties})
endfunction()
