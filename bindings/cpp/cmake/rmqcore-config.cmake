# Paths count from this file, so the installed tree can be moved.
get_filename_component(_rmqcore_prefix "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
get_filename_component(_rmqcore_prefix "${_rmqcore_prefix}/../../.." ABSOLUTE)

if(NOT EXISTS "${_rmqcore_prefix}/lib/librmqcore.so.1")
  set(rmqcore_FOUND FALSE)
  set(rmqcore_NOT_FOUND_MESSAGE
    "${_rmqcore_prefix}/lib/librmqcore.so.1 is missing; run `make install` at the root of rmqcore")
elseif(NOT TARGET rmqcore::rmqcore)
  include("${CMAKE_CURRENT_LIST_DIR}/rmqcore-target.cmake")
  rmqcore_add_target("${_rmqcore_prefix}/lib/librmqcore.so.1" "${_rmqcore_prefix}/include")
endif()
unset(_rmqcore_prefix)
