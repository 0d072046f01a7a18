# The tests of a cross build, for musl or another processor, cannot link the installed cmocka. They get a stand-in.
if(CMAKE_CROSSCOMPILING)
  add_library(cmocka INTERFACE)
  target_include_directories(cmocka INTERFACE tests/support/foreign)
  target_compile_options(test_vendor_abi PRIVATE -idirafter /usr/include) # for OpenCL's headers
endif()
