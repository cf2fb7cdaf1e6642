# Defines rmqcore::rmqcore, for find_package and FetchContent alike.
# Usage: rmqcore_add_target(LIBRARY INCLUDE_FOLDERS [GLOBAL])
function(rmqcore_add_target library includes)
  add_library(rmqcore::rmqcore SHARED IMPORTED ${ARGN})
  set_target_properties(rmqcore::rmqcore PROPERTIES
    IMPORTED_LOCATION "${library}"
    IMPORTED_SONAME librmqcore.so.1
    INTERFACE_INCLUDE_DIRECTORIES "${includes}"
    INTERFACE_COMPILE_FEATURES cxx_std_17
    INTERFACE_LINK_LIBRARIES -pthread)
endfunction()
