# cmake -S examples -B build-example -DNCCL_ROOT="$(pkg-config --variable=libdir weft)"
cmake_minimum_required(VERSION 3.18)
project(all_reduce C)

# The lookup that projects' FindNCCL.cmake files make. Nothing in it is particular to Weft.
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${NCCL_ROOT} PATH_SUFFIXES include REQUIRED)
find_library(NCCL_LIBRARY nccl HINTS ${NCCL_ROOT} PATH_SUFFIXES lib REQUIRED)
find_package(CUDAToolkit REQUIRED)

add_executable(all_reduce all_reduce.c)
target_include_directories(all_reduce PRIVATE ${NCCL_INCLUDE_DIR})
target_link_libraries(all_reduce PRIVATE ${NCCL_LIBRARY} CUDA::cudart)
